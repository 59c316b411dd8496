//! Keeps the agent's words from notifying a whole room.

/// Invisible, and no place for a line break.
pub(super) const JOINER: char = '\u{2060}';

const CROWDS: [&str; 6] = ["all", "channel", "everyone", "here", "room", "subteam"];

/// Puts a [`JOINER`] into each `@channel`, `<!everyone>` and the like.
pub(super) fn defuse(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    let mut copied = 0;
    for (at, sigil) in text.match_indices(['@', '!']) {
        let before = &text[..at];
        let starts_mention = match sigil {
            // Not in a mail or web address.
            "@" => !before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/'),
            _ => before.ends_with('<'),
        };
        let word = text[at + 1..].split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or("");
        if starts_mention && CROWDS.iter().any(|crowd| crowd.eq_ignore_ascii_case(word)) {
            defused.push_str(&text[copied..=at]);
            defused.push(JOINER);
            copied = at + 1;
        }
    }
    defused + &text[copied..]
}
