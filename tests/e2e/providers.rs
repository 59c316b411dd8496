//! A provider that errors, stalls or cuts its stream, with and without a fallback.

use std::io::ErrorKind;

use anyhow::Result;
use resurgo_proto::{Image, SendMessageRequest, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, free_address, request},
    model::{Answer, FakeModel, ModelRequest},
    wait::in_time,
};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpListener};

use crate::watching::until_completed;

/// Each fault, and what a user is told of it.
const FAULTS: [(&str, &str); 5] = [
    ("refuse", "HTTP 401: the key was revoked"),
    ("crash", "HTTP 500: out of order"),
    ("throttle", "it asks to wait 30m"),
    ("cut", "its stream was cut"),
    ("garble", "token limit"),
];

fn faulty(request: &ModelRequest) -> Answer {
    let write = || Answer::call("write_file", json!({ "path": "note.txt", "content": "" }));
    match request.user_text().rsplit(' ').next().unwrap_or_default() {
        "refuse" => Answer::error(401, "the key was revoked"),
        "crash" => Answer::error(500, "out of order"),
        "throttle" => Answer::error(429, "slow down").header("retry-after", "1800"),
        "cut" => write().then_cut(),
        "garble" => write().then_token_limit(),
        "stall" => Answer::text("a token").then_keep_alives(),
        "hang" => Answer::default().held(),
        "stumble" if request.attempt == 1 => Answer::text("half of ").then_cut(),
        "stumble" if request.attempt == 2 => Answer::error(429, "busy"),
        _ => Answer::text("the primary's answer"),
    }
}

fn as_fallback(model: &FakeModel) -> String {
    format!("[[model.fallbacks]]\nname = 'spare'\nbase_url = '{}'\n", model.base_url())
}

#[tokio::test]
async fn a_turn_fails_with_the_providers_reason_and_the_session_stays_usable() -> Result<()> {
    let model = FakeModel::start(faulty).await?;
    let cluster = Cluster::start(model.config() + "retry_for = '300ms'").await?;
    let client = cluster.client();
    for (fault, reason) in FAULTS {
        let turn = client.ask("s", fault, "").await?;
        assert!(turn.status() == TurnStatus::Failed && turn.reply.contains(reason), "{turn:?}");
    }
    assert_eq!(client.ask("s", "hello", "").await?.status(), TurnStatus::Completed);
    assert_eq!((model.count("refuse"), model.count("throttle")), (1, 1));
    assert!(!cluster.workspace().join("note.txt").exists(), "a broken answer's call ran");
    Ok(())
}

#[tokio::test]
async fn a_provider_that_stalls_or_is_not_there_fails_the_turn_by_itself() -> Result<()> {
    let model = FakeModel::start(faulty).await?;
    let absent =
        format!("[[model.fallbacks]]\nname = 'gone'\nbase_url = 'http://{}'", free_address());
    let cluster = Cluster::start(model.config() + "progress_timeout = '200ms'\n" + &absent).await?;
    for fault in ["stall", "hang"] {
        let turn = cluster.client().ask("s", fault, "").await?;
        assert_eq!(turn.status(), TurnStatus::Failed);
        assert!(turn.reply.contains("200ms") && turn.reply.contains("refused"), "{turn:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_passing_fault_is_retried_and_no_text_is_doubled() -> Result<()> {
    let model = FakeModel::start(faulty).await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut events = cluster.client().watch("s", None).await?;
    let turn = cluster.client().ask("s", "stumble", "").await?;
    let shown = until_completed(&mut events, &turn.turn_id).await?;
    assert_eq!([turn.reply, shown.streamed], ["the primary's answer"; 2]);
    assert_eq!(model.count("stumble"), 3);
    Ok(())
}

#[tokio::test]
async fn the_fallback_answers_whatever_fails_the_primary_and_no_text_is_doubled() -> Result<()> {
    let model = FakeModel::start(faulty).await?;
    let spare = FakeModel::start(|_| Answer::text("the spare's answer")).await?;
    let impatient = "retry_for = '300ms'\nprogress_timeout = '500ms'\n";
    let cluster = Cluster::start(model.config() + impatient + &as_fallback(&spare)).await?;
    let mut events = cluster.client().watch("s", None).await?;

    for fault in FAULTS.map(|(fault, _)| fault).into_iter().chain(["stall", "hang"]) {
        let turn = cluster.client().ask("s", fault, "").await?;
        let shown = until_completed(&mut events, &turn.turn_id).await?;
        assert_eq!([turn.reply, shown.streamed], ["the spare's answer"; 2], "{fault}");
    }
    let usage = cluster.cli_json(&["usage"]).await?;
    assert_eq!(
        (&usage["rows"][0]["model"], &usage["rows"][0]["calls"]),
        (&json!("spare"), &json!("7"))
    );
    Ok(())
}

/// Only the model `spare` takes images.
fn blind(request: &ModelRequest) -> Answer {
    let has_images = request.messages.iter().any(|message| !message.images.is_empty());
    match (has_images, request.model.as_str()) {
        (true, "spare") => Answer::text("A cat."),
        (true, _) if request.asks("slow") && request.attempt == 1 => Answer::default().held(),
        (true, _) => Answer::error(500, "image input is not supported"),
        (false, _) => Answer::text(&request.messages[0].text),
    }
}

fn photo(text: &str) -> SendMessageRequest {
    let images = vec![Image { media_type: "image/png".into(), data: "pixels".into() }];
    SendMessageRequest { images, wait: true, ..request("s", text, "photo") }
}

#[tokio::test]
async fn a_model_that_cannot_see_continues_a_session_with_images() -> Result<()> {
    let model = FakeModel::start(blind).await?;
    let cluster = Cluster::start(model.config() + &as_fallback(&model)).await?;
    assert_eq!(cluster.client().call(photo("look")).await?.reply, "A cat.");
    let reply = cluster.client().ask("s", "thanks", "").await?.reply;
    assert!(reply.ends_with("look\n[The images of this message are left out.]"), "{reply}");
    Ok(())
}

#[tokio::test]
async fn an_image_that_is_refused_after_a_restart_fails_only_its_own_turn() -> Result<()> {
    let model = FakeModel::start(blind).await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().call(SendMessageRequest { wait: false, ..photo("slow") }).await?;
    model.wait_for_count("slow", 1).await?;
    cluster.gateway.restart().await?;
    assert_eq!(cluster.client().insist(photo("slow")).await?.status(), TurnStatus::Failed);
    assert_eq!(cluster.client().ask("s", "hello", "").await?.status(), TurnStatus::Completed);
    Ok(())
}

#[tokio::test]
async fn a_killed_gateway_resets_its_model_calls_and_so_leaves_their_ports_free() -> Result<()> {
    let server = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1", server.local_addr()?);
    let cluster = Cluster::start(format!("[model]\nname = 'mute'\nbase_url = '{url}'")).await?;
    cluster.client().send("s", "hello", "").await?;
    let (mut call, _) = in_time("the model call", server.accept()).await??;

    cluster.gateway.kill().await?;
    let end = in_time("its end", call.read_to_end(&mut Vec::new())).await?;
    assert_eq!(end.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    Ok(())
}
