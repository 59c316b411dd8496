//! A coordinator inside the command itself, for when none is running.

use tokio_util::sync::CancellationToken;

use super::Client;
use crate::output::remark;

pub(crate) struct Embedded {
    /// Reaches this coordinator.
    pub(crate) client: Client,
    coordinator: resurgo_coordinator::Embedded,
    shutdown: CancellationToken,
}

impl Embedded {
    /// Not if the coordinator is elsewhere: a new, empty database would pass for its own.
    pub(crate) fn is_possible(Client { config, reach }: &Client) -> bool {
        let is_here =
            config.gateway.coordinator_url == [config.local_url(config.coordinator.listen)];
        let has_database =
            config.home.database().exists() || !matches!(config.database_url(), Ok(None));
        reach.url.is_none() && (is_here || has_database)
    }

    pub(crate) async fn start(client: &Client) -> anyhow::Result<Self> {
        let shutdown = CancellationToken::new();
        let coordinator =
            resurgo_coordinator::embed(client.config.clone(), shutdown.clone()).await?;
        let mut client = client.clone();
        client.config.gateway.coordinator_url = vec![coordinator.url.clone()];
        Ok(Self { client, coordinator, shutdown })
    }

    /// Returns once the database is free again.
    pub(crate) async fn stop(self) {
        self.shutdown.cancel();
        if let Err(error) = self.coordinator.stopped().await {
            remark!("The embedded coordinator failed: {error}");
        }
    }
}
