//! A shell command runs exactly once, whatever dies around it.

use anyhow::Result;
use resurgo_proto::{SendMessageRequest, TaskState, TurnStatus};
use serde_json::json;

use super::rig::{EXEC, GATE, Process, Rig, SESSION, assert_says, exec, plan, read, write};

/// Starts one child in the shell's own process group, and one in a session of its own.
const BREED: &str = "sleep 100 & echo $! > child; setsid sleep 100 & echo $! > detached; wait";

/// Returns once the command has written its line, with its keeper.
async fn begin_counting(rig: &Rig) -> Result<(SendMessageRequest, Process)> {
    let command = format!("echo x >> f; echo $$ > shell; echo $PPID > keeper; {GATE}; echo done");
    let turn = rig.begin(plan(&[exec(&command)])).await?;
    Ok((turn, rig.process("keeper").await?))
}

async fn assert_ran_once_uncharged(rig: &Rig, turn: &SendMessageRequest) -> Result<()> {
    assert_eq!(rig.results(turn).await?, ["done\n[exit status: 0]"]);
    assert_eq!((rig.file("f").as_str(), rig.model.count("plan")), ("x\n", 2));
    assert_eq!(rig.cluster.client().explain(SESSION).await?.turns[0].attempts, 0);
    rig.task(TaskState::Succeeded).await.map(drop)
}

#[tokio::test]
async fn a_command_outlives_its_gateway_and_the_model_gets_its_real_output() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let (turn, _) = begin_counting(&rig).await?;
    rig.cluster.gateway.restart().await?;
    rig.cluster.coordinator.wait_for_log("it waits for an approval, a task or a send").await?;
    assert_says(&rig.cluster.cli(&["explain", SESSION]).await?, "recovery chose `wait`");
    rig.open_gate()?;
    assert_ran_once_uncharged(&rig, &turn).await
}

#[tokio::test]
async fn a_command_that_empties_the_workspace_does_not_lock_other_gateways_out() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    assert_eq!(rig.results(&plan(&[exec("rm .resurgo-id")])).await?, ["[exit status: 0]"]);
    rig.cluster.another_gateway("b").start().await
}

#[tokio::test]
async fn a_command_that_ends_while_both_services_are_dead_still_gives_its_output() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let (turn, keeper) = begin_counting(&rig).await?;
    rig.cluster.kill().await?;
    rig.open_gate()?;
    keeper.ended().await?;
    rig.cluster.boot().await?;
    assert_ran_once_uncharged(&rig, &turn).await
}

#[tokio::test]
async fn three_restarts_during_one_command_neither_repeat_it_nor_spend_an_attempt() -> Result<()> {
    let rig = Rig::start(&format!("{EXEC}[gateway]\ndrain_timeout = \"10ms\"")).await?;
    let (turn, _) = begin_counting(&rig).await?;
    rig.cluster.gateway.restart().await?;
    rig.cluster.restart().await?;
    rig.cluster.gateway.stop().await?;
    rig.cluster.gateway.start().await?;
    rig.open_gate()?;
    assert_ran_once_uncharged(&rig, &turn).await
}

#[tokio::test]
async fn another_gateway_reports_the_command_of_one_that_never_returns() -> Result<()> {
    let rig = Rig::start(&format!("{EXEC}[recovery]\nreconnect_grace = \"50ms\"")).await?;
    let (turn, _) = begin_counting(&rig).await?;
    let other = rig.cluster.another_gateway("b");
    other.start().await?;
    rig.cluster.gateway.kill().await?;
    rig.open_gate()?;
    let outcome = other.client().insist(SendMessageRequest { wait: true, ..turn }).await?;
    assert_says(&outcome.reply, "done");
    assert_eq!(rig.file("f"), "x\n");
    Ok(())
}

#[tokio::test]
async fn a_command_that_lasts_several_leases_runs_once() -> Result<()> {
    let rig = Rig::start(&format!("{EXEC}[recovery]\nlease = \"1s\"")).await?;
    let results = rig.results(&plan(&[exec("echo x >> f; sleep 3; echo done")])).await?;
    assert_eq!((&*results[0], &*rig.file("f")), ("done\n[exit status: 0]", "x\n"));
    Ok(())
}

#[tokio::test]
async fn a_command_whose_keeper_is_killed_too_gives_one_notice_and_is_not_rerun() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let (turn, keeper) = begin_counting(&rig).await?;
    rig.cluster.kill().await?;
    keeper.kill().await?;
    rig.process("shell").await?.ended().await?;
    rig.cluster.boot().await?;
    assert_says(&rig.resend_notice(&turn).await?, "echo x >> f");
    rig.task(TaskState::Lost).await?;

    rig.cluster.restart().await?;
    rig.say("and now?").await?;
    rig.resend_notice(&turn).await?;
    assert_says(&rig.model.ledger().about("and now?")[0].body, "may have run");
    assert_eq!((rig.file("f").as_str(), rig.model.count("plan")), ("x\n", 1));
    Ok(())
}

#[tokio::test]
async fn with_inspect_the_agent_can_look_at_an_unknown_effect_but_not_repeat_it() -> Result<()> {
    let rig = Rig::start(&format!("{EXEC}[recovery]\non_unknown_effect = \"inspect\"")).await?;
    let command = exec(&format!("echo x >> f; echo $PPID > keeper; {GATE}"));
    let delegate = ("spawn_subagent", json!({ "task": "run it again" }));
    let calls = [command.clone(), read("f"), command, write("f", ""), delegate];
    let turn = rig.begin(plan(&calls)).await?;
    rig.process("keeper").await?.kill().await?;

    let results = rig.results(&turn).await?;
    assert_says(&results[0], "may have run");
    assert_eq!(results[1], "x\n");
    results[2..].iter().for_each(|refusal| assert_says(refusal, "restart-safe"));
    assert_eq!(rig.file("f"), "x\n");

    rig.results(&plan(&[write("f", "the next turn is free")])).await?;
    assert_eq!(rig.file("f"), "the next turn is free");
    Ok(())
}

#[tokio::test]
async fn with_inspect_a_turn_killed_in_a_write_resumes_and_reads_the_file() -> Result<()> {
    let rig = Rig::new("[recovery]\non_unknown_effect = \"inspect\"").await?;
    let turn = plan(&[write("f", "first"), read("f"), write("f", "second")]);
    rig.crash_at("gateway.after_unsafe_tool", &turn).await?;
    rig.cluster.gateway.start().await?;

    let results = rig.results(&turn).await?;
    assert_says(&results[0], "may have run");
    assert_says(&results[2], "restart-safe");
    assert_eq!((&*results[1], &*rig.file("f")), ("first", "first"));
    Ok(())
}

#[tokio::test]
async fn a_timeout_leaves_no_descendant() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let call = ("exec", json!({ "command": BREED, "timeout_seconds": 3 }));
    assert_says(&rig.results(&plan(&[call])).await?[0], "Timed out after 3s");
    for name in ["child", "detached"] {
        assert!(!rig.process(name).await?.is_alive(), "{name}");
    }
    rig.task(TaskState::TimedOut).await.map(drop)
}

#[tokio::test]
async fn stop_ends_a_command_and_its_descendants_even_through_a_later_gateway() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    let turn = rig.begin(plan(&[exec(BREED), write("next", "step")])).await?;
    let descendants = [rig.process("child").await?, rig.process("detached").await?];
    rig.cluster.gateway.restart().await?;
    assert!(descendants.iter().all(Process::is_alive));

    rig.say("/stop").await?;
    assert_eq!(rig.outcome(&turn).await?.status(), TurnStatus::Stopped);
    rig.task(TaskState::Cancelled).await?;
    assert!(!descendants.iter().any(Process::is_alive));
    rig.say("still there?").await?;
    assert_eq!((rig.file("next").as_str(), rig.model.ledger().requests.len()), ("", 2));
    Ok(())
}
