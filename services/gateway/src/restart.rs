//! Carries out a restart order up to the drain: check, update, patch, each phase on record first.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use resurgo_core::limits::excerpt;
use resurgo_proto::{RestartOrder, RestartReport, RestartStep, command::Body};
use resurgo_service::{
    auth::Tokens,
    client::endpoint,
    config::Config,
    failpoint,
    serve::{ServeError, bind},
    tls,
};
use tokio::{process::Command, time::timeout};

use crate::{Error, agent::Agent};

const UPDATE_TIMEOUT: Duration = Duration::from_mins(4);

/// Whether a restart with these changes could boot. The error is written for whoever asked.
pub(crate) fn check(config: &Config, patch: &str, update: bool) -> Result<(), String> {
    if update && config.gateway.update_command.is_empty() {
        return Err("no update is set up; the operator can set `gateway.update_command`".to_owned());
    }
    if !patch.is_empty() {
        config.check_patch(patch).map_err(|error| error.to_string())?;
    }
    let next = config.reload().map_err(|error| error.to_string())?;
    check_boot(config, next).map_err(|error| error.to_string())
}

/// Does all that can fail in a boot on `next`, short of serving.
fn check_boot(running: &Config, next: Config) -> Result<(), Error> {
    let own_ports = [running.gateway.listen.port(), running.gateway.http_listen.port()];
    let try_bind = |mut address: SocketAddr, key| {
        // This process gives up its own ports before the next boot needs them.
        if own_ports.contains(&address.port()) {
            address.set_port(0);
        }
        bind(address, key)
    };
    let _grpc = try_bind(next.gateway.listen, "gateway.listen")?;
    let _http = try_bind(next.gateway.http_listen, "gateway.http_listen")?;
    tls::check(&next.tls).map_err(ServeError::from)?;
    for url in &next.gateway.coordinator_url {
        endpoint(url, &next.tls)?;
    }
    Tokens::load(&next.home)?;
    Agent::new(next).map(drop)
}

/// Says whether the gateway should now restart.
pub(crate) async fn apply(agent: &Agent, order: &RestartOrder) -> bool {
    let report = |step: RestartStep, detail| {
        let report = RestartReport { sentinel: order.sentinel, step: step.into(), detail };
        agent.link.call(Body::RestartReport(report))
    };
    failpoint!("gateway.restart_requested");
    if report(RestartStep::Applying, String::new()).await.is_err() {
        return false;
    }
    failpoint!("gateway.restart_applying");
    let changed = change(&agent.config, order).await;
    failpoint!("gateway.restart_changed");
    let (step, detail) = match changed {
        Ok(detail) => (RestartStep::Applied, detail),
        Err(reason) => {
            tracing::warn!(reason, "refusing to restart");
            (RestartStep::Failed, agent.redactor.redact(reason))
        }
    };
    drop(report(step, detail).await);
    failpoint!("gateway.restart_applied");
    step == RestartStep::Applied
}

async fn change(
    config: &Config,
    RestartOrder { config_patch, update, .. }: &RestartOrder,
) -> Result<String, String> {
    check(config, config_patch, *update)?;
    let mut done = Vec::new();
    if *update {
        run_update(&config.gateway.update_command).await?;
        done.push("The update succeeded.".to_owned());
    }
    if !config_patch.is_empty() {
        config.apply_patch(config_patch).map_err(|error| error.to_string())?;
        done.push(format!("The config now has {}.", excerpt(config_patch)));
    }
    Ok(done.join(" "))
}

/// Its output goes to the gateway's own, where the operator who wrote it looks.
async fn run_update(command: &[String]) -> Result<(), String> {
    let [program, arguments @ ..] = command else { return Ok(()) };
    let status =
        Command::new(program).args(arguments).stdin(Stdio::null()).kill_on_drop(true).status();
    match timeout(UPDATE_TIMEOUT, status).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => {
            Err(format!("the update command ended with {status}; see the gateway's log"))
        }
        Ok(Err(error)) => Err(format!("the update command cannot be started: {error}")),
        Err(_) => Err(format!("the update command was ended after {UPDATE_TIMEOUT:?}")),
    }
}
