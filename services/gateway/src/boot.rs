//! A gateway from its hello to its goodbye, whether it serves clients or runs one turn.

use std::{sync::Arc, time::Duration};

use resurgo_proto::{Abilities, RestartOrder};
use resurgo_service::{failpoint, readiness::Readiness};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, agent::Agent, link::Connection, work::Work};

/// Sends in flight get this long to end, so that a restart leaves none in doubt.
const SEND_PATIENCE: Duration = Duration::from_secs(3);
/// How long a goodbye that marks nothing waits for a coordinator that is away.
const IDLE_PATIENCE: Duration = Duration::from_millis(300);
const RESTART_ORDERS: usize = 8;

pub(crate) struct Boot {
    pub(crate) agent: Arc<Agent>,
    pub(crate) work: Arc<Work>,
    pub(crate) readiness: Readiness,
    pub(crate) restarts: mpsc::Receiver<RestartOrder>,
    /// That of the first boot. A gateway that loses its lease goes on under another.
    pub(crate) id: u64,
    connection: AbortOnDropHandle<()>,
}

impl Boot {
    /// Connects in the background, once `first` is done.
    pub(crate) fn start(
        agent: Arc<Agent>,
        name: String,
        abilities: Abilities,
        first: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Self, Error> {
        let (order_restart, restarts) = mpsc::channel(RESTART_ORDERS);
        let work = Arc::new(Work::new(agent.clone(), order_restart));
        let readiness = Readiness::new("no link to the coordinator yet");
        let connection =
            Connection::new(&agent.config, name, abilities, work.clone(), readiness.clone())?;
        let id = connection.boot();
        let connection = AbortOnDropHandle::new(tokio::spawn(async {
            first.await;
            connection.run().await;
        }));
        Ok(Self { agent, work, readiness, restarts, id, connection })
    }

    /// Has the turns that are left marked, and only then aborts them. Keepers go on.
    pub(crate) async fn leave(self) {
        drop(timeout(SEND_PATIENCE, self.work.finish_sends()).await);
        failpoint!("gateway.before_goodbye");
        let worth_waiting = self.work.say_goodbye() || self.work.is_connected();
        let patience =
            if worth_waiting { self.agent.config.gateway.coordinator_wait } else { IDLE_PATIENCE };
        if timeout(patience, self.connection).await.is_err() {
            tracing::warn!("no coordinator took the goodbye; it will find what was interrupted");
        }
        failpoint!("gateway.after_goodbye");
        self.work.abandon();
        self.agent.link.close();
        self.agent.watches.close();
    }
}
