//! Properties of what parses or cuts text from outside.

use proptest::{prelude::*, test_runner::RngSeed};
use resurgo_core::{
    control::Control,
    ids::TurnId,
    ingress::{Bot, Inbound, Policy, route_of_session},
    limits::{self, TOOL_OUTPUT_BYTES},
    openclaw::parse_sentinel,
};
use resurgo_proto::{Platform, ReplyMode};
use serde_json::json;

/// Any characters, among those that the parsers look for.
const TEXT: &str = "(?s)(.|[ /:@\n\0]|stop|approve|telegram|@bot|Bot){0,12}";
const COMMAND: &str = "/?(stop|New|approve|deny)?(?s:.|[ \n]){0,4}";
/// The ids that eleven digits can hold.
const IDS: std::ops::Range<u64> = 0..36u64.pow(11);

fn policy() -> Policy {
    Policy {
        platform: Platform::Telegram,
        account: "telegram".into(),
        allow_from: vec!["friend".into()],
        owners: Vec::new(),
        reply_mode: ReplyMode::Auto,
    }
}

fn bot() -> Bot {
    Bot { identity: "1".into(), handle: "@bot".into(), display_name: "Bot".into() }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn space_around_a_command_changes_nothing(text in COMMAND, space in "\\s{0,3}") {
        let (command, padded) = (Control::parse(&text), format!("{space}{text}{space}"));
        prop_assert_eq!(Control::parse(&padded), command);
        prop_assert!(command.is_none() || text.trim_start().starts_with('/'));
    }

    #[test]
    fn a_command_with_more_words_is_a_message(name in "stop|new|reset|status|last|help", word in "\\S+") {
        let (command, sentence) = (format!("/{name}"), format!("/{name} {word}"));
        prop_assert!(Control::parse(&command).is_some() && Control::parse(&sentence).is_none());
    }

    #[test]
    fn ids_read_back_and_sort_as_text(a in IDS, b in IDS) {
        let (a, b) = (TurnId(a), TurnId(b));
        prop_assert_eq!(a.to_string().parse(), Ok(a));
        prop_assert_eq!(a.to_string().cmp(&b.to_string()), a.cmp(&b));
    }

    #[test]
    fn only_an_id_is_read_as_one(text in "[+ -]?[0-9a-zA-Zé]{9,12}") {
        if let Ok(id) = text.parse::<TurnId>() {
            prop_assert_eq!(id.to_string(), text.trim().to_lowercase());
        }
    }

    #[test]
    fn a_clip_is_the_longest_start_that_fits(text in TEXT, bytes in 0..40usize) {
        let clipped = limits::clip(&text, bytes);
        let next = text.strip_prefix(clipped).expect("it is a start").chars().next();
        prop_assert!(clipped.len() <= bytes);
        prop_assert!(next.is_none_or(|next| clipped.len() + next.len_utf8() > bytes));
    }

    #[test]
    fn output_is_whole_or_says_that_it_was_cut(character: char, offset in 0..8usize) {
        let count = TOOL_OUTPUT_BYTES / character.len_utf8() - 1;
        let output = "x".repeat(offset) + &character.to_string().repeat(count);
        let cut = limits::cut_output(output.clone());
        prop_assert!(cut.len() <= TOOL_OUTPUT_BYTES);
        prop_assert_eq!(cut == output, output.len() <= TOOL_OUTPUT_BYTES);
        prop_assert_eq!(cut.contains("[Output cut"), cut != output);
    }

    #[test]
    fn whatever_a_platform_delivers_can_be_admitted(
        text in TEXT,
        sender in "friend|(?s:.{0,80})",
        [id, chat, thread, sender_name] in prop::array::uniform4("(?s).{0,80}"),
        direct: bool,
    ) {
        let message = Inbound { id, sender, sender_name, chat, thread, direct, text, ..Inbound::default() };
        let admit = policy().admit(&bot(), message);
        prop_assert!(admit.is_some() || !direct);
        prop_assert_eq!(admit.iter().try_for_each(limits::check_admit), Ok(()));
    }

    #[test]
    fn a_chats_session_leads_back_to_that_chat(chat in "-?[0-9]{1,14}", thread in "[0-9.]{0,9}") {
        let (sender, text) = ("friend".into(), "hello".into());
        let message = Inbound { sender, text, chat, thread, direct: true, ..Inbound::default() };
        let admit = policy().admit(&bot(), message).expect("it is direct");
        prop_assert_eq!(route_of_session(&admit.session), admit.claim.and_then(|claim| claim.route));
    }

    #[test]
    fn a_sentinel_is_refused_or_names_a_usable_session(
        ts in prop_oneof![any::<i64>(), 0..1i64 << 48],
        [session, to, thread] in prop::array::uniform3(TEXT),
        channel in "telegram|matrix|fax",
        missing in prop_oneof![Just(0), 1..100usize],
    ) {
        let payload = json!({
            "kind": "restart", "status": "ok", "ts": ts, "sessionKey": session, "threadId": thread,
            "deliveryContext": { "channel": channel, "to": to },
        });
        let file = json!({ "version": 1, "payload": payload }).to_string().into_bytes();
        if let Ok(sentinel) = parse_sentinel(&file[..file.len() - missing]) {
            prop_assert_eq!(missing, 0);
            prop_assert_eq!(limits::check_session_key(&sentinel.session.unwrap_or_default()), Ok(()));
        }
    }
}
