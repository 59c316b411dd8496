//! What lives only for one batch: the rows that were read for it, and what it has decided.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use resurgo_proto::{Entry, TurnReport, directive};

use super::{Action, Coordinator, Decided, StreamId, admit::Admission};
use crate::{
    ids::{BootId, DeliveryId, SessionId, SessionKey, TurnId},
    state::{Changes, Delivery, Needs, Receipt},
};

#[derive(Debug, Default)]
pub(super) struct Batch {
    /// What the store has been asked for, whether or not it had it.
    pub(super) looked_up: Needs,
    pub(super) receipts: HashMap<(SessionId, Arc<str>), Receipt>,
    /// Of settled turns.
    pub(super) reports: HashMap<TurnId, TurnReport>,
    pub(super) last_replies: HashMap<SessionId, Entry>,
    /// Dead and unknown deliveries.
    pub(super) dead_letters: HashMap<DeliveryId, Delivery>,

    pub(super) changes: Changes,
    /// Live records that are copied into `changes` once, at the end.
    pub(super) dirty_sessions: BTreeSet<SessionKey>,
    pub(super) dirty_turns: BTreeSet<TurnId>,
    /// Where each session's new entries are in `changes`.
    pub(super) new_entries: HashMap<SessionId, Vec<usize>>,
    pub(super) admissions: Vec<Admission>,
    pub(super) actions: Vec<Action>,
}

impl Batch {
    pub(super) fn direct(&mut self, stream: StreamId, directive: directive::Body) {
        self.actions.push(Action::Direct(stream, directive));
    }

    /// The entries above the number `after` that this batch has added to a session.
    pub(super) fn entries_of(&self, session: SessionId, after: u64) -> Vec<Entry> {
        let indexes = self.new_entries.get(&session).into_iter().flatten();
        let entries = indexes.map(|index| &self.changes.entries[*index].1);
        entries.filter(|entry| entry.number > after).cloned().collect()
    }
}

impl Coordinator {
    /// A boot without a stream hears nothing now, and is reconciled when it connects again.
    pub(super) fn direct(&mut self, boot: BootId, directive: directive::Body) {
        if let Some(stream) = self.boots.get(&boot).and_then(|boot| boot.stream) {
            self.batch.direct(stream, directive);
        }
    }

    pub(super) fn finish_batch(&mut self) -> Decided {
        let Batch { mut changes, dirty_sessions, dirty_turns, actions, .. } =
            std::mem::take(&mut self.batch);
        changes
            .sessions
            .extend(dirty_sessions.iter().filter_map(|key| self.sessions.get(key).cloned()));
        changes.turns.extend(dirty_turns.iter().filter_map(|id| self.turns.get(id).cloned()));
        for (erased, _) in &changes.erased {
            changes.turns.retain(|turn| turn.session_id != *erased);
            changes.entries.retain(|(session, _)| session != erased);
            changes.recoveries.retain(|recovery| recovery.session_id != *erased);
        }
        Decided { changes, actions }
    }
}
