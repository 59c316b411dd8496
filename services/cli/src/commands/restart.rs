//! `resurgo restart`: drains and restarts the gateways, one at a time.

use std::time::Duration;

use anyhow::{Context, ensure};
use resurgo_proto::{GatewayState, GatewayStatus, GetStatusResponse, RestartGatewayRequest};
use tokio::time::{sleep, timeout};

use super::status;
use crate::{
    client::{Client, Rpc},
    output::{Format, remark},
};

const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Restart only the gateway with this name
    gateway: Option<String>,
    /// Do not wait for running turns; they resume after the restart
    #[arg(long)]
    force: bool,
    /// Run `gateway.update_command` first
    #[arg(long)]
    update: bool,
    /// Return once the last gateway has begun to drain
    #[arg(long)]
    no_wait: bool,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let GetStatusResponse { problem, mut gateways, .. } = status::fetch(client).await?;
    ensure!(problem.is_empty(), "the coordinator is not ready: {problem}");
    gateways.retain(|gateway| {
        matches!(gateway.state(), GatewayState::Connected | GatewayState::Draining)
            && args.gateway.as_ref().is_none_or(|name| *name == gateway.name)
    });
    let named = args.gateway.map(|name| format!(" named {name:?}")).unwrap_or_default();
    ensure!(!gateways.is_empty(), "no gateway{named} is connected; see `resurgo status`");

    let config = &client.config;
    let patience = config.gateway.drain_timeout + config.recovery.restart_timeout;
    for (index, gateway) in gateways.iter().enumerate() {
        let name = &gateway.name;
        let request =
            RestartGatewayRequest { gateway: name.clone(), force: args.force, update: args.update };
        let begun = client.admin().await?.restart_gateway(request).await.rpc()?;
        if args.no_wait && index + 1 == gateways.len() {
            return format.print(&begun, |_| format!("Gateway {name} is restarting."));
        }
        remark!("Gateway {name} is draining…");
        let name = timeout(patience, returned(client, gateway)).await.with_context(|| {
            format!("gateway {name} is not back, so no other was restarted; see its log")
        })?;
        format.print(&begun, |_| format!("Gateway {name} is back."))?;
    }
    Ok(())
}

/// Waits for the next boot of `old`, and returns its name. The coordinator may be away in between.
async fn returned(client: &Client, old: &GatewayStatus) -> String {
    loop {
        let gateways = status::fetch(client).await.unwrap_or_default().gateways;
        if let Some(new) = successor(old, &gateways) {
            return new.name.clone();
        }
        sleep(POLL).await;
    }
}

fn successor<'a>(old: &GatewayStatus, now: &'a [GatewayStatus]) -> Option<&'a GatewayStatus> {
    let namesake = now.iter().find(|gateway| gateway.name == old.name)?;
    if namesake.started_ms != old.started_ms {
        return status::is_connected(namesake).then_some(namesake);
    }
    // The new config may give it another name, as another port does by default.
    let has_left = namesake.state() == GatewayState::Stopped;
    let came_since = |new: &&GatewayStatus| {
        has_left && status::is_connected(new) && new.started_ms >= namesake.last_seen_ms
    };
    now.iter().find(came_since)
}
