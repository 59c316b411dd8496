//! A coordinator and a gateway, with default settings but for the model.

use anyhow::Result;
use resurgo_test_support::{cluster::Cluster, postgres::Postgres};

use super::Peer;
use crate::{
    load::{Interface, WEBHOOK_SECRET},
    stand_in::{Receiver, StandIn},
    system::Tree,
};

pub(crate) struct Resurgo {
    pub(crate) cluster: Cluster,
    postgres: Option<Postgres>,
}

impl Resurgo {
    pub(crate) fn new(stand_in: &StandIn) -> Result<Self> {
        let cluster =
            Cluster::new(format!("[model]\nname = 'mock'\nbase_url = '{}'", stand_in.model_url()))?;
        Ok(Self { cluster, postgres: None })
    }

    pub(crate) fn on_postgres(self) -> Result<Self> {
        let postgres = Postgres::start()?;
        self.cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", postgres.database()?);
        Ok(Self { postgres: Some(postgres), ..self })
    }

    pub(crate) fn with_webhook(self, stand_in: &StandIn) -> Self {
        let url = format!("http://{}{}", stand_in.address, Receiver::PATH);
        self.cluster.set_env("RESURGO_CHANNELS__WEBHOOK__BENCH__URL", url);
        self.cluster.set_env("WEBHOOK_SECRET", WEBHOOK_SECRET);
        self
    }
}

impl Peer for Resurgo {
    fn start(&mut self) -> Result<()> {
        self.cluster.coordinator.spawn(&[])?;
        self.cluster.gateway.spawn(&[])
    }

    /// PostgreSQL stays up, as it would on a host of its own.
    async fn kill(&mut self) -> Result<()> {
        self.cluster.kill().await
    }

    fn interface(&self) -> Interface {
        Interface::Grpc(self.cluster.gateway.grpc)
    }

    fn processes(&self) -> Result<Tree> {
        let services = [self.cluster.coordinator.pid()?, self.cluster.gateway.pid()?];
        let database = self.postgres.as_ref().map(Postgres::pid).transpose()?;
        Ok(Tree::of(services.into_iter().chain(database)))
    }
}
