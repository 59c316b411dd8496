//! What the model was asked.

use resurgo_core::compaction::SUMMARY_PROMPT;
use resurgo_sim::{
    Ledger,
    ledger::{Digest, Message, ModelRequest},
};
use resurgo_test_support::model::{self, Role};

use crate::Errand;

pub(super) fn record(asked: &model::Ledger, ledger: &mut Ledger) {
    ledger.unfinished.extend(asked.violations.iter().map(|it| format!("the model refused: {it}")));
    for request in asked.requests.iter().filter(|request| request.system != SUMMARY_PROMPT) {
        // Orders and summaries are unique, so a conversation is known by how it starts.
        let start = &request.messages[0].text;
        if start.contains("is left out") || Errand::parse(start).is_some() {
            let messages = request.messages.iter().map(message).collect();
            ledger.requests.push(ModelRequest { conversation: Digest::of(start), messages });
        }
    }
}

fn message(message: &model::Message) -> Message {
    let text = Digest::of(&message.text);
    match (message.role, &message.call_id) {
        (Role::Assistant, _) => {
            let calls = message.calls.iter().map(|call| Digest::of(&call.id)).collect();
            Message::Assistant { text, calls }
        }
        (_, Some(call)) => Message::Result { call: Digest::of(call), output: text },
        _ => Message::User(text),
    }
}
