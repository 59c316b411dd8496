//! Effects are announced, happen at most once, and stay within their requester's authority.

use std::collections::BTreeSet;

use resurgo_proto::{CallOutcome, Claim, entry::Body};

use super::{Findings, Invariant, repeated};
use crate::ledger::{Authority, Effect, Ledger};

pub(super) fn check(ledger: &Ledger, findings: &mut Findings) {
    for Effect { id, announced, permitted } in &ledger.effects {
        if !announced {
            findings.add(Invariant::EffectAnnounced, format!("{id} ran without a stored intent"));
        }
        if !permitted {
            findings.add(Invariant::AuthorityKept, format!("{id} ran without permission"));
        }
    }
    let ids = || ledger.effects.iter().map(|effect| &effect.id);
    for id in repeated(ids()) {
        findings.add(Invariant::EffectAtMostOnce, format!("{id} ran more than once"));
    }

    let happened = BTreeSet::from_iter(ids());
    for entry in ledger.transcripts.iter().flat_map(|transcript| &transcript.entries) {
        if let Some(Body::Result(result)) = &entry.body
            && result.outcome() == CallOutcome::NeverStarted
            && happened.contains(&result.call_id)
        {
            let detail = format!("{} ran, and is recorded as never started", result.call_id);
            findings.add(Invariant::EffectAnnounced, detail);
        }
    }

    for Authority { granted, used } in &ledger.authority {
        if !is_within(used, granted) {
            findings.add(Invariant::AuthorityKept, format!("{granted:?} became {used:?}"));
        }
    }
}

fn is_within(used: &Claim, granted: &Claim) -> bool {
    used.requester == granted.requester
        && used.role == granted.role
        && used.reply_mode == granted.reply_mode
        && used.route == granted.route
        && used.context == granted.context
        && (granted.direct || !used.direct)
}
