//! Taking up the stored state. It interrupts nothing: every live boot gets a full lease.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use resurgo_proto::TaskState;

use super::{
    Coordinator,
    boots::Boot,
    timers::{HOUSEKEEPING_INTERVAL, Timer},
};
use crate::{
    ids::{Sequence, TaskId, TurnId},
    settings::Settings,
    state::{Life, Snapshot, TurnState, Wait, Work},
    time::Time,
};

impl Coordinator {
    /// Follow it with a batch, which commits whatever had to be put right.
    pub fn restore(settings: Settings, snapshot: Snapshot, now: Time) -> Self {
        let mut core = Self {
            now,
            ids: Sequence::after(snapshot.reserved_ids),
            reserved_ids: snapshot.reserved_ids,
            timers: Default::default(),
            sessions: HashMap::from_iter(
                snapshot.sessions.into_iter().map(|it| (it.key.clone(), it)),
            ),
            evict_at: settings.cached_sessions,
            turns: snapshot.turns.into_iter().map(|turn| (turn.id, turn)).collect(),
            lanes: Default::default(),
            approvals: BTreeMap::new(),
            gateways: snapshot.gateways.into_iter().map(|it| (it.name.clone(), it)).collect(),
            boots: BTreeMap::new(),
            streams: BTreeMap::new(),
            watchers: Default::default(),
            outbox: Default::default(),
            tasks: BTreeMap::new(),
            schedules: Default::default(),
            sentinels: BTreeMap::new(),
            batch: Default::default(),
            settings,
        };
        for gateway in core.gateways.values().filter(|gateway| gateway.life == Life::Live) {
            core.boots.insert(gateway.boot, Boot::new(gateway, now + core.settings.lease));
        }
        core.outbox.restore(snapshot.accounts, snapshot.deliveries);
        snapshot.schedules.into_iter().for_each(|schedule| core.schedules.insert(schedule));
        snapshot.sentinels.into_iter().for_each(|sentinel| core.index_sentinel(sentinel));
        snapshot.tasks.into_iter().for_each(|task| core.index_task(task));
        core.timers.set(Timer::Housekeeping, now + HOUSEKEEPING_INTERVAL / 10);
        core.restore_turns(&snapshot.unreadable);
        core.reconcile_tasks();
        core
    }

    fn restore_turns(&mut self, unreadable: &[TurnId]) {
        // A turn whose session cannot be read must not block the others.
        self.turns.retain(|_, turn| self.sessions.contains_key(&turn.session));
        for turn in self.turns.values() {
            if let Some(session) = self.sessions.get_mut(&turn.session) {
                session.work.turns.push_back(turn.id);
            }
        }
        let awaiting_tasks =
            BTreeSet::from_iter(self.tasks.values().filter_map(|task| match task.work {
                Work::Command { waiter, .. } => waiter,
                Work::Subagent | Work::Cron(_) => None,
            }));
        for id in Vec::from_iter(self.turns.keys().copied()) {
            let Some(turn) = self.turns.get(&id) else { continue };
            let session = self.session(&turn.session);
            if session.tombstoned {
                continue; // It stays a conflict until someone repairs or resets the session.
            }
            if unreadable.contains(&id) {
                self.fail(id, "its stored state cannot be read");
                continue;
            }
            match turn.state {
                TurnState::Owned { boot, .. } if !self.boots.contains_key(&boot) => {
                    self.interrupt(id, turn.admitted_at);
                }
                // Its task's row cannot be read, so nobody would ever report the outcome.
                TurnState::Waiting(Wait::Task) if !awaiting_tasks.contains(&id) => {
                    self.interrupt(id, self.now);
                }
                TurnState::Queued if session.work.turns.front() == Some(&id) => {
                    self.set_state(id, TurnState::Ready);
                }
                _ => self.index_turn(id),
            }
        }
    }

    fn reconcile_tasks(&mut self) {
        for id in Vec::<TaskId>::from_iter(self.tasks.keys().copied()) {
            match self.tasks.get(&id).map(|task| task.run_session()) {
                Some(None) => self.offer_task(id, None),
                Some(Some(session)) if !self.is_busy(&session) => {
                    self.end_task(id, TaskState::Lost, "Its work is gone.".to_owned());
                }
                _ => {}
            }
        }
    }
}
