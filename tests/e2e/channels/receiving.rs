//! Nothing is acknowledged before it is stored, missed while away, or handled twice.

use std::time::Duration;

use anyhow::Result;
use resurgo_proto::{InputKind, TurnStatus, entry::Body};
use resurgo_test_support::{
    model::Answer,
    platforms::{Call, Chat, Fault, Kind, Ledger, Said, Sender},
};
use serde_json::json;

use super::rig::{DIRECT, GROUP, Rig, reply};

on!(chats: nothing_is_acknowledged_while_nothing_can_be_stored);
async fn nothing_is_acknowledged_while_nothing_can_be_stored(kind: Kind) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.cluster.set_env("RESURGO_GATEWAY__COORDINATOR_WAIT", "500ms");
    rig.boot().await?;
    rig.cluster.coordinator.kill().await?;
    rig.say("hello");
    rig.cluster.gateway.wait_for_log("cannot store messages").await?;
    assert!(!rig.stage().ledger().all_acknowledged());

    rig.cluster.coordinator.start().await?;
    assert_eq!(rig.outcome(1).await?, ["re hello"]);
    Ok(())
}

on!(Telegram, Slack, Matrix, Webhook: a_message_that_comes_again_after_a_crash_starts_nothing);
async fn a_message_that_comes_again_after_a_crash_starts_nothing(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let first = rig.say("once");
    rig.outcome(1).await?;
    rig.cluster.restart().await?;
    rig.stage().listening().await;

    rig.stage().redeliver(first);
    rig.say("next");
    assert_eq!(rig.outcome(2).await?, ["re once", "re next"]);
    assert_eq!(rig.model.count("once"), 1);
    Ok(())
}

on!(chats: what_was_said_during_downtime_is_answered_in_order_unless_it_is_old);
async fn what_was_said_during_downtime_is_answered_in_order_unless_it_is_old(
    kind: Kind,
) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let root = rig.stage().say(Said { mention: false, ..Said::new(GROUP, "chatter") });
    rig.stage().until("the acknowledgement", Ledger::all_acknowledged).await;
    rig.cluster.gateway.stop().await?;
    rig.stage().until("the receiver to go", |ledger| ledger.listeners == 0).await;

    rig.stage().say(Said { age: Duration::from_hours(30 * 24), ..Said::new(DIRECT, "ancient") });
    // More than the fakes' histories give in one page.
    let missed = Vec::from_iter((0..12).map(|number| number.to_string()));
    for text in &missed {
        rig.say(text);
        rig.stage().say(Said { thread: Some(root), ..Said::new(GROUP, text) });
    }
    rig.stage().fail(Call::History, Fault::RateLimit(0), 1);
    rig.cluster.gateway.start().await?;

    let replies = Vec::from_iter(missed.iter().map(|text| format!("re {text}")));
    assert_eq!(rig.outcome(replies.len()).await?, replies);
    assert_eq!(rig.hear(GROUP, replies.len()).await, replies);
    Ok(())
}

#[tokio::test]
async fn a_thread_that_slack_will_not_show_costs_the_backfill_nothing_else() -> Result<()> {
    let rig = Rig::start(Kind::Slack, reply).await?;
    let root = rig.stage().say(Said { mention: false, ..Said::new(GROUP, "chatter") });
    rig.stage().until("the acknowledgement", Ledger::all_acknowledged).await;
    rig.cluster.gateway.stop().await?;
    rig.stage().until("the receiver to go", |ledger| ledger.listeners == 0).await;

    rig.stage().say(Said { thread: Some(root), ..Said::new(GROUP, "hidden") });
    rig.stage().say(Said::new(GROUP, "top"));
    rig.stage().fail(Call::Thread, Fault::Refuse, usize::MAX);
    rig.cluster.gateway.start().await?;
    assert_eq!(rig.hear(GROUP, 1).await, ["re top"]);
    rig.cluster.gateway.wait_for_log("cannot read a thread's history").await?;
    Ok(())
}

on!(Slack, Matrix: what_was_said_before_the_first_connection_is_history);
async fn what_was_said_before_the_first_connection_is_history(kind: Kind) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.stage().say(Said { age: Duration::from_secs(5), ..Said::new(DIRECT, "history") });
    rig.boot().await?;
    assert_eq!(rig.ask("before").await, "re before");
    rig.cluster.gateway.stop().await?;
    rig.cluster.gateway.start().await?;
    rig.say("after");
    assert_eq!(rig.outcome(2).await?, ["re before", "re after"]);
    Ok(())
}

on!(chats: a_deleted_sessions_last_message_is_not_handled_again);
async fn a_deleted_sessions_last_message_is_not_handled_again(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    rig.say("erased");
    rig.outcome(1).await?;
    rig.stage().until("the acknowledgement", Ledger::all_acknowledged).await;
    rig.cluster.cli(&["sessions", "delete", &rig.session()]).await?;
    rig.cluster.gateway.restart().await?;
    rig.say("next");
    assert_eq!(rig.outcome(2).await?, ["re erased", "re next"]);
    Ok(())
}

#[tokio::test]
async fn a_message_that_was_refused_does_not_run_once_its_sender_is_listed() -> Result<()> {
    let rig = Rig::start(Kind::Slack, reply).await?;
    let from_stranger = |text| Said { sender: Sender::Stranger, ..Said::new(DIRECT, text) };
    rig.stage().say(from_stranger("refused"));
    rig.outcome(1).await?;

    let [guest, stranger] = [Sender::Guest, Sender::Stranger].map(|it| rig.platform.sender_id(it));
    let channel = rig.platform.config().replace(&format!("{guest:?}"), &format!("{stranger:?}"));
    rig.cluster.configure(rig.model.config() + &channel)?;
    rig.cluster.gateway.restart().await?;
    assert_eq!(rig.answer_to(from_stranger("listed")).await, "re listed");
    Ok(())
}

#[tokio::test]
async fn a_homeserver_that_refuses_its_own_sync_token_loses_no_message() -> Result<()> {
    let rig = Rig::start(Kind::Matrix, reply).await?;
    rig.say("before");
    rig.outcome(1).await?;
    rig.cluster.gateway.stop().await?;
    rig.stage().forget_sync_tokens();
    // More than one page, so that a gap must be filled.
    let missed = Vec::from_iter((0..12).map(|number| number.to_string()));
    missed.iter().for_each(|text| _ = rig.say(text));
    rig.cluster.gateway.start().await?;
    let replies = Vec::from_iter(missed.iter().map(|text| format!("re {text}")));
    assert_eq!(rig.outcome(13).await?[1..], replies);
    Ok(())
}

#[tokio::test]
async fn a_new_bot_does_not_inherit_the_old_ones_cursor_or_message_ids() -> Result<()> {
    let mut rig = Rig::start(Kind::Telegram, reply).await?;
    assert_eq!(rig.ask("old").await, "re old");
    rig.cluster.gateway.stop().await?;

    rig.platform = Kind::Telegram.start().await;
    rig.configure("")?;
    rig.cluster.gateway.start().await?;
    assert_eq!(rig.ask("new").await, "re new");
    Ok(())
}

#[tokio::test]
async fn a_kill_in_the_first_tool_call_keeps_the_prompt_and_tells_the_chat() -> Result<()> {
    let save = |_: &_| Answer::call("write_file", json!({ "path": "note.txt", "content": "a" }));
    let rig = Rig::new(Kind::Telegram, save).await?;
    rig.crash_at("gateway.after_unsafe_tool", Some("save")).await?;
    rig.boot().await?;

    let [notice] = &rig.outcome(1).await?[..] else { panic!("not one message") };
    assert!(notice.contains("write_file") && notice.contains("may have run"), "{notice}");
    assert_eq!(rig.turns().await?[0].status(), TurnStatus::NeedsResend);
    let entries = rig.cluster.client().entries(&rig.session()).await?;
    let prompts = entries.iter().filter_map(|entry| match &entry.body {
        Some(Body::Input(input)) if input.kind() == InputKind::Message => Some(&*input.text),
        _ => None,
    });
    assert_eq!(Vec::from_iter(prompts), ["save"]);
    Ok(())
}

#[tokio::test]
async fn a_tripped_breaker_stops_the_polling_but_not_the_replies() -> Result<()> {
    let rig = Rig::new(Kind::Telegram, reply).await?;
    rig.cluster.set_env("RESURGO_RECOVERY__BREAKER_BOOTS", 1);
    rig.boot().await?;
    rig.say("slow");
    rig.model.wait_for_count("slow", 1).await?;
    rig.cluster.gateway.restart().await?;
    rig.until_channel("the breaker", |channel| channel.problem.contains("breaker")).await?;

    let other = Chat::Direct(2);
    let waiting = rig.stage().say(Said::new(other, "later"));
    rig.model.release();
    assert_eq!(rig.outcome(1).await?, ["re slow"]);
    assert!(!rig.stage().ledger().inbound[waiting - 1].served);

    rig.cluster.cli(&["breaker", "clear"]).await?;
    assert_eq!(rig.hear(other, 1).await, ["re later"]);
    Ok(())
}
