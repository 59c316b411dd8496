//! What the rules read from the store, and what they ask it to commit.

use std::collections::{BTreeMap, BTreeSet};

use resurgo_proto::{Delivered, Entry, RecoveryEvent, Setup, TurnReport, Usage};

use super::{Account, Delivery, Gateway, Key, Schedule, Sentinel, Session, Task, Turn};
use crate::{
    ids::{DeliveryId, EventId, ScheduleId, SentinelId, SessionId, SessionKey, TaskId, TurnId},
    time::Time,
};

/// All live work, read when a coordinator starts to lead.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// As last committed, or 0.
    pub reserved_ids: u64,
    pub gateways: Vec<Gateway>,
    pub accounts: Vec<Account>,
    /// Unsettled turns, each with its journal folded into `progress`.
    pub turns: Vec<Turn>,
    /// Those of `turns` whose claim or journal could not be decoded.
    pub unreadable: Vec<TurnId>,
    /// Tasks that have not ended.
    pub tasks: Vec<Task>,
    /// Pending deliveries without their chunks, and sending ones with them.
    pub deliveries: Vec<Delivery>,
    pub schedules: Vec<Schedule>,
    /// Every sentinel, open or not.
    pub sentinels: Vec<Sentinel>,
    /// Those of `Snapshot::session_keys` that exist.
    pub sessions: Vec<Session>,
}

impl Snapshot {
    pub fn session_keys(&self) -> BTreeSet<SessionKey> {
        Self::sessions_of(self.turns.iter(), self.tasks.iter(), self.sentinels.iter()).collect()
    }

    /// The sessions that live work may write to, which must therefore stay in memory.
    pub(crate) fn sessions_of<'a>(
        turns: impl Iterator<Item = &'a Turn>,
        tasks: impl Iterator<Item = &'a Task>,
        sentinels: impl Iterator<Item = &'a Sentinel>,
    ) -> impl Iterator<Item = SessionKey> {
        let of_turns = turns.flat_map(|turn| [turn.session.clone(), turn.home()]);
        let of_tasks = tasks.flat_map(|task| {
            let origin = Some(task.claim.origin.as_str()).filter(|origin| !origin.is_empty());
            [Some(task.session.clone()), task.run_session(), origin.map(SessionKey::from)]
        });
        let of_sentinels = sentinels.filter(|sentinel| sentinel.is_open());
        of_turns.chain(of_tasks.flatten()).chain(of_sentinels.filter_map(|it| it.session.clone()))
    }
}

/// What a batch needs and the core lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub sessions: BTreeSet<SessionKey>,
    /// The sessions whose `parent` is one of these.
    pub children: BTreeSet<SessionKey>,
    /// Idempotency keys.
    pub keys: BTreeSet<(SessionId, String)>,
    /// Settled turns.
    pub reports: BTreeSet<TurnId>,
    /// The newest entry after `archived` for which `journal::is_reply` holds.
    pub last_replies: BTreeSet<SessionId>,
    /// Whole rows in any state, with their chunks.
    pub deliveries: BTreeSet<DeliveryId>,
}

impl Needs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Those of the `Needs` that exist.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// Those of `Needs::sessions` and of `Needs::children`.
    pub sessions: Vec<Session>,
    pub receipts: Vec<Receipt>,
    /// Of the turns in `Needs::reports`, and of those in `receipts`.
    pub reports: Vec<(TurnId, TurnReport)>,
    pub last_replies: Vec<(SessionId, Entry)>,
    pub deliveries: Vec<Delivery>,
}

/// The turn that an idempotency key started.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub session: SessionId,
    pub key: Key,
    pub turn: TurnId,
}

/// One transaction. No record appears twice, and `None` deletes one.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// Applied first: delete these sessions with their entries, turns, recoveries, tasks,
    /// deliveries, schedules and sentinels.
    pub erased: Vec<(SessionId, SessionKey)>,
    /// Delete the tasks that ended before this.
    pub prune_tasks: Option<Time>,
    /// No id above this has been handed out.
    pub reserved_ids: Option<u64>,

    pub sessions: Vec<Session>,
    pub turns: Vec<Turn>,
    pub entries: Vec<(SessionId, Entry)>,
    /// Insert unless the hash is there.
    pub setups: Vec<Setup>,
    /// Calls and tokens to add, by the start of the UTC day and the model.
    pub usage: BTreeMap<(Time, String), (u64, Usage)>,
    pub recoveries: Vec<Recovery>,
    pub gateways: BTreeMap<String, Option<Gateway>>,
    pub accounts: BTreeMap<String, Account>,
    pub deliveries: BTreeMap<DeliveryId, Option<Delivery>>,
    /// Each comes with the deletion of its delivery.
    pub delivered: BTreeMap<(TurnId, DeliveryId), Delivered>,
    pub tasks: BTreeMap<TaskId, Task>,
    pub schedules: BTreeMap<ScheduleId, Option<Schedule>>,
    pub sentinels: BTreeMap<SentinelId, Option<Sentinel>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        // Setups and usage come only with an entry, and `delivered` only with a deleted delivery.
        self.erased.is_empty()
            && self.prune_tasks.is_none()
            && self.reserved_ids.is_none()
            && self.sessions.is_empty()
            && self.turns.is_empty()
            && self.entries.is_empty()
            && self.recoveries.is_empty()
            && self.gateways.is_empty()
            && self.accounts.is_empty()
            && self.deliveries.is_empty()
            && self.tasks.is_empty()
            && self.schedules.is_empty()
            && self.sentinels.is_empty()
    }
}

/// A recovery event, to be stored, logged and counted.
#[derive(Clone, Debug)]
pub struct Recovery {
    pub id: EventId,
    pub session_id: SessionId,
    pub event: RecoveryEvent,
    /// Not stored: for the log.
    pub session: SessionKey,
    /// Not stored: for the trace.
    pub traceparent: String,
}
