//! What the coordinator's shell hands to the rules, and gets back.

use resurgo_proto::{AddScheduleRequest, LinkRequest, ScheduleChange, ScheduleInfo, directive};

use crate::{
    ids::{ApprovalId, DeliveryId, ScheduleId, SentinelId, SessionKey, TaskId},
    refusal::Refused,
    state::{Changes, Sentinel},
};

/// One gateway stream. The shell never reuses an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// Pairs an operation with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub enum Input {
    /// Any frame, a heartbeat too. The shell echoes heartbeats itself, so that they never wait.
    Frame(StreamId, Box<LinkRequest>),
    Closed(StreamId),
    Operation(RequestId, Operation),
}

/// Something that an operator does.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Answers `Done`, or `Skipped` if `only_tombstoned` spared it.
    ResetSession {
        session: SessionKey,
        keep_history: bool,
        only_tombstoned: bool,
    },
    DeleteSession(SessionKey),
    DecideApproval {
        approval: ApprovalId,
        approve: bool,
    },
    CancelTask(TaskId),
    RetryDelivery(DeliveryId),
    DropDelivery(DeliveryId),
    /// Answers `Schedule`.
    AddSchedule(AddScheduleRequest),
    ChangeSchedule(ScheduleId, ScheduleChange),
    /// Answers `Restart`; `Coordinator::sentinel` then shows how it goes.
    RestartGateway {
        gateway: String,
        force: bool,
        update: bool,
    },
    /// Takes what `openclaw::parse_sentinel` returns. Answers `Skipped` if the row existed.
    ImportSentinel(Box<Sentinel>),
    /// An empty name clears every gateway's.
    ClearBreaker(String),
    /// Settles the turns of `Coordinator::conflicts`.
    RepairConflicts,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done,
    Skipped,
    Schedule(ScheduleInfo),
    Restart(SentinelId),
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every action is a directive")]
pub enum Action {
    /// After a `Rejection` the shell closes the stream.
    Direct(StreamId, directive::Body),
    Answer(RequestId, Result<Answer, Refused>),
}

/// A decided batch. The actions may be carried out, in order, only once the changes are committed.
/// If the commit fails, drop them and the `Coordinator`, close every stream, and restore.
#[derive(Debug, Default)]
#[must_use]
pub struct Decided {
    pub changes: Changes,
    pub actions: Vec<Action>,
}
