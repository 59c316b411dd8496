//! What each chat should show, beside what its platform shows.

use std::collections::{HashMap, HashSet};

use resurgo_core::notices::SLACK_COMMAND_HINT;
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
            ledger.owed.extend(owed(transcript, &given_up));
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

/// Without markup, which each platform renders in its own way.
fn key(chat: &str, text: &str) -> String {
    let text = text.trim_end_matches(SLACK_COMMAND_HINT);
    format!("{chat} {}", String::from_iter(text.chars().filter(char::is_ascii_alphanumeric)))
}
