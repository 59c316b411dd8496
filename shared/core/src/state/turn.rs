//! One input and everything that is done to answer it.

use std::sync::Arc;

use resurgo_proto::{Bytes, Claim, TurnReport, TurnStatus};

use crate::{
    budget::{Budget, Trial},
    ids::{BootId, DispatchId, Epoch, SessionId, SessionKey, TurnId},
    journal::Progress,
    recovery::Interruption,
    time::Time,
};

#[derive(Clone, Debug)]
pub struct Turn {
    // Fixed at admission.
    pub id: TurnId,
    pub session_id: SessionId,
    pub session: SessionKey,
    /// Turns that the system starts have none.
    pub key: Option<Key>,
    pub claim: Arc<Claim>,
    pub admitted_at: Time,
    pub first_entry: u64,

    pub state: TurnState,
    /// Counts dispatches; only the latest one's writes are taken.
    pub epoch: Epoch,
    pub dispatch: DispatchId,
    pub budget: Budget,
    /// The latest interruption, kept until the turn settles.
    pub interruption: Option<Interruption>,
    /// Only replay-safe tools may run for the rest of the turn.
    pub restart_safe: bool,
    /// The restart note is to be written once the open calls have finished.
    pub owes_note: bool,
    /// The gateway that first ran it had a hook.
    pub hooked: bool,

    /// Not stored, but for its `usage`: the store folds it from the turn's entries.
    pub progress: Progress,
    /// Not stored: the gateway that has the session in its cache.
    pub last_boot: Option<BootId>,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub text: Arc<str>,
    pub fingerprint: Bytes,
    pub nonce: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnState {
    /// Behind another turn of its session.
    Queued,
    /// It needs a gateway.
    Ready,
    /// It needs a gateway and a recovery decision.
    Interrupted,
    /// `trial` is set while a recovery has yet to show that it does not kill its gateway.
    Owned { boot: BootId, trial: Option<Trial> },
    /// It holds no gateway.
    Waiting(Wait),
    /// `reply_entry` is the number of the entry that holds the reply or the reason.
    Settled { status: TurnStatus, at: Time, reply_entry: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Approval,
    Task,
    Send,
}

impl TurnState {
    /// What clients see of a turn in this state, which has been dispatched `epoch` times.
    pub fn status(self, epoch: Epoch) -> TurnStatus {
        match self {
            Self::Queued => TurnStatus::Queued,
            Self::Ready if epoch == Epoch(0) => TurnStatus::Queued,
            Self::Ready | Self::Owned { .. } => TurnStatus::Running,
            Self::Interrupted => TurnStatus::Interrupted,
            Self::Waiting(_) => TurnStatus::Waiting,
            Self::Settled { status, .. } => status,
        }
    }
}

impl Turn {
    pub fn status(&self) -> TurnStatus {
        self.state.status(self.epoch)
    }

    pub fn owner(&self) -> Option<BootId> {
        match self.state {
            TurnState::Owned { boot, .. } => Some(boot),
            _ => None,
        }
    }

    /// The report of a turn that has no reply yet.
    pub fn report(&self) -> TurnReport {
        TurnReport {
            turn_id: self.id.to_string(),
            status: self.status().into(),
            reply: String::new(),
            usage: Some(self.progress.usage),
        }
    }

    /// The session of the person for whom it works.
    pub(crate) fn home(&self) -> SessionKey {
        match self.claim.origin.as_str() {
            "" => self.session.clone(),
            origin => origin.into(),
        }
    }
}
