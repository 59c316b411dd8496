//! Makes text from users, models and tools safe to show on a terminal.

/// The widest that free text gets in a table or a one-line summary.
const BRIEF_CHARACTERS: usize = 72;

/// `text` with each control character spelled out, but for tabs and line ends.
pub(crate) fn inert(text: &str) -> String {
    spell_out(&text.replace("\r\n", "\n"), char::is_control)
}

/// Like [`inert`], but also spells out what is invisible or reorders the text around it. What a
/// person approves must be what they saw.
pub(crate) fn exact(text: &str) -> String {
    // Only an unprintable character gets a `\u{…}` escape in `Debug` output.
    spell_out(text, |c| c.is_control() || c.escape_debug().len() > 2)
}

/// The start of `text`, on one line.
pub(crate) fn brief(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(BRIEF_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// `text` with `margin` before every line but the first, so that none can pose as a line of ours.
pub(crate) fn hang(text: &str, margin: &str) -> String {
    text.replace('\n', &format!("\n{margin}"))
}

fn spell_out(text: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn escape_sequences_and_lone_carriage_returns_are_spelled_out() {
        assert_eq!(inert("a\u{1b}[2J\u{9b}b\rc\0"), r"a\u{1b}[2J\u{9b}b\rc\u{0}");
    }

    #[test]
    fn ordinary_text_keeps_its_lines_tabs_and_emoji() {
        assert_eq!(inert("é\t👩‍🔬\r\nשלום\n"), "é\t👩‍🔬\nשלום\n");
    }

    #[test]
    fn a_command_cannot_hide_behind_invisible_characters() {
        let shown = exact("echo 'é\"\u{202e}\u{200b}'\r\nrm x");
        assert_eq!(shown, "echo 'é\"\\u{202e}\\u{200b}'\\r\nrm x");
    }

    #[test]
    fn a_brief_is_one_line_cut_between_characters() {
        assert_eq!(brief(" a\n\tb "), "a b");
        assert_eq!(brief(&"é".repeat(100)), "é".repeat(BRIEF_CHARACTERS) + "…");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_can_drive_the_terminal(text in "(?s)(.|\\p{Cc}){0,20}") {
            for shown in [inert(&text), exact(&text)] {
                prop_assert!(!shown.replace(['\n', '\t'], "").contains(char::is_control));
                prop_assert_eq!(inert(&shown), shown);
            }
        }
    }
}
