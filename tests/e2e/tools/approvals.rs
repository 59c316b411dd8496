//! An approval is durable, works once, and is bound to its call.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use resurgo_proto::{DecideApprovalRequest, ListApprovalsRequest, TaskState, entry::Body};
use resurgo_service::clock;
use resurgo_test_support::{
    cluster::CHAT_TOKEN,
    mcp::FakeMcp,
    platforms::{Chat, Kind, Said, Sender},
    postgres::Postgres,
    wait::{in_time, until},
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tonic::Code;

use super::rig::{GATE, Rig, SESSION, assert_says, exec, plan};

const COUNT: &str = "echo x >> f; echo done";

#[tokio::test]
async fn an_approval_survives_a_kill_of_both_services_and_runs_its_call_once() -> Result<()> {
    let rig = Rig::start("").await?;
    let turn = rig.begin(plan(&[exec(COUNT)])).await?;
    let asked = rig.approval().await?;
    assert_eq!(asked.arguments, json!({ "command": COUNT }).to_string());
    rig.cluster.restart().await?;
    assert_eq!((&rig.approval().await?, rig.file("f").as_str()), (&asked, ""));

    let approve = format!("/approve {}", asked.approval_id);
    assert_eq!(rig.say(&approve).await?, "Approved.");
    assert_says(&rig.say(&approve).await?, "Nothing was done");
    assert_says(&rig.results(&turn).await?[0], "done");
    assert_eq!((rig.file("f").as_str(), rig.model.count("plan")), ("x\n", 2));
    Ok(())
}

#[tokio::test]
async fn the_same_call_again_needs_its_own_approval_and_a_denial_reaches_the_model() -> Result<()> {
    let rig = Rig::start("").await?;
    let turn = rig.begin(plan(&[exec(COUNT), exec(COUNT)])).await?;
    let approve_first = format!("/approve {}", rig.approval().await?.approval_id);
    rig.say(&approve_first).await?;
    let second = rig.approval().await?.approval_id;
    assert_says(&rig.say(&approve_first).await?, "Nothing was done");
    assert_eq!(rig.say(&format!("/deny {second}")).await?, "Denied.");
    assert_says(&rig.results(&turn).await?[1], "denied");
    assert_eq!(rig.file("f"), "x\n");
    Ok(())
}

#[tokio::test]
async fn a_stale_approval_gives_the_resend_notice_and_cannot_clear_a_later_call() -> Result<()> {
    let rig = Rig::start("[recovery]\napproval_ttl = \"100ms\"").await?;
    let first = plan(&[exec(COUNT)]);
    assert_says(&rig.resend_notice(&first).await?, "approval expired");
    let entries = rig.cluster.client().entries(SESSION).await?;
    let stale = entries.iter().find_map(|entry| match &entry.body {
        Some(Body::ApprovalRequest(request)) => Some(&request.approval_id),
        _ => None,
    });

    rig.configure("")?;
    rig.cluster.restart().await?;
    rig.begin(plan(&[exec(COUNT)])).await?;
    let later = rig.approval().await?;
    assert_says(&rig.say(&format!("/approve {}", stale.context("no request")?)).await?, "expired");
    assert_eq!((rig.approval().await?, rig.file("f").as_str()), (later, ""));
    Ok(())
}

#[tokio::test]
async fn an_approval_that_goes_stale_while_everything_is_down_gives_the_notice() -> Result<()> {
    let rig = Rig::new("[recovery]\napproval_ttl = \"1s\"").await?;
    let turn = plan(&[exec(COUNT)]);
    rig.crash_after_commit_of("approval_request", &turn).await?;
    let stale = clock::now() + Duration::from_secs(1);
    until("the approval to go stale", || clock::now() > stale).await?;

    rig.cluster.boot().await?;
    assert_says(&rig.resend_notice(&turn).await?, "never started");
    assert_eq!(rig.file("f"), "");
    Ok(())
}

#[tokio::test]
async fn a_chat_token_cannot_approve_even_a_call_of_its_own() -> Result<()> {
    let rig = Rig::start("[tools]\nguest = [\"exec\"]").await?;
    let guest = rig.cluster.gateway.client_with(CHAT_TOKEN);
    guest.insist(plan(&[exec(COUNT)])).await?;
    let asked = rig.approval().await?;

    let answer = guest.ask(SESSION, &format!("/approve {}", asked.approval_id), "").await?;
    assert_says(&answer.reply, "Only an owner");
    for node in [&rig.cluster.gateway, &rig.cluster.coordinator] {
        let mut admin = node.client_with(CHAT_TOKEN).admin();
        let request =
            DecideApprovalRequest { approval_id: asked.approval_id.clone(), approve: true };
        let decided = admin.decide_approval(request).await.unwrap_err();
        let listed = admin.list_approvals(ListApprovalsRequest::default()).await.unwrap_err();
        assert_eq!([decided.code(), listed.code()], [Code::PermissionDenied; 2]);
    }
    assert_eq!((rig.approval().await?, rig.file("f").as_str()), (asked, ""));
    Ok(())
}

#[tokio::test]
async fn an_approved_call_that_a_kill_interrupts_is_not_run_again() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&shop.config()).await?;
    let turn = rig.begin(plan(&[("shop__slow", json!({}))])).await?;
    let approve = format!("/approve {}", rig.approval().await?.approval_id);
    assert!(shop.calls().is_empty());
    rig.say(&approve).await?;
    shop.wait_for_calls(1).await?;
    rig.cluster.restart().await?;

    let notice = rig.resend_notice(&turn).await?;
    assert!(notice.contains("shop__slow") && notice.contains("may have run"), "{notice}");
    assert_says(&rig.say(&approve).await?, "Nothing was done");
    assert_eq!(shop.calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_open_approval_delays_no_drain_and_an_operator_answers_it_meanwhile() -> Result<()> {
    let rig = Rig::start("").await?;
    let turn = rig.begin(plan(&[exec(COUNT), exec("echo y >> f")])).await?;
    let id = rig.approval().await?.approval_id;
    rig.cluster.gateway.stop().await?;

    let listed = rig.cluster.cli(&["approvals"]).await?;
    assert_says(&listed, &format!("Approval {id} asks to run exec\n  command: {COUNT}\n"));
    rig.cluster.cli(&["approvals", "approve", &id]).await?;
    assert_says(&rig.cluster.cli(&["approvals"]).await?, "No approvals");
    let again = rig.cluster.try_cli(&["approvals", "approve", &id]).await?;
    assert!(again.code == Some(1) && again.stderr.contains("has been answered"), "{again:?}");

    rig.cluster.gateway.start().await?;
    rig.cluster.cli(&["approvals", "deny", &rig.approval().await?.approval_id]).await?;
    assert_says(&rig.results(&turn).await?[1], "denied");
    assert_eq!(rig.file("f"), "x\n");
    Ok(())
}

#[tokio::test]
async fn the_chat_shows_the_exact_command_and_runs_it_only_on_a_yes() -> Result<()> {
    let rig = Rig::start("").await?;
    let mut chat = rig.cluster.command(&["chat", "--session", SESSION]);
    let mut chat = chat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut keyboard = chat.stdin.take().context("no input")?;
    let mut screen = BufReader::new(chat.stdout.take().context("no output")?).lines();

    let turn = plan(&[exec("echo first >> f"), exec("echo second >> f #\rls")]);
    for (typed, shown) in [
        (turn.text.as_str(), "command: echo first >> f"),
        ("y", r"command: echo second >> f #\rls"),
        ("", "never started.\"]"),
    ] {
        keyboard.write_all(format!("{typed}\n").as_bytes()).await?;
        while !in_time(shown, screen.next_line()).await??.context("it ended")?.ends_with(shown) {}
    }
    drop(keyboard);
    assert!(in_time("the chat to end", chat.wait()).await??.success());
    assert_eq!(rig.file("f"), "first\n");
    Ok(())
}

#[tokio::test]
async fn in_a_group_the_request_is_posted_and_only_an_owner_can_answer_it() -> Result<()> {
    let telegram = Kind::Telegram.start().await;
    let rig = Rig::new(&telegram.config()).await?;
    telegram.env().into_iter().for_each(|(name, value)| rig.cluster.set_env(name, value));
    rig.cluster.boot().await?;
    let (stage, group) = (telegram.stage(), Chat::Group(1));
    let exchange = async |sender, text: &str, answer: &str| {
        stage.say(Said { sender, ..Said::new(group, text) });
        stage.until(answer, |ledger| ledger.texts(group).concat().contains(answer)).await;
    };

    stage.listening().await;
    exchange(Sender::Owner, &plan(&[exec(COUNT)]).text, "The agent asks to run").await;
    let approve = format!("/approve {}", rig.approval().await?.approval_id);
    assert_says(stage.ledger().texts(group)[0], &approve);
    exchange(Sender::Guest, &approve, "Only an owner").await;
    assert_eq!(rig.file("f"), "");
    exchange(Sender::Owner, &approve, "exit status: 0").await;
    assert_eq!(rig.file("f"), "x\n");
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_an_approval_and_its_command_each_survive_a_kill() -> Result<()> {
    let (rig, postgres) = (Rig::new("").await?, Postgres::start()?);
    rig.cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", postgres.database()?);
    rig.cluster.boot().await?;
    let command = format!("echo x >> f; echo $PPID > keeper; {GATE}; printf 'a\\0b'");
    let turn = rig.begin(plan(&[exec(&command)])).await?;
    let id = rig.approval().await?.approval_id;
    rig.cluster.restart().await?;
    rig.say(&format!("/approve {id}")).await?;
    rig.process("keeper").await?;
    rig.cluster.restart().await?;
    rig.open_gate()?;

    assert_says(&rig.results(&turn).await?[0], "a\0b");
    assert_says(&rig.task(TaskState::Succeeded).await?.detail, "a\0b");
    assert_eq!(rig.file("f"), "x\n");
    Ok(())
}
