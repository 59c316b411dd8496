//! Graceful restarts.

use std::net::TcpListener;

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
async fn a_forced_restart_ends_a_drain_that_is_under_way_and_restarts_once() -> Result<()> {
    let (model, cluster) = busy("").await?;
    cluster.cli(&["restart", "--no-wait"]).await?;
    cluster.gateway.not_ready_because("draining").await?;
    cluster.cli(&["restart", "--force"]).await?;
    model.wait_for_count("slow", 2).await?;
    model.release();
    assert_eq!(cluster.client().ask("s", "slow", "key").await?.status(), TurnStatus::Completed);
    assert_eq!(cluster.gateway.log().matches("gateway listening").count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stop_that_comes_after_the_drain_of_a_restart_is_not_lost() -> Result<()> {
    let (_model, cluster) =
        busy("[gateway]\ndrain_timeout = '0s'\ncoordinator_wait = '3s'").await?;
    // With nobody to take it, the goodbye lasts.
    cluster.coordinator.kill().await?;
    cluster.gateway.signal(Signal::HUP)?;
    cluster.gateway.wait_for_log("marking the turns").await?;
    cluster.gateway.stop().await
}

#[tokio::test]
async fn a_restart_onto_a_config_that_loads_but_could_not_serve_is_refused() -> Result<()> {
    let cluster = Cluster::new("")?;
    let listen_on = |address| format!("[gateway]\nhttp_listen = '{address}'\n");
    let good = listen_on(cluster.gateway.http);
    cluster.gateway.set_env("RESURGO_GATEWAY__HTTP_LISTEN", "");
    cluster.configure(&good)?;
    cluster.boot().await?;

    let taken = TcpListener::bind("127.0.0.1:0")?;
    for (config, reason) in [
        (good.clone() + "[model]\nname = 'm'\napi_key_env = 'UNSET_KEY'", "UNSET_KEY"),
        (good.clone() + "[tls]\ncert = 'absent.pem'\nkey = 'absent.key'", "absent.pem"),
        (listen_on(taken.local_addr()?), "is in use"),
    ] {
        cluster.configure(config)?;
        let refused = cluster.try_cli(&["restart"]).await?;
        assert!(refused.code == Some(1) && refused.stderr.contains(reason), "{refused:?}");
    }
    assert!(!cluster.gateway.log().contains("draining"));
    cluster.configure(good)?;
    cluster.cli(&["restart"]).await.map(drop)
}

#[tokio::test]
async fn a_restart_sees_its_gateway_come_back_under_a_new_name() -> Result<()> {
    let cluster = Cluster::new("[gateway]\nname = 'old'")?;
    cluster.gateway.set_env("RESURGO_GATEWAY__NAME", "");
    cluster.boot().await?;
    cluster.configure("[gateway]\nname = 'new'")?;
    assert_eq!(cluster.cli(&["restart"]).await?, "Gateway new is back.\n");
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
