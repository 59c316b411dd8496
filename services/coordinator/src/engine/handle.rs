//! How the API reaches the writer.

use std::time::Duration;

use resurgo_core::{
    coordinator::{Answer, Coordinator, Input, Operation, StreamId},
    refusal::Refused,
};
use resurgo_proto::ErrorReason;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tonic::transport::Channel;

use super::outlets::{Asker, Frames, Outlet};

#[derive(Clone)]
pub(super) enum Role {
    Restoring,
    Leading(Inbox),
    /// With the way to the leader.
    StandingBy(Channel),
    /// With the reason.
    Down(String),
}

impl Role {
    pub(super) fn problem(&self) -> Option<&str> {
        match self {
            Self::Restoring => Some("the coordinator is restoring its state"),
            Self::Leading(_) | Self::StandingBy(_) => None,
            Self::Down(reason) => Some(reason),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Handle(watch::Receiver<Role>);

impl Handle {
    pub(super) fn new(role: watch::Receiver<Role>) -> Self {
        Self(role)
    }

    /// The leader, if it is another coordinator. Waits up to `patience` for a restore to end.
    pub(crate) async fn other_leader(mut self, patience: Duration) -> Option<Channel> {
        let restored = self.0.wait_for(|role| !matches!(role, Role::Restoring));
        match &*timeout(patience, restored).await.ok()?.ok()? {
            Role::StandingBy(leader) => Some(leader.clone()),
            _ => None,
        }
    }

    /// Refuses, with the reason, unless this coordinator leads and can commit.
    pub(crate) fn inbox(&self) -> Result<Inbox, Refused> {
        match &*self.0.borrow() {
            Role::Leading(inbox) => Ok(inbox.clone()),
            role => Err(unavailable(role.problem().unwrap_or("another coordinator leads"))),
        }
    }
}

pub(super) enum Message {
    Opened(StreamId, Outlet),
    Input(Input),
    Operation(Operation, Asker),
    View(View),
}

pub(super) type View = Box<dyn FnOnce(&Coordinator) + Send>;

/// The queue of one term. When the term ends, so does everything that was sent here.
#[derive(Clone)]
pub(crate) struct Inbox(pub(super) mpsc::Sender<Message>);

impl Inbox {
    /// Where the directives for a new stream will come out.
    pub(crate) async fn open(&self, stream: StreamId) -> Result<Frames, Refused> {
        let (outlet, frames) = Outlet::new();
        self.send(Message::Opened(stream, outlet)).await?;
        Ok(frames)
    }

    pub(crate) async fn input(&self, input: Input) -> Result<(), Refused> {
        self.send(Message::Input(input)).await
    }

    /// Answers after the commit.
    pub(crate) async fn operate(&self, operation: Operation) -> Result<Answer, Refused> {
        let (asker, answer) = oneshot::channel();
        self.send(Message::Operation(operation, asker)).await?;
        answer.await.map_err(|_| term_ended())?
    }

    /// Looks at the rules' state between two batches, when all of it is committed.
    pub(crate) async fn view<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Coordinator) -> T + Send + 'static,
    ) -> Result<T, Refused> {
        let (viewer, seen) = oneshot::channel();
        self.send(Message::View(Box::new(|core| drop(viewer.send(look(core)))))).await?;
        seen.await.map_err(|_| term_ended())
    }

    async fn send(&self, message: Message) -> Result<(), Refused> {
        self.0.send(message).await.map_err(|_| term_ended())
    }
}

fn term_ended() -> Refused {
    unavailable("the coordinator stopped or lost its database; retry in a moment")
}

fn unavailable(reason: &str) -> Refused {
    Refused::new(ErrorReason::CoordinatorUnavailable, reason)
}
