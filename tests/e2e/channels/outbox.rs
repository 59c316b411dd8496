//! A reply arrives whole, in order and once, or is held where an operator sees it.

use std::fmt::Write;

use anyhow::{Context, Result};
use resurgo_proto::DeliveryState;
use resurgo_test_support::{
    model::{Answer, ModelRequest},
    platforms::{Call, Chat, Fault, Kind, Said},
};
use serde_json::json;

use super::rig::{DIRECT, GROUP, Rig, WARNING, reply, send_message, topic};

const PARTS: usize = 600;

fn long_text() -> String {
    (0..PARTS).fold(String::new(), |mut text, n| {
        let _ = write!(text, "**No. {n}** & 😀 <!here>\n\n```rust\nlet x = {n} < y;\n```\n\n");
        text
    }) + "END"
}

fn at_length(request: &ModelRequest) -> Answer {
    match (topic(request), &request.results()[..]) {
        ("send", _) => send_message(&long_text(), true),
        ("schedule", []) => Answer::call("schedule", json!({ "message": "due", "at": "in 1s" })),
        ("schedule", _) => Answer::text("Soon."),
        _ => Answer::text(long_text()),
    }
}

// The fakes refuse whatever is too long, is badly nested or would notify a whole room.
on!(Telegram, Slack, Matrix, Webhook: a_long_reply_tool_send_or_scheduled_result_arrives_whole);
async fn a_long_reply_tool_send_or_scheduled_result_arrives_whole(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, at_length).await?;
    let chats = [1, 2, 3].map(Chat::Direct);
    for (chat, text) in chats.into_iter().zip(["reply", "send", "schedule"]) {
        rig.stage().say(Said::new(chat, text));
    }
    let numbers: String = (0..PARTS).map(|number| number.to_string().repeat(2)).collect();
    for chat in chats {
        let ended = |texts: Vec<&str>| texts.iter().any(|text| text.ends_with("END"));
        let ledger = rig.stage().until("the end", |ledger| ended(ledger.texts(chat))).await;
        let text = ledger.texts(chat).concat();
        assert_eq!(text.replace(|c: char| !c.is_ascii_digit(), ""), numbers);
        assert_eq!(text.matches("& 😀 <").count(), PARTS);
        assert!(ledger.texts(chat).len() > 1);
    }
    Ok(())
}

on!(chats: a_reply_does_without_refused_markup_and_a_deleted_thread);
async fn a_reply_does_without_refused_markup_and_a_deleted_thread(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, |_| Answer::text("**bold**").held()).await?;
    let root = rig.stage().say(Said { mention: false, ..Said::new(GROUP, "root") });
    let question = rig.stage().say(Said { thread: Some(root), ..Said::new(GROUP, "hello") });
    rig.model.wait_for_count("hello", 1).await?;
    [root, question].into_iter().for_each(|number| rig.stage().delete(number));
    rig.stage().fail(Call::Send, Fault::RefuseMarkup, usize::MAX);
    rig.model.release();

    assert_eq!(rig.hear(GROUP, 1).await, ["bold"]);
    let seen = &rig.stage().ledger().visible[0];
    assert_eq!((seen.thread, seen.formatted), (None, false));
    Ok(())
}

#[tokio::test]
async fn a_reply_follows_a_group_that_has_become_a_supergroup() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    let supergroup = Chat::Group(2);
    rig.stage().fail(Call::SendTo(GROUP), Fault::MovedTo(supergroup), usize::MAX);
    rig.stage().say(Said::new(GROUP, "hello"));
    assert_eq!(rig.hear(supergroup, 1).await, ["re hello"]);
    Ok(())
}

on!(Telegram, Slack, Matrix, Webhook: an_outage_or_a_rate_limit_is_waited_out_and_holds_up_no_other);
async fn an_outage_or_a_rate_limit_is_waited_out_and_holds_up_no_other(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let limited = Chat::Direct(2);
    rig.stage().fail(Call::SendTo(limited), Fault::RateLimit(3600), 1);
    ["a", "b"].into_iter().for_each(|text| _ = rig.stage().say(Said::new(limited, text)));
    rig.stage().until("the limit", |ledger| ledger.send_requests == 1).await;

    rig.stage().fail(Call::Send, Fault::Unavailable, usize::MAX);
    ["c", "d"].into_iter().for_each(|text| _ = rig.say(text));
    rig.until_channel("the outage", |it| it.problem.contains("sending: HTTP 503")).await?;
    rig.stage().heal();
    assert_eq!(rig.hear(DIRECT, 2).await, ["re c", "re d"]);
    rig.until_channel("two to wait", |it| it.problem.is_empty() && it.pending_deliveries == 2)
        .await?;
    assert_eq!(rig.stage().ledger().texts(limited), [""; 0]);
    Ok(())
}

on!(all: a_reply_that_was_unsent_goes_out_after_two_crashes_with_no_model_call);
async fn a_reply_that_was_unsent_goes_out_after_two_crashes_with_no_model_call(
    kind: Kind,
) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.stage().fail(Call::Send, Fault::Unavailable, 1);
    rig.crash_at("coordinator.after_commit.pending", Some("hello")).await?;
    rig.crash_at("coordinator.before_commit.sending", None).await?;
    assert_eq!(rig.stage().ledger().visible.len(), 0);
    rig.boot().await?;
    assert_eq!(rig.outcome(1).await?, ["re hello"]);
    assert_eq!(rig.model.count("hello"), 1);
    Ok(())
}

#[tokio::test]
async fn replies_outlast_five_boots_with_their_channel_down() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    rig.stage().fail(Call::Send, Fault::Unavailable, usize::MAX);
    ["a", "b", "c"].into_iter().for_each(|text| _ = rig.say(text));
    rig.until_counts("three replies", |counts| counts.pending_deliveries == 3).await?;
    for _ in 0..5 {
        rig.cluster.gateway.stop().await?;
        rig.cluster.restart().await?;
    }
    rig.stage().heal();
    assert_eq!(rig.outcome(3).await?, ["re a", "re b", "re c"]);
    Ok(())
}

on!(all: a_send_whose_answer_is_lost_shows_once);
async fn a_send_whose_answer_is_lost_shows_once(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let warning = matches!(kind, Kind::Telegram | Kind::Webhook).then_some(WARNING);
    let mut expected = Vec::from_iter(["re reset"].into_iter().chain(warning));
    rig.stage().fail(Call::Send, Fault::AcceptThenReset, 1);
    rig.say("reset");
    assert_eq!(rig.outcome(1).await?, expected);

    rig.stage().fail(Call::Send, Fault::AcceptAndWithhold, 1);
    assert_eq!(rig.ask("withheld").await, "re withheld");
    expected.extend(["re withheld"].into_iter().chain(warning));
    for _ in 0..3 {
        rig.cluster.restart().await?;
        assert_eq!(rig.outcome(1).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_warning_that_is_itself_in_doubt_is_tried_once_more() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    rig.stage().fail(Call::Send, Fault::AcceptThenReset, usize::MAX);
    rig.say("hello");
    assert_eq!(rig.outcome(1).await?, ["re hello", WARNING, WARNING]);
    Ok(())
}

on!(Telegram, Slack, Matrix, Webhook: a_blocked_bots_replies_are_held_for_the_operator);
async fn a_blocked_bots_replies_are_held_for_the_operator(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    rig.stage().fail(Call::SendTo(DIRECT), Fault::Refuse, usize::MAX);
    ["kept", "dropped"].into_iter().for_each(|text| _ = rig.say(text));
    rig.until_counts("two dead letters", |counts| counts.dead_letters == 2).await?;
    assert_eq!(rig.cluster.coordinator.log().matches("is held").count(), 2);
    for _ in 0..3 {
        rig.cluster.restart().await?;
    }
    assert_eq!(rig.answer_to(Said::new(GROUP, "other")).await, "re other");
    assert_eq!(rig.stage().ledger().send_requests, 3);
    rig.cluster.status_says("2 dead letters").await?;

    rig.stage().heal();
    let listed = rig.cluster.cli_json(&["deliveries", "--dead"]).await?;
    for (index, text, action) in [(0, "re dropped", "drop"), (1, "re kept", "retry")] {
        let letter = &listed["deliveries"][index];
        assert!(letter["text"] == text && letter["detail"] != "", "{letter}");
        let id = letter["delivery_id"].as_str().context("no id")?;
        rig.cluster.cli(&["deliveries", action, id]).await?;
    }
    assert_eq!(rig.outcome(1).await?, ["re kept"]);
    assert_eq!(rig.cluster.cli(&["deliveries"]).await?.trim(), "No deliveries.");
    let delivered = rig.cluster.client().explain(&rig.session()).await?.delivered;
    assert_eq!(Vec::from_iter(delivered.iter().map(|it| it.tries)), [2]);
    Ok(())
}

#[tokio::test]
async fn expired_replies_are_held_and_listed_and_none_goes_out() -> Result<()> {
    let rig = Rig::new(Kind::Telegram, reply).await?;
    rig.cluster.set_env("RESURGO_RECOVERY__DELIVERY_TTL", "1s");
    rig.boot().await?;
    rig.stage().fail(Call::Send, Fault::Unavailable, usize::MAX);
    (0..100).for_each(|number| _ = rig.stage().say(Said::new(Chat::Direct(number % 10), "hi")));
    rig.until_counts("100 dead letters", |counts| counts.dead_letters == 100).await?;

    rig.stage().heal();
    rig.cluster.restart().await?;
    rig.idle().await?;
    let letters = rig.dead_letters().await?;
    assert_eq!((letters.len(), rig.stage().ledger().visible.len()), (100, 0));
    assert!(letters.iter().all(|it| it.state() == DeliveryState::Dead));
    assert!(letters.iter().all(|it| it.detail.contains("expired")));
    Ok(())
}
