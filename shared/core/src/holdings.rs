//! The gateway's half of "a dispatch starts once": what it has begun and not yet accounted for.

use std::collections::BTreeMap;

use resurgo_proto::{
    self as proto, Decline, Dispatch, Held, RunTask, Write, command, reply, write,
};

use crate::refusal::Refused;

/// Work is held from its offer until the reply to its last write, and listed on every connect.
///
/// Each piece is kept with the shell's handle on it. Dropping a handle ends what it stands for.
#[derive(Debug)]
pub struct Holdings<Run, Job> {
    turns: ByEpoch<Run>,
    sends: ByEpoch<Job>,
    /// With whether each is being cancelled. Ending a watch leaves its keeper alone.
    tasks: BTreeMap<u64, (bool, Job)>,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    Draining,
    /// Nothing more is started, so that the goodbye can list all that was.
    Leaving,
}

/// What to do about a dispatch that is new.
#[derive(Debug)]
pub enum Response {
    Run(Dispatch),
    /// Send this instead. The dispatch is held until it has its reply.
    Decline(Write),
}

impl<Run, Job> Default for Holdings<Run, Job> {
    fn default() -> Self {
        let (turns, sends) = (ByEpoch(BTreeMap::new()), ByEpoch(BTreeMap::new()));
        Self { turns, sends, tasks: BTreeMap::new(), phase: Phase::Serving }
    }
}

impl<Run, Job> Holdings<Run, Job> {
    /// A draining gateway still finishes what it admitted or began, but starts no recovery.
    pub fn offer_turn(
        &mut self,
        dispatch: Dispatch,
        capacity: usize,
        respond: impl FnOnce(Response) -> Run,
    ) {
        let Dispatch { turn, epoch, attempt, .. } = dispatch;
        let full = self.turn_count() >= capacity && !self.turns.0.contains_key(&turn);
        let response = match self.phase {
            Phase::Leaving => return,
            phase if full || (phase == Phase::Draining && attempt > 0) => {
                let step = Some(write::Step::Decline(Decline {}));
                Response::Decline(Write { turn, epoch, step, ..Write::default() })
            }
            _ => Response::Run(dispatch),
        };
        self.turns.offer(turn, epoch, || respond(response));
    }

    pub fn offer_send(&mut self, send: proto::Send, start: impl FnOnce(proto::Send) -> Job) {
        if self.phase != Phase::Leaving {
            self.sends.offer(send.delivery, send.epoch, || start(send));
        }
    }

    pub fn offer_task(&mut self, task: RunTask, watch: impl FnOnce(RunTask) -> Job) {
        let RunTask { task: id, cancel, .. } = task;
        let is_news = self.tasks.get(&id).is_none_or(|(cancelling, _)| cancel && !cancelling);
        if is_news && self.phase != Phase::Leaving {
            self.tasks.insert(id, (cancel, watch(task)));
        }
    }

    pub fn cancel(&mut self, Held { id, epoch }: Held) {
        self.turns.release(id, epoch);
    }

    /// Lets go of what a reply accounts for. Drop the handle only once its run has that reply.
    pub fn on_reply(
        &mut self,
        command: &command::Body,
        outcome: &Result<Option<reply::Body>, Refused>,
    ) -> Option<Run> {
        let still_owned =
            matches!(outcome, Ok(Some(reply::Body::Written(written))) if !written.released);
        match command {
            command::Body::Write(write) if !still_owned => {
                return self.turns.release(write.turn, write.epoch);
            }
            command::Body::SendReport(report) => {
                self.sends.release(report.delivery, report.epoch);
            }
            command::Body::TaskReport(report) => drop(self.tasks.remove(&report.task)),
            _ => {}
        }
        None
    }

    /// The boot is over, and nothing is its own any more.
    pub fn abandon(&mut self) {
        *self = Self { phase: self.phase, ..Self::default() };
    }

    /// For a hello or a goodbye.
    pub fn list(&self) -> proto::Holdings {
        proto::Holdings { turns: self.turns.list(), sends: self.sends.list() }
    }

    pub fn turn_count(&self) -> usize {
        self.turns.0.len()
    }

    pub fn is_sending(&self) -> bool {
        !self.sends.0.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.turn_count() == 0 && !self.is_sending() && self.tasks.is_empty()
    }
}

#[derive(Debug)]
struct ByEpoch<T>(BTreeMap<u64, (u64, T)>);

impl<T> ByEpoch<T> {
    /// Calls `start` unless this epoch of the work, or a later one, is held. The holder of an
    /// earlier epoch is dropped.
    fn offer(&mut self, id: u64, epoch: u64, start: impl FnOnce() -> T) {
        if self.0.get(&id).is_none_or(|(held, _)| *held < epoch) {
            self.0.insert(id, (epoch, start()));
        }
    }

    /// Lets go of the work, unless it is held under another epoch.
    fn release(&mut self, id: u64, epoch: u64) -> Option<T> {
        self.0.get(&id).filter(|(held, _)| *held == epoch)?;
        self.0.remove(&id).map(|(_, holder)| holder)
    }

    fn list(&self) -> Vec<Held> {
        self.0.iter().map(|(&id, &(epoch, _))| Held { id, epoch }).collect()
    }
}
