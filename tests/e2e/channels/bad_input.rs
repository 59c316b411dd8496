//! Each kind of trouble gets a clear status or reply, and stalls nothing.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::{Method, Response};
use resurgo_service::clock;
use resurgo_test_support::{
    platforms::{CANARY, Call, Chat, Fault, Kind, Ledger, Media, Said, Sender, Webhook},
    wait::eventually,
};

use super::rig::{DIRECT, GROUP, Rig, reply};

const HELLO: &str =
    r#"{"type": "message", "data": {"chat": "direct-1", "sender": "user-1", "text": "hi"}}"#;

async fn until_gauges_show(rig: &Rig, wanted: f64) -> Result<()> {
    let account = [("account", rig.platform.account())];
    let probe = async || {
        let up = rig.cluster.coordinator.metric("resurgo_channel_up", &account).await?;
        let healthy = rig.cluster.gateway.metric("resurgo_channel_healthy", &account).await?;
        ensure!([up, healthy] == [wanted; 2], "they are {up} and {healthy}");
        Ok(())
    };
    eventually("the gauges", probe).await
}

on!(chats: a_wrong_token_is_reported_everywhere_and_shown_nowhere);
async fn a_wrong_token_is_reported_everywhere_and_shown_nowhere(kind: Kind) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.cluster.gateway.set_env("RUST_LOG", "debug");
    rig.platform.env().iter().for_each(|(name, it)| rig.cluster.set_env(name, format!("{it}x")));
    rig.cluster.boot().await?;
    rig.until_channel("the problem", |channel| channel.problem.contains("check the")).await?;
    for command in ["status", "doctor"] {
        let output = rig.cluster.try_cli(&[command]).await?;
        assert!(output.stdout.contains("check the"), "{output:#?}");
        assert!(!format!("{output:?}").contains(CANARY));
    }
    rig.cluster.coordinator.restart().await?;
    rig.until_channel("it again", |channel| channel.problem.contains("check the")).await?;
    until_gauges_show(&rig, 0.0).await?;

    rig.cluster.gateway.stop().await?;
    rig.platform.env().iter().for_each(|(name, secret)| rig.cluster.set_env(name, secret));
    rig.cluster.gateway.start().await?;
    rig.stage().listening().await;
    assert_eq!(rig.ask("mended").await, "re mended");
    until_gauges_show(&rig, 1.0).await
}

#[tokio::test]
async fn a_missing_token_stops_the_start_and_names_its_variable() -> Result<()> {
    let rig = Rig::new(Kind::Telegram, reply).await?;
    rig.configure("token_env = 'NO_SUCH_TOKEN'")?;
    let output = rig.cluster.try_cli(&["gateway"]).await?;
    assert!(output.code != Some(0) && output.stderr.contains("NO_SUCH_TOKEN"), "{output:#?}");
    Ok(())
}

#[tokio::test]
async fn a_second_poller_shows_in_the_status_until_it_stops() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    rig.stage().fail(Call::Receive, Fault::Conflict, usize::MAX);
    rig.say("hello");
    rig.until_channel("the conflict", |it| it.problem.contains("another program")).await?;
    rig.stage().heal();
    assert_eq!(rig.outcome(1).await?, ["re hello"]);
    rig.until_channel("its end", |channel| channel.problem.is_empty()).await
}

#[tokio::test]
async fn a_poller_pauses_longer_after_each_conflict() -> Result<()> {
    let rig = Rig::new(Kind::Telegram, reply).await?;
    rig.stage().fail(Call::Receive, Fault::Conflict, 4);
    let began = Instant::now();
    rig.cluster.boot().await?;
    assert_eq!(rig.ask("hello").await, "re hello");
    assert!(began.elapsed() >= Duration::from_millis(200 + 400 + 800 + 1600));
    Ok(())
}

on!(chats: a_poll_that_is_never_answered_times_out_and_loses_nothing);
async fn a_poll_that_is_never_answered_times_out_and_loses_nothing(kind: Kind) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.cluster.set_env("RESURGO_CHANNELS__TIMEOUT", "2s");
    rig.boot().await?;
    rig.stage().fail(Call::Receive, Fault::Hang, usize::MAX);
    rig.until_channel("the stall", |channel| channel.problem.contains("timed out")).await?;
    rig.say("hello");
    rig.stage().heal();
    assert_eq!(rig.hear(DIRECT, 1).await[0], "re hello");
    rig.until_channel("its end", |channel| channel.problem.is_empty()).await
}

on!(Telegram, Slack, Matrix, Webhook: strangers_odd_events_and_other_media_never_reach_the_model);
async fn strangers_odd_events_and_other_media_never_reach_the_model(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    let strange = Chat::Direct(2);
    for chat in [strange, strange, GROUP] {
        rig.stage().say(Said { sender: Sender::Stranger, ..Said::new(chat, "let me in") });
    }
    for media in [Media::UnknownEvent, Media::Video] {
        rig.stage().say(Said { media: Some(media), ..Said::new(DIRECT, "look") });
    }
    rig.say("hello");

    let only_text = "I can read only text and photos, so I skipped that.";
    assert_eq!(rig.outcome(2).await?, [only_text, "re hello"]);
    let ledger = rig.stage().until("the acknowledgements", Ledger::all_acknowledged).await;
    let [told] = &[ledger.texts(strange), ledger.texts(GROUP)].concat()[..] else {
        panic!("not told once: {ledger:#?}")
    };
    assert!(told.contains(&rig.platform.sender_id(Sender::Stranger)), "{told}");
    assert_eq!(rig.model.ledger().requests.len(), 1);
    Ok(())
}

on!(chats: a_photo_that_cannot_be_fetched_gets_a_line);
async fn a_photo_that_cannot_be_fetched_gets_a_line(kind: Kind) -> Result<()> {
    let rig = Rig::start(kind, reply).await?;
    rig.stage().fail(Call::Download, Fault::Unavailable, usize::MAX);
    let photo = Said { media: Some(Media::Photo), ..Said::new(DIRECT, "look") };
    assert!(rig.answer_to(photo).await.contains("send it again"));
    assert_eq!(rig.ask("hello").await, "re hello");
    Ok(())
}

on!(chats: a_download_that_hangs_is_given_up_and_not_tried_again);
async fn a_download_that_hangs_is_given_up_and_not_tried_again(kind: Kind) -> Result<()> {
    let rig = Rig::new(kind, reply).await?;
    rig.cluster.set_env("RESURGO_CHANNELS__TIMEOUT", "6s");
    rig.boot().await?;
    rig.stage().fail(Call::Download, Fault::Hang, 1);
    rig.stage().say(Said { media: Some(Media::Photo), ..Said::new(DIRECT, "look") });
    rig.say("hello");
    let [line, answer] = &rig.outcome(2).await?[..] else { panic!("not two messages") };
    assert!(line.contains("send it again") && answer == "re hello", "{line}");
    Ok(())
}

#[tokio::test]
async fn an_encrypted_room_is_told_once_that_it_is_not_supported() -> Result<()> {
    let rig = Rig::start(Kind::Matrix, reply).await?;
    for _ in 0..2 {
        rig.stage().say(Said { media: Some(Media::Encrypted), ..Said::new(DIRECT, "") });
    }
    rig.say("hello");
    let [notice, answer] = &rig.outcome(2).await?[..] else { panic!("not two messages") };
    assert!(notice.contains("not supported") && answer == "re hello");
    Ok(())
}

async fn post(rig: &Rig, name: &str, age: i64, signed: &str, sent: &str) -> Result<Response> {
    let headers = Webhook::sign("msg_1", clock::now().0 / 1000 - age, signed);
    let request = rig.cluster.gateway.request(Method::POST, &format!("/webhooks/{name}"));
    Ok(request.headers(headers).body(sent.to_owned()).send().await?)
}

#[tokio::test]
async fn a_forged_replayed_or_malformed_webhook_starts_no_turn() -> Result<()> {
    let rig = Rig::start(Kind::Webhook, reply).await?;
    let (altered, reflected) = (HELLO.replace("hi", "ho"), HELLO.replace("message", "reply"));
    let no_chat = HELLO.replace("direct-1", "");
    for (name, age, signed, sent, status, hint) in [
        ("test", 0, HELLO, altered.as_str(), 401, "signature invalid"),
        ("test", 600, HELLO, HELLO, 401, "too old"),
        ("test", 0, &reflected, &reflected, 422, "expected `message`"),
        ("test", 0, &no_chat, &no_chat, 422, "`chat`"),
        ("other", 0, HELLO, HELLO, 404, "channels.webhook"),
        ("test", 0, HELLO, HELLO, 202, ""),
        ("test", 0, HELLO, HELLO, 202, ""),
    ] {
        let response = post(&rig, name, age, signed, sent).await?;
        assert_eq!(response.status(), status);
        assert!(response.text().await?.contains(hint), "{hint}");
    }
    assert_eq!(rig.outcome(1).await?, ["re hi"]);
    let forged = [("result", "forged")];
    assert_eq!(rig.cluster.gateway.metric("resurgo_channel_messages_total", &forged).await?, 2.0);
    Ok(())
}

#[tokio::test]
async fn a_webhooks_sender_is_asked_to_retry_while_nothing_can_be_stored() -> Result<()> {
    let rig = Rig::new(Kind::Webhook, reply).await?;
    rig.cluster.set_env("RESURGO_GATEWAY__COORDINATOR_WAIT", "200ms");
    rig.boot().await?;
    rig.cluster.coordinator.kill().await?;
    let response = post(&rig, "test", 0, HELLO, HELLO).await?;
    assert_eq!(response.status(), 503);
    assert_eq!(response.headers()["retry-after"], "1");
    Ok(())
}

#[tokio::test]
async fn an_account_that_leaves_the_config_leaves_the_status_and_the_metrics() -> Result<()> {
    let rig = Rig::start(Kind::Telegram, reply).await?;
    until_gauges_show(&rig, 1.0).await?;
    rig.cluster.gateway.stop().await?;
    rig.until_channel("its absence", |channel| channel.problem.contains("no gateway")).await?;

    rig.cluster.configure(rig.model.config())?;
    rig.cluster.gateway.start().await?;
    assert_eq!(rig.status().await?.channels, []);
    let probe = async || {
        ensure!(!rig.cluster.coordinator.metrics().await?.contains("telegram"));
        Ok(())
    };
    eventually("the series to go", probe).await
}
