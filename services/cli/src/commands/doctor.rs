//! `resurgo doctor`: checks an installation, and names the remedy for whatever is wrong.

use std::{pin::pin, process::ExitCode, time::Duration};

use resurgo_core::openclaw::SENTINEL_FILE;
use resurgo_gateway::Finding;
use resurgo_proto::{CheckStorageRequest, GetStatusResponse};
use serde_json::json;
use tokio::time::timeout;

use super::{Files, status};
use crate::{
    client::{Client, Embedded, Reach, Rpc},
    output::{Format, print_json, remark, say, text::hang, words},
};

const RESTORE: &str = "see the coordinator's log; if the file is damaged, restore a backup";
/// A check of the database that takes longer says why.
const QUIET_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Repair state that conflicts with a tombstone, and import a restart-sentinel.json
    #[arg(long)]
    fix: bool,
}

pub(super) async fn run(
    args: Args,
    files: &Files,
    reach: Reach,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let mut report = Report { format, findings: Vec::new() };
    match files.load() {
        Ok(config) => examine(&Client { config, reach }, args.fix, &mut report).await?,
        Err(error) => report.add(vec![bad(
            "config",
            error,
            "correct it; no other check can run until then",
        )])?,
    }
    report.finish()
}

/// A person sees findings as they come, and a program gets them at the end.
struct Report {
    format: Format,
    findings: Vec<Finding>,
}

impl Report {
    fn add(&mut self, findings: Vec<Finding>) -> anyhow::Result<()> {
        let shown = self.findings.len();
        self.findings.extend(findings);
        if self.format.json {
            return Ok(());
        }
        let width = self.findings.iter().map(|it| it.subject.len()).max().unwrap_or_default();
        let margin = " ".repeat(width + 8);
        for Finding { subject, ok, detail, remedy } in &self.findings[shown..] {
            let verdict = if *ok { "ok  " } else { "FAIL" };
            say!("{verdict}  {subject:<width$}  {}", hang(detail, &margin))?;
            if !ok {
                say!("{margin}Remedy: {remedy}")?;
            }
        }
        Ok(())
    }

    fn finish(self) -> anyhow::Result<ExitCode> {
        let problems = self.findings.iter().filter(|finding| !finding.ok).count();
        if self.format.json {
            let findings = self.findings.iter().map(|Finding { subject, ok, detail, remedy }| {
                json!({ "subject": subject, "ok": ok, "detail": detail, "remedy": remedy })
            });
            print_json(&json!({ "ok": problems == 0, "findings": findings.collect::<Vec<_>>() }))?;
        } else if problems == 0 {
            say!("\nAll is well.")?;
        } else {
            say!("\nFound {}.", words::count(problems as u64, "problem"))?;
        }
        Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn examine(client: &Client, fix: bool, report: &mut Report) -> anyhow::Result<()> {
    let config = &client.config;
    let mut findings = vec![match config.check_secrets() {
        Err(error) => bad("config", error, "give the gateway that secret"),
        Ok(()) if config.file().exists() => good("config", config.file().display()),
        Ok(()) => good("config", "no file, so the defaults hold"),
    }];
    // Before the other checks, whose work would count against the services' time to answer.
    let (status, gateway) = tokio::join!(status::fetch(client), client.probe_gateway());
    match &status {
        Ok(status) => findings.extend(judge(status)),
        Err(down) => {
            findings.push(bad("coordinator", down, "start it, then run `resurgo doctor` again"));
            findings.extend(gateway.err().map(|down| bad("gateway", down, "run `resurgo up`")));
        }
    }
    findings.extend(resurgo_gateway::diagnose(config).await);
    report.add(findings)?;

    // Last, because it reads the whole database.
    if status.is_ok() {
        report.add(stored_state(client, fix).await)
    } else if fix && Embedded::is_possible(client) {
        report.add(repair_offline(client).await)
    } else {
        Ok(())
    }
}

async fn repair_offline(client: &Client) -> Vec<Finding> {
    match Embedded::start(client).await {
        Ok(embedded) => {
            let findings = stored_state(&embedded.client, true).await;
            embedded.stop().await;
            findings
        }
        Err(error) => vec![bad("database", error, RESTORE)],
    }
}

fn judge(status: &GetStatusResponse) -> Vec<Finding> {
    if !status.problem.is_empty() {
        // Such a status holds nothing else to judge.
        return vec![bad(
            "coordinator",
            &status.problem,
            "mend that, then run `resurgo doctor` again",
        )];
    }
    let version = format!("version {}, on {}", status.version, status.database);
    let mut findings = vec![good("coordinator", version)];
    findings.push(match status.gateways.iter().filter(|it| status::is_connected(it)).count() {
        0 => bad("gateway", "none is taking work", "run `resurgo up` or `resurgo gateway`"),
        connected => good("gateway", format!("{connected} connected")),
    });
    for gateway in status.gateways.iter().filter(|gateway| gateway.breaker_tripped) {
        let boots = words::count(gateway.unclean_boots, "unclean boot");
        let remedy = "find the crash in its log, then wait or run `resurgo breaker clear`";
        findings.push(bad("breaker", format!("tripped on {} by {boots}", gateway.name), remedy));
    }
    for channel in status.channels.iter().filter(|channel| !channel.problem.is_empty()) {
        let detail = format!("{}: {}", channel.account, channel.problem);
        findings.push(bad("channel", detail, "check its settings; it reconnects by itself"));
    }
    let counts = status.counts.unwrap_or_default();
    let leftovers = [
        (
            "tombstones",
            counts.tombstoned_sessions,
            "tombstoned session",
            "see `resurgo sessions --state tombstoned`, then `resurgo sessions reset --tombstoned`",
        ),
        (
            "deliveries",
            counts.dead_letters,
            "dead letter",
            "see `resurgo deliveries --dead`, then retry or drop each",
        ),
    ];
    findings.extend(leftovers.map(|(subject, count, noun, remedy)| match count {
        0 => good(subject, format!("no {noun}s")),
        _ => bad(subject, words::count(count, noun), remedy),
    }));
    findings
}

async fn stored_state(client: &Client, fix: bool) -> Vec<Finding> {
    let mut check = pin!(async {
        client.admin().await?.check_storage(CheckStorageRequest { fix }).await.rpc()
    });
    let checked = match timeout(QUIET_WAIT, &mut check).await {
        Ok(checked) => checked,
        Err(_) => {
            remark!("Reading the whole database, which takes some seconds for each gigabyte.");
            check.await
        }
    };
    let mut findings = Vec::new();
    match checked {
        Err(error) => findings.push(bad("database", error, RESTORE)),
        Ok(report) if !report.damage.is_empty() => {
            findings.push(bad("database", report.damage.join("\n"), "stop, and restore a backup"));
        }
        Ok(report) => {
            let unchecked = "it answers; pg_amcheck can check its pages";
            findings.push(good(
                "database",
                if report.integrity_checked { "intact" } else { unchecked },
            ));
            let sessions = report.conflicts.join(", ");
            findings.push(match (sessions.is_empty(), fix) {
                (true, _) => good("conflicts", "no state conflicts with a tombstone"),
                (_, true) => {
                    good("conflicts", format!("repaired, and still tombstoned: {sessions}"))
                }
                (_, false) => {
                    let detail = format!("tombstoned, but with an unsettled turn: {sessions}");
                    bad("conflicts", detail, "run `resurgo doctor --fix`")
                }
            });
        }
    }
    findings.extend(sentinel(client, fix).await);
    findings
}

async fn sentinel(client: &Client, fix: bool) -> Option<Finding> {
    if !fix {
        let is_left = client.config.home.dir().join(SENTINEL_FILE).exists();
        let detail = format!("{SENTINEL_FILE} has not been imported");
        return is_left.then(|| bad("sentinel", detail, "run `resurgo doctor --fix`"));
    }
    Some(match resurgo_gateway::import_sentinel(&client.config).await.transpose()? {
        Ok(true) => good("sentinel", format!("imported and removed {SENTINEL_FILE}")),
        Ok(false) => good("sentinel", format!("removed {SENTINEL_FILE}, imported earlier")),
        Err(error) => bad("sentinel", error, "correct or remove the file"),
    })
}

fn good(subject: &str, detail: impl ToString) -> Finding {
    Finding { ok: true, ..bad(subject, detail, "") }
}

fn bad(subject: &str, detail: impl ToString, remedy: &str) -> Finding {
    Finding {
        subject: subject.into(),
        ok: false,
        detail: detail.to_string(),
        remedy: remedy.into(),
    }
}
