//! The promises, judged from a ledger alone. Nothing here calls the rules that it checks.

mod chats;
mod effects;
mod input;
mod ownership;
mod requests;
#[cfg(test)]
mod tests;

use std::fmt;

use resurgo_proto::{Entry, Input, entry::Body};

use crate::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// Acknowledged input is stored.
    InputKept,
    InputStoredOnce,
    /// Every turn ends in a reply or a visible reason, and no other work is left hanging.
    EverythingEnds,
    OneOwner,
    DispatchStartsOnce,
    /// An unsafe effect has a committed intent, and is never reported as not started.
    EffectAnnounced,
    EffectAtMostOnce,
    /// Each attempt is charged before it goes out, and a cycle has no more than its limit.
    BudgetKept,
    OneDispatchIdPerCycle,
    TombstonesHold,
    RequestValid,
    RequestExtends,
    AuthorityKept,
    MessageDelivered,
    MessageNotDoubled,
    MessagesInOrder,
    SlotFiresOnce,
    /// A parent hears of its child, and a restart continues, exactly once.
    HeardOnce,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.invariant, self.detail)
    }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, invariant: Invariant, detail: String) {
        self.0.push(Violation { invariant, detail });
    }
}

impl Ledger {
    pub fn violations(&self) -> Vec<Violation> {
        let mut findings = Findings::default();
        for check in [input::check, ownership::check, effects::check, requests::check, chats::check]
        {
            check(self, &mut findings);
        }
        findings.0
    }
}

fn input_of(entry: &Entry) -> Option<&Input> {
    match &entry.body {
        Some(Body::Input(input)) => Some(input),
        _ => None,
    }
}

/// Whether only a running turn can have made the entry.
fn is_work(entry: &Entry) -> bool {
    !matches!(entry.body, Some(Body::Input(_) | Body::Notice(_) | Body::Result(_)))
}

/// The items that occur more than once.
fn repeated<T: Ord + Copy>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.chunk_by(T::eq).filter(|same| same.len() > 1).map(|same| same[0]).collect()
}
