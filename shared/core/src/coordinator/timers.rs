//! Deadlines, in one ordered set.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Coordinator;
use crate::{
    ids::{SentinelId, TaskId, TurnId},
    time::Time,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    WavePlace(TurnId),
    Approval(TurnId),
    OrphanedTask(TaskId),
    Sentinel(SentinelId),
    Housekeeping,
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Time, Timer)>,
    times: BTreeMap<Timer, Time>,
}

impl Timers {
    pub(super) fn set(&mut self, timer: Timer, at: Time) {
        self.cancel(timer);
        self.times.insert(timer, at);
        self.by_time.insert((at, timer));
    }

    pub(super) fn cancel(&mut self, timer: Timer) {
        if let Some(at) = self.times.remove(&timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub(super) fn is_set(&self, timer: Timer) -> bool {
        self.times.contains_key(&timer)
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    fn take_due(&mut self, now: Time) -> Option<Timer> {
        let (_, timer) = self.by_time.first().copied().filter(|(at, _)| *at <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}

impl Coordinator {
    pub(super) fn fire_timers(&mut self) {
        while let Some(timer) = self.timers.take_due(self.now) {
            match timer {
                Timer::WavePlace(turn) => self.free_wave_place(turn),
                Timer::Approval(turn) => self.recover(turn, None),
                Timer::OrphanedTask(task) => self.give_up_on_task(task),
                Timer::Sentinel(sentinel) => self.on_sentinel_deadline(sentinel),
                Timer::Housekeeping => self.keep_house(),
            }
        }
    }

    fn keep_house(&mut self) {
        self.batch.changes.prune_tasks = Some(self.now - RETENTION);
        self.forget_old_gateways();
        self.timers.set(Timer::Housekeeping, self.now + HOUSEKEEPING_INTERVAL);
    }
}

/// How long ended tasks and sentinels are kept.
pub(super) const RETENTION: Duration = Duration::from_hours(7 * 24);
pub(super) const HOUSEKEEPING_INTERVAL: Duration = Duration::from_mins(10);
