//! Every model request is one that a strict provider takes, and extends the one before.

use super::{Findings, Invariant};
use crate::ledger::{Ledger, Message};

pub(super) fn check(ledger: &Ledger, findings: &mut Findings) {
    for request in &ledger.requests {
        if let Err(flaw) = validate(&request.messages) {
            findings.add(Invariant::RequestValid, format!("{flaw}: {request:?}"));
        }
    }
    // By length and not by time, since a fenced gateway may send an old request late.
    let mut requests = Vec::from_iter(&ledger.requests);
    requests.sort_by_key(|request| (request.conversation, request.messages.len()));
    for [shorter, longer] in requests.array_windows() {
        if shorter.conversation == longer.conversation
            && !longer.messages.starts_with(&shorter.messages)
        {
            findings.add(Invariant::RequestExtends, format!("{shorter:?} and {longer:?}"));
        }
    }
}

fn validate(messages: &[Message]) -> Result<(), &'static str> {
    if !matches!(messages.first(), Some(Message::User(_))) {
        return Err("it does not start with the user");
    }
    let mut open: &[_] = &[];
    for message in messages {
        open = match (message, open) {
            (Message::Result { call, .. }, [first, rest @ ..]) if call == first => rest,
            (Message::Result { .. }, _) => return Err("a result lacks its call"),
            (_, [_, ..]) => return Err("a call lacks its result"),
            (Message::Assistant { calls, .. }, []) => calls,
            (Message::User(_), []) => &[],
        };
    }
    match messages.last() {
        Some(Message::Assistant { .. }) => Err("it ends with the assistant"),
        _ if !open.is_empty() => Err("a call lacks its result"),
        _ => Ok(()),
    }
}
