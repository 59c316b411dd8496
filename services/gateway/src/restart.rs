//! Carries out a restart order up to the drain: check, update, patch, each phase on record first.

use std::{
    net::SocketAddr,
    process::{Command, Stdio},
    time::Duration,
};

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
use tokio::time::timeout;

use crate::{Error, agent::Agent, tools::process::Group};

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
    next.check_secrets().map_err(|error| {
        format!("{error}; a restart keeps the old environment, so stop and start Resurgo to add a variable")
    })?;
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
        run_update(&config.gateway.update_command, UPDATE_TIMEOUT).await?;
        done.push("The update succeeded.".to_owned());
    }
    if !config_patch.is_empty() {
        config.apply_patch(config_patch).map_err(|error| error.to_string())?;
        done.push(format!("The config now has {}.", excerpt(config_patch)));
    }
    Ok(done.join(" "))
}

/// Its output goes to the gateway's own, where the operator who wrote it looks.
async fn run_update(command: &[String], limit: Duration) -> Result<(), String> {
    let [program, arguments @ ..] = command else { return Ok(()) };
    let unstarted = |error| format!("the update command cannot be started: {error}");
    let mut command = Command::new(program);
    let group = Group::around(command.args(arguments).stdin(Stdio::null())).map_err(unstarted)?;
    let running = tokio::process::Command::from(command).kill_on_drop(true).status();
    let ended = timeout(limit, running).await;
    let status = ended.map_err(|_| format!("the update command was ended after {limit:?}"))?;
    // An update may start a service on purpose.
    group.release().await;
    match status.map_err(unstarted)? {
        status if status.success() => Ok(()),
        status => Err(format!("the update command ended with {status}; see the gateway's log")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use resurgo_test_support::wait::until;

    use super::*;

    fn shell(script: &str, folder: &tempfile::TempDir) -> [String; 3] {
        ["sh", "-c", &format!("cd {:?}; {script}", folder.path())].map(String::from)
    }

    #[tokio::test]
    async fn an_update_that_takes_too_long_is_ended_with_its_descendants() {
        let folder = tempfile::tempdir().unwrap();
        let update = shell("sleep 120 & echo $! > pid; wait", &folder);
        let error = run_update(&update, Duration::from_secs(2)).await.unwrap_err();
        assert!(error.contains("ended after 2s"), "{error}");
        let pid = fs::read_to_string(folder.path().join("pid")).unwrap();
        let gone = || fs::read_link(format!("/proc/{}/exe", pid.trim())).is_err();
        until("the descendant to end", gone).await.unwrap();
    }

    #[tokio::test]
    async fn what_a_finished_update_has_started_lives_on() {
        let folder = tempfile::tempdir().unwrap();
        let update = shell("(sleep 1; touch alive) &", &folder);
        run_update(&update, UPDATE_TIMEOUT).await.unwrap();
        until("a sign of life", || folder.path().join("alive").exists()).await.unwrap();
    }
}
