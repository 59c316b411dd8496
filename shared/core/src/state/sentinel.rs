//! A restart that was asked for, and how far it has come.

use std::sync::Arc;

use resurgo_proto::Claim;

use crate::{
    ids::{SentinelId, SessionKey},
    time::Time,
};

#[derive(Clone, Debug)]
pub struct Sentinel {
    pub id: SentinelId,
    /// The gateway's name. Empty for an imported restart, which has already happened.
    pub target: String,
    /// The session to report to and continue in. An operator's restart has none.
    pub session: Option<SessionKey>,
    pub claim: Arc<Claim>,
    pub reason: String,
    pub continuation: String,
    pub config_patch: String,
    pub update: bool,
    pub force: bool,
    pub requested_at: Time,

    pub phase: Phase,
    /// The process that began to apply it. Any other one of that name has booted since.
    pub process: u64,
    /// What came of it, in words.
    pub outcome: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Requested,
    Applying,
    Applied,
    /// The outcome has been reported, and the gateway has restarted.
    Done,
    /// The outcome has been reported, and is a failure or unknown.
    Failed,
}

impl Sentinel {
    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Done | Phase::Failed)
    }
}
