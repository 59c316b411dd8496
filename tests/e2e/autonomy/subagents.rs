//! A subagent resumes with its task, and its parent hears how it ended exactly once.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use resurgo_proto::{SessionState, TaskState};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel, ModelRequest},
    platforms::{Call, Chat, Fault, Kind, Said},
    postgres::Postgres,
    wait::{eventually, until},
};
use serde_json::json;

use super::{
    NO_BREAKER, add_job, at_rest, be_down_for, count_containing, reports, schedules, system_inputs,
    tasks, with_channel,
};

const CHILD: &str = "You are a subagent";
const RESULT: &str = "[System] Subagent";

/// Spawns a child for each word after `delegate`. A child finds its word, slowly if that says so.
fn delegate(request: &ModelRequest) -> Answer {
    let text = request.user_text();
    let last_word = text.split_whitespace().last().unwrap_or_default();
    match text.split_once("delegate ") {
        _ if request.asks(RESULT) => Answer::text(format!("heard {last_word}")),
        None if last_word.starts_with("slow") => Answer::text(format!("found {last_word}")).held(),
        None => Answer::text(format!("found {last_word}")),
        Some(_) if !request.results().is_empty() => Answer::text(request.results().join("\n")),
        Some((_, words)) => words.split(' ').fold(Answer::default(), |answer, word| {
            answer.then_call("spawn_subagent", json!({ "task": word.replace('+', " ") }))
        }),
    }
}

/// The session `parent`, whose children for `words` hang in the model.
async fn with_slow_children(words: &str, config: &str) -> Result<(FakeModel, Cluster)> {
    let model = FakeModel::start(delegate).await?;
    let cluster = Cluster::start(model.config() + config).await?;
    cluster.client().ask("parent", &format!("delegate {words}"), "key").await?;
    model.wait_for_count(CHILD, words.split(' ').count()).await?;
    Ok((model, cluster))
}

async fn states(cluster: &Cluster) -> Result<Vec<TaskState>> {
    Ok(tasks(cluster, "").await?.iter().map(|task| task.state()).collect())
}

async fn each_result_arrives_once(failpoints: impl Iterator<Item = String>) -> Result<()> {
    let model = FakeModel::start(delegate).await?;
    let cluster = Cluster::start(model.config() + NO_BREAKER).await?;
    for (round, failpoint) in failpoints.enumerate() {
        let victim =
            if failpoint.starts_with("gateway") { &cluster.gateway } else { &cluster.coordinator };
        victim.kill().await?;
        victim.spawn_failing_at(&failpoint)?;
        let (client, text) = (cluster.client(), "delegate apples pears plums");
        let revive = async {
            victim.exited().await?;
            victim.start().await
        };
        tokio::try_join!(client.ask(&failpoint, text, "key"), revive)?;
        at_rest(&cluster).await?;

        let heard = system_inputs(&cluster, &failpoint).await?;
        let counts = ["found apples", "found pears", "found plums", ""];
        assert_eq!(counts.map(|it| count_containing(&heard, it)), [1, 1, 1, 3], "{failpoint}");
        assert_eq!(states(&cluster).await?, [TaskState::Succeeded; 3].repeat(round + 1));
    }
    Ok(())
}

#[tokio::test]
async fn a_parent_hears_three_children_once_whichever_step_kills_the_gateway() -> Result<()> {
    // The parent takes two model calls, and each child one for its task and one for its result.
    each_result_arrives_once((1..=8).map(|call| format!("gateway.after_model:{call}"))).await
}

#[tokio::test]
async fn a_parent_hears_three_children_once_whichever_commit_kills_the_coordinator() -> Result<()> {
    // Three commits start the children, and at least one more ends them.
    let around =
        |commit| ["before", "after"].map(|it| format!("coordinator.{it}_commit.task:{commit}"));
    each_result_arrives_once([1, 3, 4].into_iter().flat_map(around)).await
}

#[tokio::test]
async fn interrupted_children_resume_with_their_tasks_and_are_logged() -> Result<()> {
    let (model, cluster) = with_slow_children("slow-a slow-b slow-c", "").await?;
    be_down_for(&cluster, Duration::from_mins(115)).await?;
    model.wait_for_count(CHILD, 6).await?;
    model.release();
    at_rest(&cluster).await?;

    let (ledger, heard) = (model.ledger(), system_inputs(&cluster, "parent").await?);
    for task in ["slow-a", "slow-b", "slow-c"] {
        let [first, resumed] = ledger.about(&format!("task:\n{task}"))[..] else {
            panic!("not two calls for {task}")
        };
        assert!(resumed.extends(first) && resumed.has_restart_note());
        assert_eq!(count_containing(&heard, &format!("found {task}")), 1);
    }
    let labels = [("active_work_kind", "subagent"), ("status", "completed")];
    assert_eq!(cluster.coordinator.metric("openclaw_session_recovery_total", &labels).await?, 3.0);
    let log = cluster.coordinator.log();
    assert!(log.contains("subagent-interrupted-resume"));
    assert!(!log.contains("main-session-restart-recovery"));
    Ok(())
}

#[tokio::test]
async fn a_child_interrupted_over_two_hours_ago_is_finalised_and_its_parent_told() -> Result<()> {
    let (model, cluster) = with_slow_children("slow", "").await?;
    be_down_for(&cluster, Duration::from_mins(121)).await?;
    at_rest(&cluster).await?;

    assert_eq!((model.count(CHILD), model.count("too long ago")), (1, 1));
    assert_eq!(states(&cluster).await?, [TaskState::Failed]);
    cluster.coordinator.wait_for_log("subagent-interrupted-resume").await
}

#[tokio::test]
async fn a_child_that_spends_its_attempts_is_tombstoned_and_its_parent_goes_on() -> Result<()> {
    let (model, cluster) = with_slow_children("slow", NO_BREAKER).await?;
    for calls in 1..=4 {
        model.wait_for_count(CHILD, calls).await?;
        cluster.gateway.restart().await?;
    }
    at_rest(&cluster).await?;

    assert_eq!((model.count(CHILD), model.count("wedged")), (4, 1));
    let child = format!("subagent:{}", tasks(&cluster, "").await?[0].task_id);
    cluster.client().wait_for_state(&child, SessionState::Tombstoned).await?;
    assert_eq!(cluster.client().ask("parent", "keys", "").await?.reply, "found keys");
    Ok(())
}

#[tokio::test]
async fn a_result_waits_behind_a_busy_parent() -> Result<()> {
    let model = FakeModel::start(|request| match request.results().len() {
        0 => delegate(request),
        _ => delegate(request).held(),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().send("parent", "delegate apples", "key").await?;
    eventually("the child to end", async || {
        ensure!(states(&cluster).await? == [TaskState::Succeeded]);
        Ok(())
    })
    .await?;
    cluster.restart().await?;
    assert_eq!(model.count(RESULT), 0);

    model.release();
    at_rest(&cluster).await?;
    assert_eq!((model.count(CHILD), model.count(RESULT)), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_result_reaches_a_chat_that_was_down_once() -> Result<()> {
    let model = FakeModel::start(delegate).await?;
    let (platform, cluster) = with_channel(Kind::Telegram, &model.config()).await?;
    let (stage, chat) = (platform.stage(), Chat::Direct(1));
    cluster.boot().await?;
    stage.say(Said::new(chat, "delegate slow"));
    stage.until("the parent's reply", |it| it.visible.len() == 1).await;

    stage.fail(Call::Send, Fault::Unavailable, usize::MAX);
    model.release();
    stage.until("two refused sends", |it| it.send_requests >= 3).await;
    stage.heal();
    at_rest(&cluster).await?;
    assert_eq!(stage.ledger().texts(chat)[1..], ["heard slow"]);
    Ok(())
}

#[tokio::test]
async fn a_sixth_child_and_an_empty_task_are_refused_and_stop_ends_the_rest() -> Result<()> {
    let (model, cluster) = with_slow_children("slow slow slow slow slow", "").await?;
    let refusals = cluster.client().ask("parent", "delegate sixth +", "").await?.reply;
    assert!(refusals.contains("limit of 5 live subagents"), "{refusals}");
    assert!(refusals.contains("the task is empty"), "{refusals}");
    assert_eq!(states(&cluster).await?, [TaskState::Running; 5]);

    cluster.client().ask("parent", "/stop", "").await?;
    model.wait_for("the children's calls to end", |ledger| ledger.open == 0).await?;
    assert_eq!(states(&cluster).await?, [TaskState::Cancelled; 5]);
    assert_eq!(model.count(RESULT), 0);
    Ok(())
}

#[tokio::test]
async fn subagents_go_five_deep_and_the_deepest_result_travels_all_the_way_up() -> Result<()> {
    let model = FakeModel::start(|request| match request.results().last() {
        Some(result) => Answer::text(*result),
        None if request.asks(RESULT) => Answer::echo(request),
        None => Answer::call("spawn_subagent", json!({ "task": "dig" })),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().ask("parent", "dig", "").await?;
    at_rest(&cluster).await?;

    assert_eq!(states(&cluster).await?, [TaskState::Succeeded; 5]);
    let heard = system_inputs(&cluster, "parent").await?;
    assert!(heard.len() == 1 && heard[0].contains("at most 5 deep"), "{heard:?}");
    Ok(())
}

/// Deletes a session that has an ended child, a live child and grandchild, and a job that has run.
async fn delete_a_family(model: &FakeModel, cluster: &Cluster) -> Result<()> {
    let client = cluster.client();
    client.ask("bystander", "delegate apples", "").await?;
    client.ask("main", "delegate secret", "").await?;
    let job = add_job(cluster, &["--every", "1h", "secret"]).await?;
    cluster.cli(&["cron", "run", &job]).await?;
    reports(cluster, "main", 1).await?;
    at_rest(cluster).await?;
    // Now only the database knows of the runs that have ended.
    cluster.coordinator.restart().await?;
    client.ask("main", "delegate delegate+slow-secret", "").await?;
    model.wait_for_count("task:\nslow-secret", 1).await?;

    cluster.cli(&["sessions", "delete", "main"]).await?;
    model.wait_for("the grandchild's call to end", |ledger| ledger.open == 0).await?;
    cluster.coordinator.restart().await?;
    let left = cluster.cli_json(&["sessions"]).await?;
    assert_eq!(left["sessions"].as_array().map(Vec::len), Some(2), "{left:#}");
    let labels = Vec::from_iter(tasks(cluster, "").await?.into_iter().map(|task| task.label));
    assert_eq!((labels, schedules(cluster).await?), (vec!["apples".to_owned()], vec![]));
    Ok(())
}

#[tokio::test]
async fn deleting_a_session_erases_its_subagents_and_scheduled_runs() -> Result<()> {
    let model = FakeModel::start(delegate).await?;
    let cluster = Cluster::start(model.config()).await?;
    delete_a_family(&model, &cluster).await?;

    let holds = |word: &str| {
        let files = ["resurgo.db", "resurgo.db-wal"].map(|it| fs::read(cluster.home().join(it)));
        files.iter().flatten().any(|bytes| String::from_utf8_lossy(bytes).contains(word))
    };
    until("the files to forget", || holds("apples") && !holds("secret")).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deleting_a_session_erases_its_subagents_and_scheduled_runs_on_postgres() -> Result<()> {
    let (model, postgres) = (FakeModel::start(delegate).await?, Postgres::start()?);
    let config = model.config() + "[coordinator]\nleader_lease = '2s'";
    delete_a_family(&model, &Cluster::start_on(&postgres.database()?, config).await?).await
}
