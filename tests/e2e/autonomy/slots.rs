//! When jobs run: under kills, after downtime, and across clock changes.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use resurgo_core::time::Time;
use resurgo_proto::{TaskInfo, TaskState};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    platforms::{Chat, Kind},
    wait::eventually,
};

use super::{
    NO_BREAKER, add_job, at_rest, count_containing, holding_model, reports, schedules, set_clock,
    tasks, with_channel,
};

fn time(text: &str) -> Time {
    text.parse::<Timestamp>().expect("a timestamp").into()
}

async fn start_at(now: &str, config: &str) -> Result<(FakeModel, Cluster)> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::new(model.config() + NO_BREAKER + config)?;
    restart_at(&cluster, time(now)).await?;
    Ok((model, cluster))
}

async fn restart_at(cluster: &Cluster, now: Time) -> Result<()> {
    set_clock(cluster, now);
    cluster.restart().await
}

fn count(history: &[TaskInfo], state: TaskState) -> usize {
    history.iter().filter(|task| task.state() == state).count()
}

/// The job's history, once at least `wanted` of it are in `state`.
async fn history_with(
    cluster: &Cluster,
    job: &str,
    wanted: usize,
    state: TaskState,
) -> Result<Vec<TaskInfo>> {
    eventually(&format!("{wanted} times {state:?}"), async || {
        let history = tasks(cluster, job).await?;
        ensure!(count(&history, state) >= wanted, "the history is {history:?}");
        Ok(history)
    })
    .await
}

#[tokio::test]
async fn each_slot_fires_once_while_two_gateways_and_the_coordinator_are_killed() -> Result<()> {
    let calls = AtomicUsize::new(0);
    let numbered =
        move |_: &_| Answer::text(format!("run {}", calls.fetch_add(1, Ordering::Relaxed)));
    let model = FakeModel::start(numbered).await?;
    let cluster = Cluster::start(model.config() + NO_BREAKER).await?;
    let (a, b) = (&cluster.gateway, &cluster.another_gateway("b"));
    b.start().await?;
    let added = cluster.cli_json(&["cron", "add", "--every", "1s", "tick"]).await?;
    let field = |name| added["schedule"][name].as_str().unwrap();
    let (job, first_slot) = (field("schedule_id"), field("next_ms").parse::<i64>()?);

    for (victim, failpoint) in [
        (a, Some("gateway.after_model")),
        (b, None),
        (&cluster.coordinator, Some("coordinator.before_commit.schedule")),
        (&cluster.coordinator, Some("coordinator.after_commit.schedule")),
        (a, None),
    ] {
        victim.kill().await?;
        if let Some(failpoint) = failpoint {
            victim.spawn_failing_at(failpoint)?;
            // Runs may all go to the other gateway, for as long as it lives.
            b.kill().await?;
            victim.exited().await?;
            b.spawn(&[])?;
        }
        victim.start().await?;
        tokio::try_join!(a.ready(), b.ready())?;
        let so_far = count(&tasks(&cluster, job).await?, TaskState::Succeeded);
        history_with(&cluster, job, so_far + 1, TaskState::Succeeded).await?;
    }

    // With no gateway, slots wait, so the history and the next slot stand still.
    tokio::try_join!(a.stop(), b.stop())?;
    let slots = (schedules(&cluster).await?[0].next_ms - first_slot) / 1000;
    assert_eq!(tasks(&cluster, job).await?.len() as i64, slots);

    cluster.cli(&["cron", "pause", job]).await?;
    a.start().await?;
    at_rest(&cluster).await?;
    let history = tasks(&cluster, job).await?;
    let runs = history.len() - count(&history, TaskState::Skipped);
    let reports = reports(&cluster, "main", runs).await?;
    let replies = BTreeSet::from_iter(reports.iter().filter(|text| text.starts_with("run ")));
    assert_eq!((reports.len(), replies.len()), (runs, count(&history, TaskState::Succeeded)));
    assert!(model.count("tick") <= runs && count(&history, TaskState::Failed) > 0);
    Ok(())
}

#[tokio::test]
async fn slots_missed_inside_the_grace_become_one_late_run() -> Result<()> {
    let (model, cluster) = start_at("2027-05-01T08:50Z", "").await?;
    let job = add_job(&cluster, &["--cron", "0-2 9 * * *", "--timezone", "UTC", "tick"]).await?;
    restart_at(&cluster, time("2027-05-01T09:03Z")).await?;

    let history = history_with(&cluster, &job, 1, TaskState::Succeeded).await?;
    assert_eq!((history.len(), count(&history, TaskState::Skipped)), (3, 2));
    assert_eq!(schedules(&cluster).await?[0].next_ms, time("2027-05-02T09:00Z").0);
    assert_eq!(model.count("tick"), 1);
    Ok(())
}

#[tokio::test]
async fn slots_missed_beyond_the_grace_are_skipped_and_a_one_shot_is_reported() -> Result<()> {
    let (model, cluster) = start_at("2027-05-01T00:00Z", "schedule_grace = '30m'").await?;
    let job = add_job(&cluster, &["--cron", "0 1-5 * * *", "--timezone", "UTC", "tick"]).await?;
    add_job(&cluster, &["--at", "in 2h", "water the plants"]).await?;
    add_job(&cluster, &["--at", "in 15h 45m", "feed the cat"]).await?;
    restart_at(&cluster, time("2027-05-01T16:00Z")).await?;

    let reports = reports(&cluster, "main", 2).await?;
    assert!(reports[0].contains("did not run: water the plants"), "{reports:?}");
    let history = tasks(&cluster, &job).await?;
    assert_eq!((history.len(), count(&history, TaskState::Skipped)), (5, 5));
    assert_eq!(["tick", "plants", "feed the cat"].map(|it| model.count(it)), [0, 0, 1]);
    assert_eq!(schedules(&cluster).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_interval_keeps_its_rhythm_and_a_bounded_history_after_a_year() -> Result<()> {
    let (model, cluster) = start_at("2027-05-01T00:00Z", "").await?;
    let job = add_job(&cluster, &["--every", "50m", "tick"]).await?;
    let first = Time(schedules(&cluster).await?[0].next_ms);
    let last = first + Duration::from_mins(50) * 10_000;
    restart_at(&cluster, last + Duration::from_mins(7)).await?;

    let history = history_with(&cluster, &job, 1, TaskState::Succeeded).await?;
    assert_eq!((count(&history, TaskState::Skipped), model.count("tick")), (101, 1));
    assert_eq!(Time(schedules(&cluster).await?[0].next_ms), last + Duration::from_mins(50));
    Ok(())
}

/// Visits each of `slots` shortly before it comes, and then an hour later.
async fn fires_only_at(cron: &str, made_at: &str, slots: [&str; 2]) -> Result<()> {
    let (model, cluster) = start_at(made_at, "[agent]\ntimezone = 'Europe/Berlin'").await?;
    let job = add_job(&cluster, &["--cron", cron, "tick"]).await?;
    for (earlier, slot) in slots.map(time).into_iter().enumerate() {
        assert_eq!(Time(schedules(&cluster).await?[0].next_ms), slot);
        restart_at(&cluster, slot - Duration::from_millis(500)).await?;
        let history = history_with(&cluster, &job, earlier + 1, TaskState::Succeeded).await?;
        assert!(Time(history[earlier].created_ms) >= slot);

        restart_at(&cluster, slot + Duration::from_mins(61)).await?;
        assert_eq!(tasks(&cluster, &job).await?.len(), earlier + 1);
    }
    assert_eq!(model.count("tick"), 2);
    Ok(())
}

#[tokio::test]
async fn nine_o_clock_in_berlin_holds_across_both_clock_changes() -> Result<()> {
    let autumn = ["2026-10-24T07:00Z", "2026-10-25T08:00Z"];
    fires_only_at("0 9 * * *", "2026-10-24T00:00Z", autumn).await?;
    let spring = ["2027-03-27T08:00Z", "2027-03-28T07:00Z"];
    fires_only_at("0 9 * * *", "2027-03-27T00:00Z", spring).await
}

#[tokio::test]
async fn half_past_two_in_berlin_fires_once_when_it_is_repeated_or_skipped() -> Result<()> {
    let autumn = ["2026-10-25T00:30Z", "2026-10-26T01:30Z"];
    fires_only_at("30 2 * * *", "2026-10-24T12:00Z", autumn).await?;
    let spring = ["2027-03-28T01:30Z", "2027-03-29T00:30Z"];
    fires_only_at("30 2 * * *", "2027-03-27T12:00Z", spring).await
}

#[tokio::test]
async fn interrupted_recurring_runs_are_not_resumed_and_three_pause_the_job() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::start(model.config() + NO_BREAKER).await?;
    let job = add_job(&cluster, &["--every", "1s", "tick"]).await?;
    for runs in 1..=3 {
        model.wait_for_count("tick", runs).await?;
        cluster.gateway.restart().await?;
    }

    let reports = reports(&cluster, "main", 4).await?;
    assert_eq!(count_containing(&reports, "did not finish"), 3);
    assert!(reports[3].contains(&format!("resurgo cron resume {job}")), "{reports:?}");
    assert!(schedules(&cluster).await?[0].paused);
    // Each run starts afresh, and sees nothing of the one before.
    let requests = model.ledger().requests;
    assert!(requests.len() == 3 && requests.iter().all(|request| request.messages.len() == 1));

    model.release();
    cluster.cli(&["cron", "resume", &job]).await?;
    history_with(&cluster, &job, 1, TaskState::Succeeded).await.map(drop)
}

#[tokio::test]
async fn an_interrupted_one_shot_resumes_and_reaches_its_chat_once() -> Result<()> {
    let model = holding_model().await?;
    // Matrix drops a repeated send, so the kill may come before or after the receipt is stored.
    let (platform, cluster) = with_channel(Kind::Matrix, &model.config()).await?;
    let (stage, chat) = (platform.stage(), Chat::Direct(1));
    cluster.boot().await?;
    let session = format!("matrix:{}", platform.chat_id(chat));
    let job = add_job(&cluster, &["--at", "in 1s", "--session", &session, "tea"]).await?;
    model.wait_for_count("tea", 1).await?;
    cluster.restart().await?;
    assert!(model.wait_for_count("tea", 2).await?.requests[1].has_restart_note());

    model.release();
    stage.until("the report", |it| !it.visible.is_empty()).await;
    cluster.restart().await?;
    at_rest(&cluster).await?;
    assert_eq!((stage.ledger().texts(chat).len(), model.count("tea")), (1, 2));
    assert_eq!((tasks(&cluster, &job).await?.len(), schedules(&cluster).await?.len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_run_that_outlasts_its_slots_is_timed_out_and_never_overlapped() -> Result<()> {
    let model = FakeModel::start(|request| match request.attempt {
        1 => Answer::text("…").then_keep_alives(),
        _ => Answer::error(400, "no"),
    })
    .await?;
    let cluster = Cluster::start(model.config() + "progress_timeout = '2200ms'").await?;
    let job = add_job(&cluster, &["--every", "1s", "tick"]).await?;

    let history = history_with(&cluster, &job, 2, TaskState::Failed).await?;
    assert!(history.iter().any(|skip| skip.detail.contains("still going")), "{history:?}");
    let runs = Vec::from_iter(history.iter().filter(|task| task.state() != TaskState::Skipped));
    assert!(runs.windows(2).all(|pair| (1..=pair[1].created_ms).contains(&pair[0].ended_ms)));
    Ok(())
}
