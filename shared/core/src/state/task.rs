//! The registry of commands, subagent runs and cron runs.

use std::sync::Arc;

use resurgo_proto::{Claim, TaskKind, TaskState};

use crate::{
    ids::{ScheduleId, SessionKey, TaskId, TurnId},
    time::Time,
};

#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    /// The session that hears how it ends.
    pub session: SessionKey,
    /// Its creator's claim, which its result inherits.
    pub claim: Arc<Claim>,
    pub work: Work,
    pub label: String,
    pub state: TaskState,
    pub cancel: Option<Cancel>,
    pub detail: String,
    pub created_at: Time,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Debug)]
pub enum Work {
    Command {
        call_id: String,
        command: String,
        timeout_seconds: u32,
        /// Only gateways that see these keeper records can know whether it has started.
        records: String,
        /// The turn that waits for it, unless it runs in the background.
        waiter: Option<TurnId>,
    },
    Subagent,
    Cron(ScheduleId),
}

/// Someone has asked for the task to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancel {
    /// An operator did, so its session is told.
    Announced,
    /// Its own session did.
    Quiet,
}

impl Task {
    pub fn kind(&self) -> TaskKind {
        match self.work {
            Work::Command { .. } => TaskKind::Command,
            Work::Subagent => TaskKind::Subagent,
            Work::Cron(_) => TaskKind::Cron,
        }
    }

    /// The session in which its turns run.
    pub fn run_session(&self) -> Option<SessionKey> {
        match self.work {
            Work::Command { .. } => None,
            Work::Subagent => Some(format!("subagent:{}", self.id).into()),
            Work::Cron(schedule) => Some(super::Schedule::run_session(schedule)),
        }
    }
}
