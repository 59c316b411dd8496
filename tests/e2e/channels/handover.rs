//! An account moves between gateways, and a drain refuses no message.

use anyhow::Result;
use resurgo_proto::TurnStatus;
use resurgo_test_support::{
    cluster::Signal,
    platforms::{Call, Chat, Fault, Kind, Ledger, Said},
};

use super::rig::{DIRECT, Rig, reply};

/// Leaves the gateway draining until the model is released.
async fn begin_drain(rig: &Rig) -> Result<()> {
    rig.say("slow");
    rig.model.wait_for_count("slow", 1).await?;
    rig.cluster.gateway.signal(Signal::TERM)?;
    rig.cluster.gateway.not_ready_because("drain").await
}

on!(Telegram, Slack, Matrix, Webhook: an_account_moves_once_its_send_in_flight_has_ended);
async fn an_account_moves_once_its_send_in_flight_has_ended(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let successor = rig.cluster.another_gateway("b");
    successor.start().await?;
    rig.stage().fail(Call::Send, Fault::Delay, 1);
    rig.say("first");
    rig.stage().until("the send", |ledger| ledger.send_requests == 1).await;
    rig.cluster.gateway.signal(Signal::TERM)?;
    rig.cluster.gateway.not_ready_because("drain").await?;

    rig.say("second");
    rig.until_channel("a second reply", |it| it.pending_deliveries == 2).await?;
    assert_eq!(rig.status().await?.channels[0].gateway, "a");
    rig.stage().heal();
    assert!(rig.cluster.gateway.exited().await?.success());

    rig.platform.attach(&successor.http_url());
    rig.say("third");
    assert_eq!(rig.outcome(3).await?, ["re first", "re second", "re third"]);
    let delivered = [("outcome", "delivered")];
    assert_eq!(successor.metric("resurgo_channel_sends_total", &delivered).await?, 2.0);
    Ok(())
}

on!(chats: a_standby_takes_the_account_of_a_frozen_gateway_which_then_keeps_out);
async fn a_standby_takes_the_account_of_a_frozen_gateway_which_then_keeps_out(
    kind: Kind,
) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.cluster.set_env("RESURGO_RECOVERY__LEASE", "3s");
    rig.boot().await?;
    let standby = rig.cluster.another_gateway("b");
    standby.start().await?;
    rig.cluster.gateway.signal(Signal::STOP)?;
    assert_eq!(rig.ask("frozen").await, "re frozen");

    rig.cluster.gateway.signal(Signal::CONT)?;
    rig.cluster.gateway.wait_for_log("lease has run out").await?;
    rig.say("thawed");
    assert_eq!(rig.outcome(2).await?, ["re frozen", "re thawed"]);
    assert_eq!(rig.status().await?.channels[0].gateway, "b");
    rig.stage().until("one listener", |ledger| ledger.listeners == 1).await;
    Ok(())
}

on!(Telegram, Slack, Matrix, Webhook: a_message_during_a_drain_is_answered_by_the_successor);
async fn a_message_during_a_drain_is_answered_by_the_successor(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    begin_drain(&rig).await?;
    let other = Chat::Direct(2);
    rig.stage().say(Said::new(other, "elsewhere"));
    rig.say("queued");
    assert!(rig.ask("/status").await.contains("Queued messages: 1."));
    rig.model.release();
    assert!(rig.cluster.gateway.exited().await?.success());
    assert_eq!(rig.model.ledger().requests.len(), 1);

    rig.cluster.gateway.start().await?;
    assert_eq!(rig.outcome(3).await?[1..], ["re slow", "re queued"]);
    assert_eq!(rig.hear(other, 1).await, ["re elsewhere"]);
    let turns = rig.turns().await?;
    assert!(turns.iter().all(|it| it.status() == TurnStatus::Completed && it.attempts == 0));
    Ok(())
}

#[tokio::test]
async fn a_flood_during_a_drain_gets_one_notice_and_survives_a_kill() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    begin_drain(&rig).await?;
    (0..200).for_each(|number| _ = rig.say(&number.to_string()));
    rig.stage().until("the acknowledgements", Ledger::all_acknowledged).await;
    assert!(rig.hear(DIRECT, 1).await[0].contains("limit of 100 queued messages"));
    rig.until_counts("the receipt", |counts| counts.pending_deliveries == 0).await?;

    rig.cluster.gateway.restart().await?;
    rig.model.release();
    let queued = (0..100).map(|number| format!("re {number}"));
    let replies = Vec::from_iter(["re slow".to_owned()].into_iter().chain(queued));
    assert_eq!(rig.outcome(102).await?[1..], replies);
    Ok(())
}

#[tokio::test]
async fn polls_never_overlap_across_a_reload_or_a_restart_of_either_service() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    rig.cluster.cli(&["restart"]).await?;
    assert_eq!(rig.ask("reloaded").await, "re reloaded");
    for node in [&rig.cluster.coordinator, &rig.cluster.gateway] {
        rig.idle().await?;
        node.restart().await?;
        assert_eq!(rig.ask("restarted").await, "re restarted");
    }
    assert_eq!(rig.stage().ledger().overlaps, 0);
    Ok(())
}
