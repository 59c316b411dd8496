//! The outbox's rows, and the channel accounts that send them.

use std::sync::Arc;

use resurgo_proto::{Chunk, Cursor, DeliveryState, Route};

use crate::{
    ids::{BootId, DeliveryId, Epoch, SessionKey, TurnId},
    time::Time,
};

/// One rendered chunk. Its row is deleted once it is delivered.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub id: DeliveryId,
    pub session: SessionKey,
    pub turn: TurnId,
    pub route: Arc<Route>,
    pub purpose: Purpose,
    pub created_at: Time,
    /// Stored with the first write and never changed. Only the rows that go next keep it in
    /// memory, so `None` in a change means "as it is".
    pub chunk: Option<Chunk>,

    pub state: Sending,
    /// Counts tries.
    pub epoch: Epoch,
    pub next_try: Time,
    pub expires_at: Time,
    pub doubt: Option<Doubt>,
    /// Why the last try failed.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sending {
    Pending,
    /// Marked just before the request.
    By {
        boot: BootId,
        since: Time,
    },
    Dead,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A final reply or a notice.
    Reply,
    /// Part of a `send_message` call, for which its turn may be waiting.
    Call,
    /// The line that says that a reply may be missing.
    Warning,
}

/// An earlier try may have reached the platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub since: Time,
    /// How many tries have ended without an answer.
    pub count: u32,
}

impl Sending {
    pub fn public(self) -> DeliveryState {
        match self {
            Self::Pending => DeliveryState::Pending,
            Self::By { .. } => DeliveryState::Sending,
            Self::Dead => DeliveryState::Dead,
            Self::Unknown => DeliveryState::Unknown,
        }
    }

    /// Whether the outbox still works on it.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::By { .. })
    }
}

/// A channel account's lease and its inbound cursor.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub name: String,
    pub epoch: Epoch,
    pub holder: Option<BootId>,
    pub cursor: Option<Cursor>,
}
