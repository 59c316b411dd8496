//! `send --local`: one turn in the command's own process, which no gateway resumes.

use anyhow::Result;
use resurgo_proto::{SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, Signal},
    model::FakeModel,
    wait::in_time,
};
use rustix::process::{Pid, kill_process};

use super::{holding_model, obey, status};

#[tokio::test]
async fn local_turns_need_no_service_and_share_the_history_and_keys() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::new(model.config())?;
    let first = cluster.cli(&["send", "--local", "--key", "k", "first"]).await?;
    assert_eq!(cluster.cli(&["send", "--local", "--key", "k", "first"]).await?, first);

    cluster.boot().await?;
    cluster.cli(&["send", "--local", "second"]).await?;
    cluster.cli(&["send", "third"]).await?;
    let lengths = Vec::from_iter(model.ledger().requests.iter().map(|it| it.messages.len()));
    assert_eq!(lengths, [1, 3, 5]);
    assert_eq!(status(&cluster).await?.gateways.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_local_turn_is_refused_while_a_recovery_is_pending() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let is_refused = async || {
        let refused = cluster.try_cli(&["send", "--local", "jump the queue"]).await?;
        let remedy = "a recovery pending; send it through the gateway, or send /new there";
        assert!(refused.code == Some(1) && refused.stderr.contains(remedy), "{refused:?}");
        anyhow::Ok(())
    };
    cluster.client().send("main", "slow", "key").await?;
    model.wait_for_count("slow", 1).await?;
    cluster.gateway.kill().await?;
    is_refused().await?;
    cluster.coordinator.client().wait_for_state("main", SessionState::Interrupted).await?;
    cluster.coordinator.kill().await?;
    is_refused().await?;
    assert_eq!(model.ledger().requests.len(), 1);

    model.release();
    cluster.boot().await?;
    assert_eq!(cluster.client().ask("main", "slow", "key").await?.status(), TurnStatus::Completed);
    cluster.cli(&["send", "--local", "now"]).await.map(drop)
}

#[tokio::test]
async fn a_killed_local_turn_fails_and_no_gateway_resumes_it() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut send = cluster.command(&["send", "--local", "slow"]).spawn()?;
    model.wait_for_count("slow", 1).await?;
    assert_eq!(status(&cluster).await?.gateways.len(), 1);
    send.kill().await?;

    let explained = cluster.client().wait_for_state("main", SessionState::Idle).await?;
    assert_eq!((explained.turns[0].status(), model.count("slow")), (TurnStatus::Failed, 1));
    Ok(())
}

#[tokio::test]
async fn ctrl_c_ends_a_local_turn_and_frees_its_session_at_once() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::new(model.config())?;
    let mut send = cluster.command(&["send", "--local", "slow"]).spawn()?;
    model.wait_for_count("slow", 1).await?;
    kill_process(Pid::from_raw(send.id().unwrap().try_into()?).unwrap(), Signal::INT)?;
    assert_eq!(in_time("the command to end", send.wait()).await??.code(), Some(1));

    model.release();
    assert!(cluster.cli(&["send", "--local", "next"]).await?.trim().ends_with("next"));
    Ok(())
}

#[tokio::test]
async fn a_local_turn_neither_waits_for_an_approval_nor_restarts_a_gateway() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::new(model.config())?;
    for (order, refusal) in [
        (r#"call exec {"command": "true"}"#, "through the gateway"),
        (r#"call restart_gateway {"reason": "x"}"#, "no tool `restart_gateway`"),
    ] {
        let reply = cluster.cli(&["send", "--local", order]).await?;
        assert!(reply.contains(refusal), "{reply}");
    }
    Ok(())
}

#[tokio::test]
async fn a_local_turn_that_the_coordinator_turns_away_says_why() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.configure("[gateway]\ncoordinator_wait = '2s'\n[tools]\nworkspace = 'other'")?;
    let refusal = cluster.try_cli(&["send", "--local", "hi"]).await?.stderr;
    assert!(refusal.contains("share one `tools.workspace`"), "{refusal}");
    Ok(())
}
