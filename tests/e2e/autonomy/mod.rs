//! Work that starts itself: subagents, schedules and restarts, and the valves that keep it safe.

mod breaker;
mod doctor;
mod import;
mod local;
mod reconfiguring;
mod restarts;
mod schedules;
mod slots;
mod subagents;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use resurgo_core::time::Time;
use resurgo_proto::{
    Counts, GetStatusRequest, GetStatusResponse, InputKind, ListApprovalsRequest,
    ListSchedulesRequest, ListTasksRequest, NoticeKind, ScheduleInfo, TaskInfo, entry::Body,
};
use resurgo_service::clock;
use resurgo_test_support::{
    cluster::{Cluster, notices},
    model::{Answer, FakeModel, ModelRequest},
    platforms::{FakePlatform, Kind},
    wait::eventually,
};
use sqlx::{Connection, SqliteConnection};

/// For tests that kill a gateway more often than its breaker would bear.
const NO_BREAKER: &str = "[recovery]\nbreaker_boots = 100\n";

/// Calls the tool that a message such as `call list_dir {"path": "."}` names, and answers with the
/// result. It echoes any other message.
fn obey(request: &ModelRequest) -> Answer {
    let order = request.user_text().split_once("call ").and_then(|(_, it)| it.split_once(' '));
    match (order, request.results().last()) {
        (Some(_), Some(result)) => Answer::text(*result),
        (Some((tool, arguments)), None) => Answer::call(tool, arguments),
        (None, _) => Answer::echo(request),
    }
}

async fn holding_model() -> Result<FakeModel> {
    FakeModel::start(|request| Answer::echo(request).held()).await
}

/// A cluster with one channel, not yet started.
async fn with_channel(kind: Kind, config: &str) -> Result<(Box<dyn FakePlatform>, Cluster)> {
    let platform = kind.start().await;
    let cluster = Cluster::new(platform.config() + config)?;
    for (name, value) in platform.env() {
        cluster.set_env(name, value);
    }
    Ok((platform, cluster))
}

/// Sets the clock of the processes that start from now on.
fn set_clock(cluster: &Cluster, time: Time) {
    cluster.set_env("RESURGO_CLOCK_OFFSET_MS", time.0 - clock::now().0);
}

/// Kills both services, and starts them as if that much time had passed.
async fn be_down_for(cluster: &Cluster, span: Duration) -> Result<()> {
    set_clock(cluster, clock::now() + span);
    cluster.restart().await
}

/// Changes the database behind the back of a coordinator, which must be down.
async fn tamper(cluster: &Cluster, sql: &'static str) -> Result<()> {
    let url = format!("sqlite:{}", cluster.home().join("resurgo.db").display());
    let mut database = SqliteConnection::connect(&url).await?;
    ensure!(sqlx::query(sql).execute(&mut database).await?.rows_affected() > 0, "no row: {sql}");
    Ok(database.close().await?)
}

async fn status(cluster: &Cluster) -> Result<GetStatusResponse> {
    eventually("a full status", async || {
        let status = cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
        ensure!(status.problem.is_empty(), status.problem);
        Ok(status)
    })
    .await
}

/// Waits until no turn, task or send is left, so that what has not happened by then never will.
async fn at_rest(cluster: &Cluster) -> Result<()> {
    eventually("all work to end", async || {
        let counts = status(cluster).await?.counts.context("no counts")?;
        let Counts { schedules, tombstoned_sessions, dead_letters, .. } = counts;
        let rest = Counts { schedules, tombstoned_sessions, dead_letters, ..Counts::default() };
        ensure!(counts == rest, "{counts:?}");
        Ok(())
    })
    .await
}

/// The runs and skips of a schedule, or every task if it is empty. Oldest first.
async fn tasks(cluster: &Cluster, schedule: &str) -> Result<Vec<TaskInfo>> {
    let request =
        ListTasksRequest { schedule_id: schedule.into(), page_size: 1000, ..Default::default() };
    Ok(cluster.admin().list_tasks(request).await?.into_inner().tasks.into_iter().rev().collect())
}

async fn schedules(cluster: &Cluster) -> Result<Vec<ScheduleInfo>> {
    let listed = cluster.admin().list_schedules(ListSchedulesRequest::default()).await?;
    Ok(listed.into_inner().schedules)
}

/// Runs `resurgo cron add`, and returns the schedule's id.
async fn add_job(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    let added = cluster.cli_json(&[&["cron", "add"], arguments].concat()).await?;
    Ok(added["schedule"]["schedule_id"].as_str().context("no id")?.to_owned())
}

/// The id of the one open approval, once there is one.
async fn approval(cluster: &Cluster) -> Result<String> {
    eventually("an approval", async || {
        let open = cluster.admin().list_approvals(ListApprovalsRequest::default()).await?;
        let request = open.into_inner().approvals.pop().and_then(|approval| approval.request);
        Ok(request.context("none is open")?.approval_id)
    })
    .await
}

/// What schedules and restarts have reported to a session, once there are `count` reports.
async fn reports(cluster: &Cluster, session: &str, count: usize) -> Result<Vec<String>> {
    eventually(&format!("{count} reports in {session}"), async || {
        let entries = cluster.client().entries(session).await?;
        let reports = notices(&entries, NoticeKind::Report);
        ensure!(reports.len() >= count, "there are {reports:?}");
        Ok(reports.into_iter().map(str::to_owned).collect())
    })
    .await
}

/// The texts with which the system has started turns in a session.
async fn system_inputs(cluster: &Cluster, session: &str) -> Result<Vec<String>> {
    let entries = cluster.client().entries(session).await?.into_iter();
    let texts = entries.filter_map(|entry| match entry.body {
        Some(Body::Input(input)) if input.kind() == InputKind::System => Some(input.text),
        _ => None,
    });
    Ok(texts.collect())
}

fn count_containing(texts: &[impl AsRef<str>], part: &str) -> usize {
    texts.iter().filter(|text| text.as_ref().contains(part)).count()
}
