//! Reaching the services, with errors that say which one is down.

mod conversation;
mod embedded;
mod failure;
mod gateway;
mod pages;

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::select_ok;
use resurgo_core::limits::FRAME_BYTES;
use resurgo_proto::admin_service_client::AdminServiceClient;
use resurgo_service::{
    auth::{Bearer, TokenRole},
    client::{Authorized, endpoint},
    config::Config,
};
use tokio::time::timeout;
use tonic::{Response, Status, transport::Channel};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

pub(crate) use self::{
    conversation::{Conversation, Update},
    embedded::Embedded,
    failure::failure,
    gateway::{Gateway, message, newest},
    pages::Limit,
};

pub(crate) type Admin = AdminServiceClient<Authorized>;

/// Where the services are, if not where the config says.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Reach {
    /// Talk to the gateway at this gRPC URL [default: the one in the config]
    #[arg(long, global = true, env = "RESURGO_URL", hide_env_values = true)]
    pub(crate) url: Option<String>,
    /// How long a service may take to answer before it counts as down
    #[arg(long, global = true, env = "RESURGO_DOWN_AFTER", value_name = "DURATION")]
    #[arg(default_value = "800ms", value_parser = parse_duration)]
    pub(crate) down_after: Duration,
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) config: Config,
    pub(crate) reach: Reach,
}

impl Client {
    pub(crate) fn gateway_url(&self) -> String {
        self.reach.url.clone().unwrap_or_else(|| self.config.local_url(self.config.gateway.listen))
    }

    /// Connects on first use, and again after every break.
    pub(crate) fn gateway(&self) -> anyhow::Result<Gateway> {
        let url = self.gateway_url();
        Ok(Gateway::new(endpoint(&url, &self.config.tls)?.connect_lazy(), self.bearer()?, url))
    }

    /// Whether the gateway is ready; an error if it does not answer at all.
    pub(crate) async fn probe_gateway(&self) -> anyhow::Result<bool> {
        self.probe("gateway", &self.gateway_url()).await.map(|(_, ready)| ready)
    }

    /// Connects to whichever coordinator answers first, or through the gateway that `--url` names.
    pub(crate) async fn admin(&self) -> anyhow::Result<Admin> {
        let (channel, _) = match &self.reach.url {
            Some(url) => self.probe("gateway", url).await?,
            None => {
                let urls = self.config.gateway.coordinator_url.iter();
                select_ok(urls.map(|url| Box::pin(self.probe("coordinator", url)))).await?.0
            }
        };
        let admin = AdminServiceClient::with_interceptor(channel, self.bearer()?);
        Ok(admin.max_decoding_message_size(FRAME_BYTES))
    }

    /// For a look at the state, which must not wait for a coordinator that is away.
    pub(crate) async fn promptly<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        let limit = self.reach.down_after;
        let late = || anyhow!("the coordinator gave no answer in {limit:?}; {SLOW_REMEDY}");
        timeout(limit, call).await.map_err(|_| late())?.rpc()
    }

    fn bearer(&self) -> anyhow::Result<Bearer> {
        Ok(Bearer::load(&self.config.home, TokenRole::Admin)?)
    }

    async fn probe(&self, service: &str, url: &str) -> anyhow::Result<(Channel, bool)> {
        let channel = endpoint(url, &self.config.tls)?.connect_lazy();
        let mut health = HealthClient::new(channel.clone());
        let limit = self.reach.down_after;
        let trouble = match timeout(limit, health.check(HealthCheckRequest::default())).await {
            Ok(Ok(answer)) => {
                return Ok((channel, answer.get_ref().status() == ServingStatus::Serving));
            }
            Ok(Err(status)) => failure::unreachable(&status),
            Err(_) => format!("is down or stuck (no answer in {limit:?}); {SLOW_REMEDY}"),
        };
        Err(anyhow!("the {service} at {url} {trouble}"))
    }
}

const SLOW_REMEDY: &str = "see its log, or raise --down-after";

/// Unwraps the answer to a call.
pub(crate) trait Rpc<T> {
    fn rpc(self) -> anyhow::Result<T>;
}

impl<T> Rpc<T> for Result<Response<T>, Status> {
    fn rpc(self) -> anyhow::Result<T> {
        self.map(Response::into_inner).map_err(|status| failure(&status))
    }
}

fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration: jiff::SignedDuration =
        text.parse().ok().context("expected a duration such as 3s")?;
    Ok(duration.try_into()?)
}
