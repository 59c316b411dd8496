//! Input is stored once, and nothing ends in silence.

use std::collections::BTreeMap;

use resurgo_proto::{Entry, HookOutcome, InputKind, entry::Body};

use super::{Findings, Invariant, input_of, is_work, repeated};
use crate::ledger::{Accepted, Expected, Ledger, Transcript};

pub(super) fn check(ledger: &Ledger, findings: &mut Findings) {
    let mut sessions = BTreeMap::<&str, Vec<&Transcript>>::new();
    for transcript in &ledger.transcripts {
        sessions.entry(&transcript.session).or_default().push(transcript);
        check_stored_once(transcript, findings);
        check_turns_end(transcript, findings);
    }
    let lives = |session: &str| sessions.get(session).map_or(&[][..], Vec::as_slice);
    let mut turns_by_key = BTreeMap::new();
    for accepted @ Accepted { session, key, turn_id, .. } in &ledger.accepted {
        check_kept(accepted, lives(session), findings);
        let remembered = !key.is_empty() && lives(session).iter().all(|life| !life.deleted);
        if let Some(turn) = turn_id.as_ref().filter(|_| remembered)
            && *turns_by_key.entry((session, key)).or_insert(turn) != turn
        {
            findings
                .add(Invariant::InputStoredOnce, format!("{key} started two turns of {session}"));
        }
    }
    for expected in &ledger.expected {
        check_heard_once(expected, lives(&expected.session), findings);
    }
    for (schedule, slot) in repeated(&ledger.slots) {
        findings.add(Invariant::SlotFiresOnce, format!("schedule {schedule} ran twice for {slot}"));
    }
    for work in &ledger.unfinished {
        findings.add(Invariant::EverythingEnds, work.clone());
    }
}

fn check_kept(accepted: &Accepted, lives: &[&Transcript], findings: &mut Findings) {
    let Accepted { session, text, turn_id, .. } = accepted;
    let is_it = |entry: &Entry| {
        input_of(entry).is_some_and(|input| input.text == *text)
            && turn_id.as_ref().is_none_or(|id| *id == entry.turn_id)
    };
    if !lives.iter().any(|life| life.deleted || life.entries.iter().any(is_it)) {
        findings.add(Invariant::InputKept, format!("{session} lacks {text:?} ({turn_id:?})"));
    }
}

fn check_stored_once(Transcript { session, entries, .. }: &Transcript, findings: &mut Findings) {
    let messages = entries.iter().filter_map(input_of).filter(|it| it.kind() == InputKind::Message);
    for text in repeated(messages.map(|input| &input.text)) {
        findings.add(Invariant::InputStoredOnce, format!("{session} has {text:?} twice"));
    }
}

fn check_heard_once(expected: &Expected, lives: &[&Transcript], findings: &mut Findings) {
    let Expected { session, prefix } = expected;
    let inputs = lives.iter().flat_map(|life| &life.entries).filter_map(input_of);
    let count = inputs.filter(|input| input.text.starts_with(prefix)).count();
    if count > 1 || (count == 0 && !lives.iter().any(|life| life.deleted)) {
        findings.add(Invariant::HeardOnce, format!("{session} heard {prefix:?} {count} times"));
    }
}

#[derive(Default)]
struct Journal {
    ended: bool,
    open_calls: isize,
}

fn check_turns_end(transcript: &Transcript, findings: &mut Findings) {
    let session = &transcript.session;
    let mut turns = BTreeMap::<&str, Journal>::new();
    for entry in &transcript.entries {
        let turn = turns.entry(&entry.turn_id).or_default();
        if turn.ended && is_work(entry) {
            let number = entry.number;
            findings
                .add(Invariant::OneOwner, format!("{session} #{number} follows its turn's end"));
        }
        match &entry.body {
            Some(Body::Response(response)) => {
                turn.open_calls += response.calls.len().cast_signed();
                turn.ended |= response.calls.is_empty();
            }
            Some(Body::Result(_)) => turn.open_calls -= 1,
            Some(Body::HookResult(hook)) => turn.ended |= hook.outcome() != HookOutcome::Pass,
            Some(Body::Mirror(mirror)) => turn.ended |= mirror.terminal,
            Some(Body::Notice(_)) => turn.ended = true,
            _ => {}
        }
    }
    for (id, Journal { ended, open_calls }) in turns {
        if !transcript.deleted && (!ended || open_calls != 0) {
            let detail = format!("turn {id} of {session}: ended {ended}, {open_calls} open calls");
            findings.add(Invariant::EverythingEnds, detail);
        }
    }
}
