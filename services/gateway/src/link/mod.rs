//! The gateway's one stream to the coordinator, and the reads that go beside it.

mod connection;
mod outstanding;
mod reads;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use resurgo_core::refusal::Refused;
use resurgo_proto::{
    Admit, Admitted, AwaitTurn, ErrorReason, SessionEvent, TurnReport, command::Body, reply,
};
use resurgo_service::auth::Bearer;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::timeout,
};
use tonic::transport::Channel;

pub(crate) use self::connection::Connection;
use self::outstanding::{Outcome, Outstanding};
use crate::lock;

/// Sends commands, and repeats each until it has its reply. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    outstanding: Mutex<Outstanding>,
    /// Wakes the stream when there is something to send.
    wake: Notify,
    /// The connection that the stream is on.
    channel: watch::Sender<Option<Channel>>,
    bearer: Bearer,
    /// How long a client's call waits for the coordinator.
    patience: Duration,
}

impl Link {
    pub(crate) fn new(bearer: Bearer, patience: Duration) -> Self {
        Self(Arc::new(Shared {
            outstanding: Mutex::default(),
            wake: Notify::new(),
            channel: watch::Sender::new(None),
            bearer,
            patience,
        }))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Outstanding) -> T) -> T {
        let result = change(&mut lock(&self.0.outstanding));
        self.0.wake.notify_waiters();
        result
    }

    /// Sends a command whose reply nobody needs.
    pub(crate) fn tell(&self, command: Body) {
        self.change(|outstanding| outstanding.push(command, None, None));
    }

    /// Waits for as long as it takes. Dropping the future does not withdraw the command.
    pub(crate) fn call(&self, command: Body) -> impl Future<Output = Outcome> + use<> {
        let (reply, replied) = oneshot::channel();
        self.change(|outstanding| outstanding.push(command, Some(reply), None));
        async { replied.await.unwrap_or_else(|_| Err(Refused::restarting())) }
    }

    /// For a client, who is told to retry if the coordinator stays away.
    pub(crate) async fn ask(&self, command: Body) -> Outcome {
        self.ask_and_await(command, None).await
    }

    async fn ask_and_await(&self, command: Body, settled: Option<outstanding::Settled>) -> Outcome {
        let (reply, replied) = oneshot::channel();
        let id = self.change(|outstanding| outstanding.offer(command, reply, settled))?;
        match timeout(self.0.patience, replied).await {
            Ok(outcome) => outcome.unwrap_or_else(|_| Err(Refused::restarting())),
            Err(_) => {
                lock(&self.0.outstanding).withdraw(id);
                Err(self.unavailable())
            }
        }
    }

    /// Returns after the commit or, with `admit.wait`, once the turn has settled.
    pub(crate) async fn admit(&self, admit: Admit) -> Result<(TurnReport, bool), Refused> {
        let (settle, settled) = admit.wait.then(oneshot::channel).unzip();
        let Admitted { turn, duplicate } =
            admitted(self.ask_and_await(Body::Admit(admit), settle).await?);
        let report = match settled {
            Some(settled) => settled.await.map_err(|_| Refused::restarting())??,
            None => turn.unwrap_or_default(),
        };
        Ok((report, duplicate))
    }

    pub(crate) async fn report_of(&self, turn_id: String) -> Result<TurnReport, Refused> {
        let reply = self.ask(Body::AwaitTurn(AwaitTurn { turn_id })).await?;
        Ok(admitted(reply).turn.unwrap_or_default())
    }

    /// Passes a delta on to other gateways. It is dropped if the stream cannot keep up.
    pub(crate) fn relay(&self, event: SessionEvent) {
        self.change(|outstanding| outstanding.relay(event));
    }

    pub(crate) fn is_idle(&self) -> bool {
        lock(&self.0.outstanding).is_empty()
    }

    /// Tells every caller that still waits, and all that come, that the gateway is restarting.
    pub(crate) fn close(&self) {
        self.change(Outstanding::close);
    }

    fn unavailable(&self) -> Refused {
        let message = format!(
            "no coordinator has answered for {:?}; retry with the same idempotency key, and see \
             `resurgo status`",
            self.0.patience
        );
        Refused::new(ErrorReason::CoordinatorUnavailable, message)
    }
}

fn admitted(reply: Option<reply::Body>) -> Admitted {
    match reply {
        Some(reply::Body::Admitted(admitted)) => admitted,
        _ => Admitted::default(),
    }
}
