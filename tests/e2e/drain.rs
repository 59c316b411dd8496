//! Graceful restarts.

use anyhow::Result;
use resurgo_proto::{SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, Signal, request},
    model::{Answer, FakeModel},
};
use tonic::Code;
use tonic_types::StatusExt;

/// A gateway whose one turn, with the key `key`, hangs in the model.
async fn busy(config: &str) -> Result<(FakeModel, Cluster)> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config() + config).await?;
    cluster.client().send("s", "slow", "key").await?;
    model.wait_for_count("slow", 1).await?;
    Ok((model, cluster))
}

/// Starts the next gateway, which must finish the turn in one attempt.
async fn resumes_once(model: &FakeModel, cluster: &Cluster) -> Result<()> {
    model.release();
    cluster.gateway.start().await?;
    assert_eq!(cluster.client().ask("s", "slow", "key").await?.status(), TurnStatus::Completed);
    assert_eq!(model.count("slow"), 2);
    Ok(())
}

/// So long that only a marker, and no lapse of the lease, can explain an interruption.
const PATIENT: &str = "[recovery]\nlease = '10m'\nreconnect_grace = '10m'\n";

#[tokio::test]
async fn sigterm_finishes_running_turns_and_refuses_new_ones() -> Result<()> {
    let (model, cluster) = busy("").await?;
    let client = cluster.client();
    cluster.gateway.signal(Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;

    let refusal = client.call(request("other", "late", "late")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!(refusal.get_details_error_info().unwrap().reason, "GATEWAY_RESTARTING");
    assert!(refusal.get_details_retry_info().is_some());
    assert!(client.call(request("s", "slow", "key")).await?.duplicate);
    assert!(!client.call(request("s", "/status", "")).await?.reply.is_empty());
    assert!(!client.entries("s").await?.is_empty());

    model.release();
    assert!(cluster.gateway.exited().await?.success());
    let explained = cluster.coordinator.client().explain("s").await?;
    assert_eq!((explained.turns[0].status(), explained.events.len()), (TurnStatus::Completed, 0));
    assert_eq!((model.count("slow"), model.count("late")), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_turn_that_outlasts_the_drain_is_marked_and_resumed() -> Result<()> {
    let (model, cluster) = busy(&format!("{PATIENT}[gateway]\ndrain_timeout = '100ms'")).await?;
    cluster.gateway.stop().await?;
    cluster.coordinator.client().wait_for_state("s", SessionState::Interrupted).await?;
    resumes_once(&model, &cluster).await
}

#[tokio::test]
async fn a_second_signal_skips_the_wait_and_still_marks() -> Result<()> {
    let (model, cluster) = busy(PATIENT).await?;
    cluster.gateway.signal(Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;
    cluster.gateway.stop().await?;
    cluster.coordinator.client().wait_for_state("s", SessionState::Interrupted).await?;
    resumes_once(&model, &cluster).await
}

#[tokio::test]
async fn sigkill_during_a_drain_is_safe() -> Result<()> {
    let (model, cluster) = busy("").await?;
    cluster.gateway.signal(Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;
    cluster.gateway.kill().await?;
    resumes_once(&model, &cluster).await
}

#[tokio::test]
async fn a_forced_restart_keeps_the_process_and_resumes_the_turn() -> Result<()> {
    let (model, cluster) = busy("").await?;
    cluster.cli(&["restart", "--force"]).await?;
    model.wait_for_count("slow", 2).await?;
    model.release();
    assert_eq!(cluster.client().ask("s", "slow", "key").await?.status(), TurnStatus::Completed);
    assert!(cluster.gateway.is_running());
    Ok(())
}

#[tokio::test]
async fn sighup_loads_a_changed_config_and_refuses_an_invalid_one() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::start(model.config()).await?;

    cluster.configure(model.config() + "nmae = 'typo'\n")?;
    cluster.gateway.signal(Signal::HUP)?;
    cluster.gateway.wait_for_log("line 5").await?;
    let refused = cluster.try_cli(&["restart"]).await?;
    assert!(refused.code == Some(1) && refused.stderr.contains("nmae"), "{refused:?}");
    assert_eq!(cluster.client().ask("s", "before", "").await?.status(), TurnStatus::Completed);

    cluster.configure(model.config() + "[agent]\ninstructions = 'Be brief.'")?;
    cluster.gateway.signal(Signal::HUP)?;
    cluster.gateway.wait_for_log("draining").await?;
    cluster.client().ask("s", "after", "after").await?;
    assert!(model.ledger().about("after")[0].system.contains("Be brief."));
    Ok(())
}
