//! One message's way from the platform and back, cut by a kill on both sides of each step.

use anyhow::Result;
use resurgo_core::notices::SLACK_COMMAND_HINT;
use resurgo_proto::{DeliveryState, TurnStatus};
use resurgo_test_support::platforms::{Kind, Ledger};

use super::rig::{Rig, WARNING, reply};

const REPLY: &str = "re slow";

/// Lets one service die at `failpoint` while it handles a message, and starts it again.
async fn kill_at(kind: Kind, failpoint: &str) -> Result<Rig> {
    let rig = Rig::new(kind, reply).await?;
    let doomed = rig.spawn_failing_at(failpoint)?;
    // While the message is on its way in, the reply waits, so that the kill cannot hit its send.
    if ["send", "receipt"].iter().any(|step| failpoint.contains(step)) {
        rig.model.release();
    }
    rig.stage().listening().await;
    rig.say("slow");
    if rig.platform.account().starts_with("webhook") && failpoint == "channel-after-ack" {
        // That acknowledgement is an HTTP response, which leaves after the handler has returned.
        rig.stage().until("the acknowledgement", Ledger::all_acknowledged).await;
        doomed.kill().await?;
    } else {
        doomed.exited().await?;
        doomed.wait_for_log(&format!("failpoint {failpoint} hit")).await?;
    }
    if failpoint == "channel-before-store" || failpoint.ends_with("commit.input") {
        assert!(!rig.stage().ledger().all_acknowledged(), "acknowledged ahead of the commit");
    }
    doomed.start().await?;
    rig.model.release();
    Ok(rig)
}

async fn assert_one_turn_gave(rig: &Rig, expected: &[&str]) -> Result<()> {
    rig.stage().until("the acknowledgement", Ledger::all_acknowledged).await;
    let shown = rig.outcome(expected.len()).await?;
    let unhinted = shown.iter().map(|text| text.trim_end_matches(SLACK_COMMAND_HINT).trim_end());
    assert_eq!(Vec::from_iter(unhinted), expected);
    let statuses = Vec::from_iter(rig.turns().await?.iter().map(|turn| turn.status()));
    assert_eq!(statuses, [TurnStatus::Completed]);

    let states = Vec::from_iter(rig.dead_letters().await?.iter().map(|it| it.state()));
    assert_eq!(
        states,
        Vec::from_iter(expected.contains(&WARNING).then_some(DeliveryState::Unknown))
    );
    assert_eq!(rig.ask("/last").await, REPLY);
    Ok(())
}

async fn inbound(kind: Kind, failpoints: &[&str]) -> Result<()> {
    for failpoint in failpoints {
        assert_one_turn_gave(&kill_at(kind, failpoint).await?, &[REPLY]).await?;
    }
    Ok(())
}

async fn outbound(kind: Kind, failpoints: &[&str], expected: &[&str]) -> Result<()> {
    for failpoint in failpoints {
        let rig = kill_at(kind, failpoint).await?;
        assert_one_turn_gave(&rig, expected).await?;
        assert_eq!(rig.model.count("slow"), 1);
    }
    Ok(())
}

on!(all: a_gateway_killed_around_storing_a_message_answers_it_once);
async fn a_gateway_killed_around_storing_a_message_answers_it_once(kind: Kind) -> Result<()> {
    inbound(kind, &["channel-before-store", "channel-after-store"]).await
}

on!(all: a_coordinator_killed_around_storing_a_message_has_it_answered_once);
async fn a_coordinator_killed_around_storing_a_message_has_it_answered_once(
    kind: Kind,
) -> Result<()> {
    inbound(kind, &["coordinator.before_commit.input", "coordinator.after_commit.input"]).await
}

on!(all: a_kill_around_the_acknowledgement_gives_one_answer);
async fn a_kill_around_the_acknowledgement_gives_one_answer(kind: Kind) -> Result<()> {
    inbound(kind, &["channel-before-ack", "channel-after-ack"]).await
}

on!(all: a_kill_around_recording_the_intent_gives_one_answer);
async fn a_kill_around_recording_the_intent_gives_one_answer(kind: Kind) -> Result<()> {
    let failpoints = ["coordinator.before_commit.sending", "coordinator.after_commit.sending"];
    outbound(kind, &failpoints, &[REPLY]).await
}

on!(all: a_kill_before_the_send_is_made_good_under_a_key_or_else_owned_up_to);
async fn a_kill_before_the_send_is_made_good_under_a_key_or_else_owned_up_to(
    kind: Kind,
) -> Result<()> {
    let expected = match kind {
        Kind::Matrix | Kind::DedupingWebhook => REPLY,
        // A history can prove that a message was sent, but never that it was not.
        Kind::Slack | Kind::Telegram | Kind::Webhook => WARNING,
    };
    outbound(kind, &["channel-before-send"], &[expected]).await
}

on!(all: a_kill_after_the_send_never_doubles_it);
async fn a_kill_after_the_send_never_doubles_it(kind: Kind) -> Result<()> {
    let expected: &[_] = match kind {
        Kind::Slack | Kind::Matrix | Kind::DedupingWebhook => &[REPLY],
        Kind::Telegram | Kind::Webhook => &[REPLY, WARNING],
    };
    outbound(kind, &["channel-after-send"], expected).await
}

on!(all: a_kill_around_recording_the_receipt_gives_one_answer);
async fn a_kill_around_recording_the_receipt_gives_one_answer(kind: Kind) -> Result<()> {
    let failpoints = ["coordinator.before_commit.receipt", "coordinator.after_commit.receipt"];
    outbound(kind, &failpoints, &[REPLY]).await
}
