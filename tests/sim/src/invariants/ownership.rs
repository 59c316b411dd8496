//! One owner at a time, a bounded number of attempts, and tombstones that hold.

use std::collections::{BTreeMap, BTreeSet};

use resurgo_proto::{NoticeKind, entry::Body};

use super::{Findings, Invariant, is_work, repeated};
use crate::ledger::{Attempt, Ledger, Owner, Ownership, Transcript};

/// A turn may be charged this many cycles' worth of attempts in all.
const CYCLES: usize = 3;

pub(super) fn check(ledger: &Ledger, findings: &mut Findings) {
    for transcript in &ledger.transcripts {
        check_turns_take_turns(transcript, findings);
        check_tombstones(transcript, findings);
    }
    check_fence(&ledger.ownership, findings);
    for (turn, epoch) in repeated(&ledger.starts) {
        findings.add(Invariant::DispatchStartsOnce, format!("turn {turn}, epoch {epoch}"));
    }
    check_attempts(ledger, findings);
}

fn check_turns_take_turns(transcript: &Transcript, findings: &mut Findings) {
    let work = transcript.entries.iter().filter(|entry| is_work(entry));
    if !work.is_sorted_by_key(|entry| &entry.turn_id) {
        let detail = format!("turns of {} ran at once or out of order", transcript.session);
        findings.add(Invariant::OneOwner, detail);
    }
}

fn check_fence(ownership: &[Ownership], findings: &mut Findings) {
    let mut owners = BTreeMap::<u64, Owner>::new();
    for event in ownership {
        let (owner, rightful) = match event {
            Ownership::Dispatched(new) => {
                (new, owners.insert(new.turn, *new).is_none_or(|old| old.epoch < new.epoch))
            }
            Ownership::Wrote(writer) => (writer, owners.get(&writer.turn) == Some(writer)),
        };
        if !rightful {
            findings
                .add(Invariant::OneOwner, format!("{event:?}, not {:?}", owners.get(&owner.turn)));
        }
    }
}

fn check_attempts(ledger: &Ledger, findings: &mut Findings) {
    let started = BTreeSet::from_iter(&ledger.starts);
    let mut turns = BTreeMap::<u64, Vec<&Attempt>>::new();
    for attempt in &ledger.attempts {
        if attempt.refunded {
            if started.contains(&(attempt.turn, attempt.epoch)) {
                findings.add(Invariant::BudgetKept, format!("{attempt:?} ran"));
            }
            continue;
        }
        let so_far = turns.entry(attempt.turn).or_default();
        so_far.push(attempt);
        let cycle = || so_far.iter().filter(|earlier| earlier.progress == attempt.progress);
        let (place, limit) = (cycle().count(), attempt.limit as usize);
        if place != attempt.charged as usize || place > limit || so_far.len() > limit * CYCLES {
            let detail = format!("{attempt:?} is {place} of its cycle and {} in all", so_far.len());
            findings.add(Invariant::BudgetKept, detail);
        }
        if cycle().any(|earlier| earlier.dispatch != attempt.dispatch) {
            findings.add(Invariant::OneDispatchIdPerCycle, format!("{attempt:?}"));
        }
    }
}

fn check_tombstones(transcript: &Transcript, findings: &mut Findings) {
    let Transcript { session, entries, resets, .. } = transcript;
    // Each run of a schedule starts afresh.
    let runs_a_schedule = session.starts_with("cron:");
    let mut tombstoned = false;
    for entry in entries {
        match &entry.body {
            Some(Body::Notice(notice)) => tombstoned |= notice.kind() == NoticeKind::Tombstone,
            Some(Body::Input(input)) => {
                tombstoned &= !runs_a_schedule && !matches!(&*input.text, "/new" | "/reset");
            }
            _ if tombstoned => {
                let detail = format!("{session} #{} follows a tombstone", entry.number);
                findings.add(Invariant::TombstonesHold, detail);
            }
            _ => {}
        }
        tombstoned &= !resets.contains(&entry.number);
    }
}
