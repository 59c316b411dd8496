//! The coordinator's rules: state, inputs and the time give changes and actions.
//!
//! A batch goes [`needs`](Coordinator::needs), [`supply`](Coordinator::supply) until nothing is
//! lacking, then [`decide`](Coordinator::decide). Each file here holds one kind of transition.

mod admit;
mod approvals;
mod batch;
mod boots;
mod controls;
mod delegate;
mod dispatch;
mod interrupt;
mod io;
mod leases;
mod link;
mod loading;
mod operations;
mod outbox;
mod restarts;
mod restore;
mod schedules;
mod sending;
mod settle;
mod tasks;
mod timers;
mod turns;
mod views;
mod watchers;
mod write;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

pub use io::{Action, Answer, Decided, Input, Operation, RequestId, StreamId};

use self::{
    batch::Batch, boots::Boot, dispatch::Lanes, outbox::Outbox, schedules::Schedules,
    timers::Timers, watchers::Watchers,
};
use crate::{
    ids::{ApprovalId, BootId, SentinelId, Sequence, SessionKey, TaskId, TurnId},
    settings::Settings,
    state::{Gateway, Sentinel, Session, Task, Turn},
    time::Time,
};

/// About a second's worth, so that few commits have to write the reservation.
const IDS_RESERVED_AT_ONCE: u64 = 1 << 22;

/// All live work, and a bounded cache of idle sessions.
#[derive(Debug)]
pub struct Coordinator {
    settings: Settings,
    /// The time of the current or the latest batch.
    now: Time,
    ids: Sequence,
    reserved_ids: u64,
    timers: Timers,

    /// Never iterated in a way that shows its order, so that runs can be reproduced.
    sessions: HashMap<SessionKey, Session>,
    /// Idle sessions are evicted when the map reaches this size.
    evict_at: usize,
    turns: BTreeMap<TurnId, Turn>,
    lanes: Lanes,
    approvals: BTreeMap<ApprovalId, TurnId>,

    gateways: BTreeMap<String, Gateway>,
    boots: BTreeMap<BootId, Boot>,
    streams: BTreeMap<StreamId, BootId>,
    watchers: Watchers,

    outbox: Outbox,
    tasks: BTreeMap<TaskId, Task>,
    schedules: Schedules,
    sentinels: BTreeMap<SentinelId, Sentinel>,

    batch: Batch,
}

impl Coordinator {
    /// Decides one batch. Everything that [`needs`](Self::needs) named must have been supplied.
    pub fn decide(&mut self, now: Time, inputs: impl IntoIterator<Item = Input>) -> Decided {
        self.advance_clock(now);
        // Inputs go before timers, so that a heartbeat that is already here saves its lease.
        for input in inputs {
            match input {
                Input::Frame(stream, frame) => self.on_frame(stream, *frame),
                Input::Closed(stream) => self.on_closed(stream),
                Input::Operation(request, operation) => {
                    let answer = self.operate(operation);
                    self.batch.actions.push(Action::Answer(request, answer));
                }
            }
        }
        self.expire_boots();
        self.update_breakers();
        self.fire_timers();
        self.fire_schedules();

        self.assign_leases();
        self.start_sends();
        self.dispatch_waiting_turns();
        // A recovery decision may have put a notice in the outbox; `next_wake` sees to it.
        self.answer_admissions();
        let decided = self.finish_batch();
        self.evict_idle_sessions();
        decided
    }

    /// When to decide a batch even if no input has come.
    pub fn next_wake(&self) -> Time {
        let deadlines = self.boots.values().map(|boot| boot.deadline).min();
        [deadlines, self.timers.next(), self.next_slot(), self.next_send()]
            .into_iter()
            .flatten()
            .fold(self.now + self.tick(), Time::min)
    }

    fn tick(&self) -> Duration {
        Duration::from_secs(1).min(self.settings.lease / 8)
    }

    /// Lease time runs only while the coordinator does. After a pause, a slow commit or a jump of
    /// the clock, the silence was not the gateways' own.
    fn advance_clock(&mut self, now: Time) {
        let stalled = now < self.now || now.since(self.now) > 2 * self.tick();
        self.now = now;
        if stalled {
            for boot in self.boots.values_mut() {
                boot.deadline = now + self.settings.lease;
            }
        }
    }

    /// Ids are reserved in the store, so that a clock that goes back over a restart repeats none:
    /// a platform would drop a message under the key of one that it has delivered.
    fn new_id(&mut self) -> u64 {
        let id = self.ids.next(self.now);
        if id > self.reserved_ids {
            self.reserved_ids = id + IDS_RESERVED_AT_ONCE;
            self.batch.changes.reserved_ids = Some(self.reserved_ids);
        }
        id
    }
}
