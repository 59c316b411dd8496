//! No message to a chat is lost, doubled or overtaken.

use std::collections::BTreeMap;

use super::{Findings, Invariant};
use crate::ledger::{Ledger, Owed};

pub(super) fn check(ledger: &Ledger, findings: &mut Findings) {
    let mut places = BTreeMap::<&str, Vec<usize>>::new();
    for (place, key) in ledger.posted.iter().enumerate() {
        places.entry(key).or_default().push(place);
    }
    let mut latest = BTreeMap::<&str, usize>::new();
    for Owed { key, chat, excused, repeats } in &ledger.owed {
        let places = places.get(key.as_str()).map_or(&[][..], Vec::as_slice);
        if places.len() > 1 + repeats {
            let detail = format!("{chat} shows {key:?} {} times", places.len());
            findings.add(Invariant::MessageNotDoubled, detail);
        }
        match places.first() {
            _ if *excused => {}
            None => findings.add(Invariant::MessageDelivered, format!("{chat} lacks {key:?}")),
            Some(place) => {
                if latest.insert(chat, *place).is_some_and(|before| before > *place) {
                    findings.add(Invariant::MessagesInOrder, format!("{key:?} in {chat}"));
                }
            }
        }
    }
}
