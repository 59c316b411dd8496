//! `resurgo status`: the services, the channels and the work in hand, at a glance.

use std::process::ExitCode;

use resurgo_proto::{
    ChannelStatus, Counts, GatewayState, GatewayStatus, GetStatusRequest, GetStatusResponse,
};

use crate::{
    client::Client,
    output::{Format, Row, table, words},
};

/// Fails unless a message could be answered now.
pub(crate) async fn run(client: &Client, format: Format) -> anyhow::Result<ExitCode> {
    let (status, gateway) = tokio::join!(fetch(client), client.probe_gateway());
    let status = status.unwrap_or_else(|error| GetStatusResponse {
        problem: format!("{error:#}"),
        ..Default::default()
    });
    format.print(&status, |status| match status.problem.as_str() {
        "" => describe(status),
        // The coordinator can say nothing of the gateways, so the nearest speaks for itself.
        problem => {
            let gateway = match gateway {
                Ok(true) => format!("ready at {}", client.gateway_url()),
                Ok(false) => format!("running at {}, but not ready", client.gateway_url()),
                Err(error) => format!("{error:#}"),
            };
            format!("Coordinator: not ready: {problem}\nGateway:     {gateway}")
        }
    })?;
    let serves = status.gateways.iter().any(is_connected);
    Ok(if serves { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) async fn fetch(client: &Client) -> anyhow::Result<GetStatusResponse> {
    client.promptly(client.admin().await?.get_status(GetStatusRequest {})).await
}

pub(super) fn is_connected(gateway: &GatewayStatus) -> bool {
    gateway.state() == GatewayState::Connected
}

fn describe(status: &GetStatusResponse) -> String {
    let gateways = match status.gateways.iter().filter(|gateway| is_connected(gateway)).count() {
        0 => "none is taking work; start one with `resurgo up` or `resurgo gateway`".to_owned(),
        connected => format!("{connected} connected"),
    };
    let mut parts = vec![
        format!(
            "Coordinator: ready (version {}, on {})\nGateways:    {gateways}\n{}",
            status.version,
            status.database,
            describe_counts(&status.counts.unwrap_or_default()),
        ),
        table(&status.gateways, ""),
        table(&status.channels, ""),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn describe_counts(counts: &Counts) -> String {
    let oldest = match counts.oldest_queued_ms {
        0 => String::new(),
        since => format!(" (the oldest came {})", words::relative_time(since)),
    };
    let mut text = format!(
        "Turns:       {} running, {} waiting, {} interrupted, {} queued{oldest}\n\
         Background:  {}, {}, {} to send",
        counts.running_turns,
        counts.waiting_turns,
        counts.interrupted_turns,
        counts.queued_turns,
        words::count(counts.live_tasks, "live task"),
        words::count(counts.schedules, "schedule"),
        words::count(counts.pending_deliveries, "message"),
    );
    let attention = [
        (counts.pending_approvals, "pending approval", "approvals"),
        (counts.tombstoned_sessions, "tombstoned session", "sessions --state tombstoned"),
        (counts.dead_letters, "dead letter", "deliveries --dead"),
    ];
    for (count, noun, command) in attention.into_iter().filter(|(count, ..)| *count > 0) {
        text += &format!("\nAttention:   {}; see `resurgo {command}`", words::count(count, noun));
    }
    text
}

impl Row for GatewayStatus {
    const HEADER: &[&str] = &["GATEWAY", "STATE", "VERSION", "TURNS", "STARTED", "SEEN", "BREAKER"];

    fn cells(&self) -> Vec<String> {
        let breaker = if self.breaker_tripped { "TRIPPED" } else { "clear" };
        vec![
            self.name.clone(),
            words::name(self.state()),
            self.version.clone(),
            self.running_turns.to_string(),
            words::relative_time(self.started_ms),
            words::relative_time(self.last_seen_ms),
            format!("{breaker} ({})", words::count(self.unclean_boots, "unclean boot")),
        ]
    }
}

impl Row for ChannelStatus {
    const HEADER: &[&str] = &["CHANNEL", "GATEWAY", "TO SEND", "PROBLEM"];

    fn cells(&self) -> Vec<String> {
        let pending = self.pending_deliveries.to_string();
        vec![self.account.clone(), self.gateway.clone(), pending, self.problem.clone()]
    }
}
