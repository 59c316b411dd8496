//! Virtual time, and the processes in which things happen.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::World;

pub(crate) type Millis = u64;
pub(crate) const SECOND: Millis = 1000;
/// What a hop over the network, or a commit, takes.
pub(super) const LATENCY: RangeInclusive<Millis> = 0..=3;

/// A gateway's process, or a coordinator's for one term. Its jobs pause and die with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pid(pub(super) usize);

impl Pid {
    /// Everything outside Resurgo.
    pub(super) const WORLD: Self = Self(0);
}

type Job = Box<dyn FnOnce(&mut World)>;

pub(super) struct Agenda {
    now: Millis,
    /// By time, and then in the order in which they were added.
    jobs: BTreeMap<(Millis, u64), (Pid, Job)>,
    added: u64,
    /// Until when each process is paused, or `None` once it is dead.
    processes: Vec<Option<Millis>>,
}

impl Default for Agenda {
    fn default() -> Self {
        Self { now: 0, jobs: BTreeMap::new(), added: 0, processes: vec![Some(0)] }
    }
}

impl Agenda {
    pub(super) fn now(&self) -> Millis {
        self.now
    }

    pub(super) fn spawn(&mut self) -> Pid {
        self.processes.push(Some(0));
        Pid(self.processes.len() - 1)
    }

    pub(super) fn kill(&mut self, pid: Pid) {
        self.processes[pid.0] = None;
    }

    pub(super) fn pause(&mut self, pid: Pid, duration: Millis) {
        if let Some(until) = &mut self.processes[pid.0] {
            *until = (*until).max(self.now + duration);
        }
    }

    pub(super) fn is_running(&self, pid: Pid) -> bool {
        self.processes[pid.0].is_some_and(|paused_until| paused_until <= self.now)
    }

    fn add(&mut self, at: Millis, pid: Pid, job: Job) {
        self.added += 1;
        self.jobs.insert((at, self.added), (pid, job));
    }

    /// Moves on to the next job, or to `deadline` if none comes before it.
    fn next(&mut self, deadline: Millis) -> Option<Job> {
        while let Some(first) = self.jobs.first_entry().filter(|first| first.key().0 <= deadline) {
            let ((at, _), (pid, job)) = first.remove_entry();
            self.now = at;
            match self.processes[pid.0] {
                Some(paused_until) if paused_until > at => self.add(paused_until, pid, job),
                Some(_) => return Some(job),
                None => {}
            }
        }
        self.now = deadline;
        None
    }
}

impl World {
    pub(super) fn after(&mut self, delay: Millis, pid: Pid, job: impl FnOnce(&mut Self) + 'static) {
        self.agenda.add(self.agenda.now + delay, pid, Box::new(job));
    }

    pub(super) fn within(
        &mut self,
        delays: RangeInclusive<Millis>,
        pid: Pid,
        job: impl FnOnce(&mut Self) + 'static,
    ) {
        let delay = self.dice.within(delays);
        self.after(delay, pid, job);
    }

    pub(super) fn soon(&mut self, pid: Pid, job: impl FnOnce(&mut Self) + 'static) {
        self.within(LATENCY, pid, job);
    }

    /// Stops as soon as `done` holds, and says whether it did within `limit`.
    pub(crate) fn run_until(&mut self, limit: Millis, done: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.agenda.now + limit;
        while !done(self) {
            let Some(job) = self.agenda.next(deadline) else { return false };
            job(self);
        }
        true
    }

    pub(crate) fn run_for(&mut self, duration: Millis) {
        self.run_until(duration, |_| false);
    }
}
