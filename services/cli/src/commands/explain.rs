//! `resurgo explain`: what happened to a session, and what to do about it.

use resurgo_proto::{GetSessionRequest, GetSessionResponse, RecoveryEvent, TurnInfo};

use crate::{
    client::Client,
    output::{Format, Row, table, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    session: String,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let mut admin = client.admin().await?;
    let request = GetSessionRequest { session: args.session };
    format.print(&client.promptly(admin.get_session(request)).await?, describe)
}

fn describe(report: &GetSessionResponse) -> String {
    let info = report.session.clone().unwrap_or_default();
    let mut parts = vec![
        format!("Session {} is {}.", info.session, words::name(info.state())),
        table(&report.turns, "It has no turns."),
        table(&report.events, "It has no recovery decisions."),
        table(&report.deliveries, ""),
        report.advice.clone(),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

impl Row for TurnInfo {
    const HEADER: &[&str] = &["TURN", "STATUS", "SOURCE", "ATTEMPTS", "ADMITTED", "SETTLED"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.turn_id.clone(),
            words::name(self.status()),
            words::name(self.source()),
            self.attempts.to_string(),
            words::local_time(self.admitted_ms),
            words::local_time(self.settled_ms),
        ]
    }
}

impl Row for RecoveryEvent {
    const HEADER: &[&str] =
        &["RECOVERY", "TURN", "DECISION", "STATUS", "ATTEMPT", "GATEWAY", "WHY"];

    fn cells(&self) -> Vec<String> {
        vec![
            words::local_time(self.time_ms),
            self.turn_id.clone(),
            self.action.replace('_', " "),
            self.status.clone(),
            self.attempt.to_string(),
            self.gateway.clone(),
            self.reason.clone(),
        ]
    }
}
