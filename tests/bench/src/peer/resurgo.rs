//! A coordinator and a gateway, with default settings but for the model.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, Cluster},
    platforms::FakePlatform,
    postgres::Postgres,
};
use tokio::process::Command;

use super::Peer;
use crate::{
    load::{Interface, WEBHOOK_SECRET},
    stand_in::{Receiver, StandIn},
    system::Tree,
};

const PAGE_LOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../browser/scenes/loads.js");

pub(crate) struct Resurgo {
    pub(crate) cluster: Cluster,
    postgres: Option<Postgres>,
}

impl Resurgo {
    pub(crate) fn new(stand_in: &StandIn) -> Result<Self> {
        Ok(Self { cluster: Cluster::new(stand_in.model_config())?, postgres: None })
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

    pub(crate) fn with_platform(
        self,
        stand_in: &StandIn,
        platform: &dyn FakePlatform,
    ) -> Result<Self> {
        platform.env().into_iter().for_each(|(name, secret)| self.cluster.set_env(name, secret));
        self.cluster.configure(stand_in.model_config() + &platform.config())?;
        Ok(self)
    }

    /// Prints how long each page takes to load in Chromium.
    pub(crate) async fn time_pages(&self, session: &str) -> Result<()> {
        let mut node = Command::new("node");
        node.args([PAGE_LOADS, &self.cluster.gateway.http_url(), ADMIN_TOKEN, session]);
        let mut node = node.stdin(Stdio::piped()).spawn().context("cannot run node")?;
        // The browser closes when this does.
        let _input = node.stdin.take();
        ensure!(node.wait().await?.success(), "the pages could not be timed");
        Ok(())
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
