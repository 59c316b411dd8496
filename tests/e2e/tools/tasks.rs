//! Background commands, and the task registry that `resurgo tasks` shows.

use std::fs;

use anyhow::Result;
use resurgo_proto::TaskState;
use resurgo_test_support::{cluster::Signal, wait::until};
use serde_json::json;

use super::rig::{EXEC, GATE, Process, Rig, SESSION, assert_says, exec, plan};

/// Returns the keeper, once the turn that started the command has ended.
async fn start_in_background(rig: &Rig) -> Result<Process> {
    let command = format!("echo x >> f; echo $PPID > keeper; {GATE}; echo $((6 * 7)) apples");
    let call = ("exec", json!({ "command": command, "background": true }));
    assert_says(&rig.results(&plan(&[call])).await?[0], "Started as task");
    rig.process("keeper").await
}

/// The one message in which the model hears of the task's end, even after a further restart.
async fn the_only_report(rig: &Rig) -> Result<String> {
    rig.model.wait_for_count("Background command", 1).await?;
    rig.say("anything else?").await?;
    rig.cluster.restart().await?;
    rig.say("and now?").await?;
    let ledger = rig.model.ledger();
    let [report] = ledger.about("Background command")[..] else { panic!("not one report") };
    assert_eq!(rig.file("f"), "x\n");
    Ok(report.user_text().to_owned())
}

#[tokio::test]
async fn a_background_task_that_ends_while_everything_is_down_is_reported_once() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let keeper = start_in_background(&rig).await?;
    rig.cluster.kill().await?;
    rig.open_gate()?;
    keeper.ended().await?;
    rig.cluster.boot().await?;
    assert_says(&the_only_report(&rig).await?, "has finished:\n42 apples");
    rig.task(TaskState::Succeeded).await.map(drop)
}

#[tokio::test]
async fn a_drain_waits_for_a_background_task_and_stores_its_outcome() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    start_in_background(&rig).await?;
    rig.cluster.gateway.signal(Signal::TERM)?;
    rig.cluster.gateway.not_ready_because("draining").await?;
    assert_says(&rig.say("/status").await?, "Running tasks: 1");
    rig.open_gate()?;
    assert!(rig.cluster.gateway.exited().await?.success());
    rig.task(TaskState::Succeeded).await.map(drop)
}

#[tokio::test]
async fn a_background_task_whose_keeper_is_gone_is_marked_lost() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let keeper = start_in_background(&rig).await?;
    rig.cluster.kill().await?;
    keeper.kill().await?;
    rig.cluster.boot().await?;
    assert_says(&the_only_report(&rig).await?, "was lost");
    rig.task(TaskState::Lost).await.map(drop)
}

#[tokio::test]
async fn a_task_whose_records_went_with_its_host_is_lost_and_not_started_anew() -> Result<()> {
    let rig = Rig::start(&format!("{EXEC}[recovery]\ntask_grace = \"200ms\"")).await?;
    let keeper = start_in_background(&rig).await?;
    rig.cluster.gateway.kill().await?;
    keeper.kill().await?;
    fs::remove_dir_all(rig.cluster.home().join("keepers"))?;
    rig.cluster.gateway.start().await?;
    assert_says(&the_only_report(&rig).await?, "No gateway can see its keeper");
    rig.task(TaskState::Lost).await.map(drop)
}

#[tokio::test]
async fn an_operator_lists_and_cancels_a_task_and_its_session_hears() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    assert_says(&rig.cluster.cli(&["tasks"]).await?, "No tasks.");
    let keeper = start_in_background(&rig).await?;
    let id = rig.task(TaskState::Running).await?.task_id;
    let listed = rig.cluster.cli(&["tasks"]).await?;
    [&id, "command", "running", "echo x >> f"].iter().for_each(|it| assert_says(&listed, it));

    rig.cluster.cli(&["tasks", "cancel", &id]).await?;
    keeper.ended().await?;
    assert_says(&the_only_report(&rig).await?, "was cancelled");
    assert_says(&rig.cluster.cli_json(&["tasks"]).await?.to_string(), "TASK_STATE_CANCELLED");
    let again = rig.cluster.try_cli(&["tasks", "cancel", &id]).await?;
    assert!(again.code == Some(1) && again.stderr.contains(&id), "{again:?}");
    Ok(())
}

#[tokio::test]
async fn a_deleted_session_leaves_no_command_output_among_the_keeper_records() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    assert_says(&rig.results(&plan(&[exec("echo private-words")])).await?[0], "private-words");
    rig.cluster.cli(&["sessions", "delete", SESSION]).await?;

    let records = fs::read_dir(rig.cluster.home().join("keepers"))?;
    let records = Vec::from_iter(records.flatten().map(|record| record.path()));
    assert!(records.iter().any(|path| path.extension().is_some_and(|it| it == "record")));
    let has_output =
        |path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains("private-words");
    until("the output to go", || !records.iter().any(has_output)).await
}
