//! `resurgo breaker`: clears the crash-loop breaker.

use resurgo_proto::ClearBreakerRequest;

use crate::{
    client::{Client, Rpc},
    output::Format,
};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Action {
    /// Let channels, schedules and MCP servers start again after a crash loop
    Clear {
        /// The gateway's name [default: every gateway]
        gateway: Option<String>,
    },
}

pub(crate) async fn run(action: Action, client: &Client, format: Format) -> anyhow::Result<()> {
    let Action::Clear { gateway } = action;
    let request = ClearBreakerRequest { gateway: gateway.unwrap_or_default() };
    let done = client.admin().await?.clear_breaker(request).await.rpc()?;
    format.print(&done, |_| "The breaker is clear.".to_owned())
}
