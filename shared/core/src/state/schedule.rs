//! A job that starts turns by itself.

use std::sync::Arc;

use resurgo_proto::Claim;

use crate::{
    calendar::Timing,
    ids::{ScheduleId, SessionKey},
    time::Time,
};

#[derive(Clone, Debug)]
pub struct Schedule {
    pub id: ScheduleId,
    /// The session that made it, to which its runs report.
    pub session: SessionKey,
    pub claim: Arc<Claim>,
    pub message: String,
    pub timing: Timing,
    /// `None` while it is paused.
    pub next_slot: Option<Time>,
    /// How many runs in a row were interrupted.
    pub interrupted_runs: u32,
}

impl Schedule {
    pub(crate) fn run_session(id: ScheduleId) -> SessionKey {
        format!("cron:{id}").into()
    }
}
