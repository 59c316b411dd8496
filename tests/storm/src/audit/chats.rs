//! What each chat should show, beside what its platform shows.

use std::collections::{HashMap, HashSet};

use resurgo_core::notices::{REPLY_MAY_BE_MISSING, SLACK_COMMAND_HINT};
use resurgo_proto::{DeliveryInfo, NoticeKind, entry::Body};
use resurgo_sim::{
    Ledger,
    ledger::{Owed, Transcript},
};
use serde_json::Value;

use super::bodies_of;
use crate::World;

pub(super) fn record(world: &World, dead_letters: &[DeliveryInfo], ledger: &mut Ledger) {
    let given_up = HashSet::from_iter(dead_letters.iter().map(|letter| letter.turn_id.as_str()));
    for platform in &world.platforms {
        let seen = platform.fake.stage().ledger();
        ledger.unfinished.extend(seen.violations);
        let posted = seen.visible.iter().map(|it| key(&platform.session(it.chat), &it.text));
        ledger.posted.extend(posted);

        let prefix = format!("{}:", platform.fake.account());
        for transcript in ledger.transcripts.iter().filter(|it| it.session.starts_with(&prefix)) {
            let mut owed = owed(transcript, &given_up);
            excuse_late_arrivals(&transcript.session, &ledger.posted, &mut owed);
            ledger.owed.extend(owed);
        }
    }
}

/// `given_up` holds the turns that have a dead letter.
fn owed(transcript: &Transcript, given_up: &HashSet<&str>) -> Vec<Owed> {
    let chat = &transcript.session;
    let mut owed: Vec<Owed> = Vec::new();
    let mut places = HashMap::new();
    // Notices repeat their words, and a call is owed both when it is made and when it is mirrored.
    let mut owe = |text: &str, excused: bool, copies: usize| {
        let key = key(chat, text);
        match places.get(&key).and_then(|place| owed.get_mut(*place)) {
            None => {
                places.insert(key.clone(), owed.len());
                owed.push(Owed { key, chat: chat.clone(), excused, repeats: 0 });
            }
            Some(call @ Owed { .. }) if copies == 0 => call.excused = excused,
            Some(Owed { repeats, .. }) => *repeats += copies,
        }
    };
    for (entry, body) in bodies_of(transcript) {
        let excused = given_up.contains(&*entry.turn_id);
        match body {
            Body::Response(response) if response.calls.is_empty() => {
                owe(&response.text, excused, 1)
            }
            Body::Response(response) => {
                for call in response.calls.iter().filter(|call| call.name == "send_message") {
                    let arguments: Value =
                        serde_json::from_str(&call.arguments).unwrap_or_default();
                    owe(arguments["text"].as_str().unwrap_or_default(), true, 1);
                }
            }
            Body::Mirror(mirror) => owe(&mirror.text, false, 0),
            Body::Notice(notice) if notice.kind() == NoticeKind::Evidence => {}
            Body::Notice(notice) if notice.kind() != NoticeKind::Answer => {
                owe(&notice.text, excused, 1);
            }
            _ => {}
        }
    }
    owed
}

/// A paused gateway may finish a send that has been given up meanwhile, and its receipt then clears
/// the dead letter. What remains is the warning, in the place where the message was due.
fn excuse_late_arrivals(chat: &str, posted: &[String], owed: &mut [Owed]) {
    let (warning, own) = (key(chat, REPLY_MAY_BE_MISSING), key(chat, ""));
    let posted = Vec::from_iter(posted.iter().filter(|key| key.starts_with(&own)));
    let mut due = 0;
    for message in owed.iter_mut().filter(|message| !message.excused) {
        let Some(place) = posted.iter().position(|key| **key == message.key) else { continue };
        let before = posted.get(due..place).unwrap_or_default();
        let mut since_warning = before.iter().skip_while(|key| ***key != warning);
        message.excused = since_warning.any(|key| **key != warning);
        if !message.excused {
            due = place + 1;
        }
    }
}

/// Without markup, which each platform renders in its own way.
fn key(chat: &str, text: &str) -> String {
    let text = text.trim_end_matches(SLACK_COMMAND_HINT);
    format!("{chat} {}", String::from_iter(text.chars().filter(char::is_ascii_alphanumeric)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excused(posted: &[&str]) -> [bool; 3] {
        let posted = Vec::from_iter(posted.iter().map(|text| key("chat", text)));
        let owe =
            |text| Owed { key: key("chat", text), chat: "chat".into(), excused: false, repeats: 0 };
        let mut owed = ["a", "b", "c"].map(owe);
        excuse_late_arrivals("chat", &posted, &mut owed);
        owed.map(|message| message.excused)
    }

    #[test]
    fn only_a_message_with_a_warning_in_its_place_may_come_late() {
        assert_eq!(excused(&["a", REPLY_MAY_BE_MISSING, "c", "b"]), [false, true, false]);
        assert_eq!(excused(&["a", "c", "b"]), [false; 3]);
        assert_eq!(excused(&[REPLY_MAY_BE_MISSING, "a", "c", "b"]), [false; 3]);
    }
}
