//! The everyday commands: what they print, for people and as JSON, and how they fail.

use std::{fs, process::Stdio};

use anyhow::{Context, Result};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, Cluster, Output, Signal},
    model::{Answer, FakeModel},
    wait::in_time,
};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

#[track_caller]
fn assert_fails(output: &Output, code: i32, cause: &str) {
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(output.code == Some(code) && said.contains(cause), "{output:#?}");
}

#[tokio::test]
async fn each_command_prints_for_people_and_as_json() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text("Hello.")).await?;
    let cluster = Cluster::start(model.config()).await?;
    let send = ["send", "--session", "work", "--key", "k", "good", "morning"];
    assert_eq!(cluster.cli(&send).await?, "Hello.\n");

    for (command, words, pointer, value) in [
        (&send[..], "Hello.", "/duplicate", json!(true)),
        (&["history", "work"], "user    good morning", "/entries/1/response/text", json!("Hello.")),
        (&["status"], "Coordinator: ready", "/gateways/0/name", json!("a")),
        (&["sessions"], "work     idle", "/sessions/0/state", json!("SESSION_STATE_IDLE")),
        (&["sessions", "--state", "running"], "No sessions.", "/sessions", json!([])),
        (&["explain", "work"], "is idle", "/turns/0/status", json!("TURN_STATUS_COMPLETED")),
        (&["usage"], "1 call, 100 tokens in, 10 out", "/rows/0/model", json!("fake")),
        (&["token"], ADMIN_TOKEN, "/token", json!(ADMIN_TOKEN)),
        (&["restart"], "Gateway a is back.", "/gateway", json!("a")),
    ] {
        let printed = cluster.cli(command).await?;
        assert!(printed.contains(words), "{command:?} printed:\n{printed}");
        let printed = cluster.cli_json(command).await?;
        assert_eq!(printed.pointer(pointer), Some(&value), "{command:?} printed:\n{printed:#}");
    }
    assert_eq!(model.count("good morning"), 1);
    Ok(())
}

#[tokio::test]
async fn send_takes_standard_input_and_an_image() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::start(model.config()).await?;
    fs::write(cluster.scratch().join("photo.dat"), b"\x89PNG and pixels")?;

    let mut send = cluster.command(&["send", "--image", "photo.dat", "-"]);
    let mut send = send.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    send.stdin.take().context("no pipe")?.write_all("two\nlines \u{1b}[2J\n".as_bytes()).await?;
    let printed = String::from_utf8(in_time("send", send.wait_with_output()).await??.stdout)?;
    assert!(printed.ends_with("two\nlines \\u{1b}[2J\n"), "{printed:?}");
    assert!(model.ledger().requests[0].messages[0].images[0].starts_with("data:image/png;"));
    Ok(())
}

#[tokio::test]
async fn send_rides_out_a_kill_of_both_services() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let crash = async {
        model.wait_for_count("hello", 1).await?;
        cluster.restart().await?;
        model.release();
        anyhow::Ok(())
    };
    let (reply, ()) = tokio::try_join!(cluster.cli(&["send", "hello"]), crash)?;
    assert!(reply.ends_with("hello\n"));
    assert_eq!(cluster.client().explain("main").await?.turns.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_failed_command_names_its_cause_and_has_its_own_exit_code() -> Result<()> {
    let model = FakeModel::start(|_| Answer::error(401, "no such key")).await?;
    let cluster = Cluster::start(model.config()).await?;
    for (command, code, cause) in [
        (&["send", "--key", "k", "hello"][..], 3, "no such key"),
        (&["send", "--key", "k", "goodbye"], 1, "use a new key"),
        (&["send", " "], 1, "the message is empty"),
        (&["send", "--model", "other", "hello"], 1, "use one of fake"),
        (&["send", "--image", "home/resurgo.toml"], 1, "no PNG"),
        (&["send"], 2, "Usage:"),
        (&["explain", "nobody"], 1, "there is no session \"nobody\""),
        (&["breaker", "clear", &"g".repeat(5000)], 1, &format!("named {:?}", "g".repeat(200))),
        (&["history", "nobody"], 1, "there is no session \"nobody\""),
        (&["sessions", "delete", "nobody"], 1, "there is no session"),
        (&["restart", "b"], 1, "no gateway named \"b\""),
        (&["restart", "--update"], 1, "gateway.update_command"),
        (&["status", "--url", "localhost"], 1, "is not a URL"),
    ] {
        assert_fails(&cluster.try_cli(command).await?, code, cause);
    }
    cluster.set_env("RESURGO_ADMIN_TOKEN", "not-the-token-of-the-services");
    for command in [&["send", "hello"][..], &["sessions"], &["status"]] {
        assert_fails(&cluster.try_cli(command).await?, 1, "RESURGO_ADMIN_TOKEN");
    }
    Ok(())
}

#[tokio::test]
async fn a_look_at_the_state_does_not_wait_for_a_service_that_is_down() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.cli(&["send", "hello"]).await?;
    let looks = [&["status"][..], &["sessions"], &["explain", "main"]];

    cluster.gateway.stop().await?;
    assert!(cluster.try_cli(&["status"]).await?.stdout.contains("none is taking work"));
    assert!(cluster.cli(&["explain", "main"]).await?.contains("completed"));

    cluster.coordinator.signal(Signal::STOP)?;
    for look in looks {
        let output = cluster.try_cli(&[look, &["--down-after", "50ms"]].concat()).await?;
        assert_fails(&output, 1, "no answer in 50ms");
    }
    cluster.coordinator.kill().await?;
    for look in looks {
        assert_fails(&cluster.try_cli(look).await?, 1, "start it with `resurgo up`");
    }
    let status: Value =
        serde_json::from_str(&cluster.try_cli(&["status", "--json"]).await?.stdout)?;
    assert!(status["problem"].as_str().is_some_and(|problem| problem.contains("is down")));
    Ok(())
}

#[tokio::test]
async fn no_command_makes_a_database_in_place_of_a_coordinator_that_is_elsewhere() -> Result<()> {
    let cluster = Cluster::new("")?;
    cluster.set_env("RESURGO_GATEWAY__COORDINATOR_URL", cluster.another_coordinator("far").url());
    for command in [&["send", "--local", "hello"][..], &["doctor", "--fix"]] {
        assert_fails(&cluster.try_cli(command).await?, 1, "is down");
    }
    assert!(!cluster.home().join("resurgo.db").exists());
    Ok(())
}

#[tokio::test]
async fn tokens_are_made_once_and_differ_by_role() -> Result<()> {
    let cluster = Cluster::new("a broken config does not matter")?;
    cluster.set_env("RESURGO_ADMIN_TOKEN", "");
    cluster.set_env("RESURGO_CHAT_TOKEN", "");
    let admin = cluster.cli(&["token"]).await?;
    assert_eq!(cluster.cli(&["token", "--role", "admin"]).await?, admin);
    assert_ne!(cluster.cli(&["token", "--role", "chat"]).await?, admin);
    assert_fails(&cluster.try_cli(&["token", "--role", "root"]).await?, 2, "peer");
    Ok(())
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() -> Result<()> {
    let cluster = Cluster::new("")?;
    for shell in ["bash", "zsh", "fish"] {
        let script = cluster.cli(&["completions", shell]).await?;
        assert!(script.contains("explain") && script.contains("keep-history"), "{shell}");
    }
    Ok(())
}
