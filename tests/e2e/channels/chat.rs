//! What a person sees in a chat: sessions, photos, typing, commands, approvals and notices.

use std::fs;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use resurgo_test_support::{
    model::{Answer, ModelRequest},
    platforms::{Kind, Media, PHOTO, Said, Sender},
};
use serde_json::json;

use super::rig::{DIRECT, GROUP, Rig, reply, topic};

on!(chats: groups_need_a_mention_and_each_chat_and_thread_is_a_session);
async fn groups_need_a_mention_and_each_chat_and_thread_is_a_session(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let root = rig.stage().say(Said { mention: false, ..Said::new(GROUP, "chatter") });
    let in_thread = |text| Said { thread: Some(root), ..Said::new(GROUP, text) };
    assert_eq!(rig.answer_to(Said::new(GROUP, "a < b & top")).await, "re top");
    assert_eq!(rig.answer_to(in_thread("inside")).await, "re inside");
    assert_eq!(rig.ask("direct").await, "re direct");
    assert_eq!(rig.answer_to(in_thread("again")).await, "re again");
    assert_eq!(rig.answer_to(Said { mention: false, ..in_thread("/last") }).await, "re again");

    let asked = rig.model.ledger();
    assert!(asked.requests[0].user_text().ends_with("a < b & top"));
    assert_eq!(Vec::from_iter(asked.requests.iter().map(|it| it.messages.len())), [1, 1, 1, 3]);
    // On Slack the answer in a channel opens a thread under the question.
    let top = (kind == Kind::Slack).then_some(root + 1);
    let threads = Vec::from_iter(rig.stage().ledger().visible.iter().map(|seen| seen.thread));
    assert_eq!(threads, [top, Some(root), None, Some(root), Some(root)]);
    Ok(())
}

on!(Telegram, Slack, Matrix, Webhook: a_photo_is_stored_with_its_message);
async fn a_photo_is_stored_with_its_message(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    rig.stage().say(Said { media: Some(Media::Photo), ..Said::new(DIRECT, "slow") });
    rig.model.wait_for_count("slow", 1).await?;
    rig.cluster.restart().await?;
    rig.model.release();
    assert_eq!(rig.outcome(1).await?, ["re slow"]);
    let photo = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(PHOTO));
    assert_eq!(rig.model.ledger().about("slow")[1].messages[0].images, [photo]);
    Ok(())
}

on!(chats: typing_shows_while_a_turn_runs_and_commands_skip_its_queue);
async fn typing_shows_while_a_turn_runs_and_commands_skip_its_queue(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    assert_eq!(rig.ask("first").await, "re first");
    rig.say("slow");
    rig.say("queued");
    rig.model.wait_for_count("slow", 1).await?;
    rig.stage().until("typing", |ledger| ledger.typing.contains(&DIRECT)).await;
    assert!(rig.ask("/status").await.starts_with("Running a turn. Queued messages: 1."));
    assert_eq!(rig.ask("/last").await, "re first");
    assert_eq!(rig.ask("/stop").await, "Stopped.");
    assert!(rig.ask("/help").await.contains("/approve ID"));
    rig.stage().until("no typing", |ledger| ledger.typing.is_empty()).await;

    assert_eq!(rig.ask("/new").await, "Started a new conversation.");
    assert_eq!(rig.ask("/etc/hosts").await, "re /etc/hosts");
    let asked = rig.model.ledger();
    assert_eq!((asked.count("queued"), asked.about("/etc/hosts")[0].messages.len()), (0, 1));
    Ok(())
}

fn run_or_fail(request: &ModelRequest) -> Answer {
    match (topic(request), &request.results()[..]) {
        ("fail", _) => Answer::error(400, "no such model"),
        (_, []) => Answer::call("exec", json!({ "command": "echo ran >> count.txt" })),
        (_, [result, ..]) => Answer::text(if result.contains("denied") { "No." } else { "Ran." }),
    }
}

fn approval_id(question: &str) -> Result<String> {
    let (_, rest) = question.split_once("/approve ").context("no approval")?;
    Ok(rest.chars().take_while(char::is_ascii_alphanumeric).collect())
}

on!(Telegram, Slack: only_an_owner_approves_and_only_once_even_across_a_crash);
async fn only_an_owner_approves_and_only_once_even_across_a_crash(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, run_or_fail).await?;
    let question = rig.ask("run").await;
    assert!(question.contains("echo ran >> count.txt"), "{question}");
    assert_eq!(question.contains("mention me before a command"), kind == Kind::Slack);
    let approve = format!("/approve {}", approval_id(&question)?);
    rig.until_counts("the receipt", |counts| counts.pending_deliveries == 0).await?;
    rig.cluster.restart().await?;

    let guest = Said { sender: Sender::Guest, ..Said::new(GROUP, &approve) };
    assert!(rig.answer_to(guest).await.starts_with("Only an owner"));
    rig.say(&approve);
    assert_eq!(rig.outcome(3).await?[1..], ["Approved.", "Ran."]);
    assert!(rig.ask(&approve).await.starts_with("Nothing was done"));

    rig.say(&format!("/deny {}", approval_id(&rig.ask("again").await)?));
    assert_eq!(rig.outcome(7).await?[5..], ["Denied.", "No."]);
    assert_eq!(fs::read_to_string(rig.cluster.workspace().join("count.txt"))?, "ran\n");
    Ok(())
}

#[tokio::test]
async fn a_failed_turn_and_an_expired_approval_are_told_to_the_chat() -> Result<()> {
    let rig = Rig::new(Kind::Telegram, run_or_fail).await?;
    rig.cluster.set_env("RESURGO_RECOVERY__APPROVAL_TTL", "100ms");
    rig.boot().await?;
    assert!(rig.ask("fail").await.contains("no such model"));
    rig.say("run");
    assert!(rig.outcome(3).await?[2].contains("approval expired"));
    Ok(())
}

#[tokio::test]
async fn a_tombstoned_chat_is_told_once_and_reminded_once_until_it_starts_anew() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    rig.say("slow");
    for calls in 1..=4 {
        rig.model.wait_for_count("slow", calls).await?;
        rig.cluster.gateway.restart().await?;
    }
    rig.hear(DIRECT, 1).await;
    for text in ["one", "two", "/new", "three"] {
        rig.say(text);
    }
    let [told, reminded, rest @ ..] = &rig.outcome(4).await?[..] else { unreachable!() };
    assert!(told.contains("abandoned") && reminded.contains("Send /new"), "{told} {reminded}");
    assert_eq!(rest, ["Started a new conversation.", "re three"]);
    Ok(())
}
