//! `resurgo doctor` finds what is wrong, names the remedy, and repairs conflicts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use resurgo_proto::{SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, free_address, request},
    model::FakeModel,
    platforms::{Call, Chat, Fault, Kind, Said},
};
use serde_json::Value;
use tonic::Code;

use super::{at_rest, holding_model, tamper, with_channel};

/// Whether `exec` can be confined depends on the kernel that runs the test.
const NO_EXEC: &str = "[tools]\nexec = 'deny'\n";

/// The remedy for each problem, by its subject. The exit code must agree.
async fn problems(cluster: &Cluster, flags: &[&str]) -> Result<BTreeMap<String, String>> {
    let output = cluster.try_cli(&[&["doctor", "--json"], flags].concat()).await?;
    let report: Value = serde_json::from_str(&output.stdout)?;
    let findings = report["findings"].as_array().context("no findings")?;
    let failed = findings.iter().filter(|it| it["ok"] == false);
    let text = |finding: &Value, field| finding[field].as_str().unwrap_or_default().to_owned();
    let problems = BTreeMap::from_iter(failed.map(|it| (text(it, "subject"), text(it, "remedy"))));
    assert_eq!(output.code, Some(i32::from(!problems.is_empty())), "{output:?}");
    assert!(problems.values().all(|remedy| !remedy.is_empty()), "{problems:?}");
    Ok(problems)
}

async fn subjects(cluster: &Cluster, flags: &[&str]) -> Result<Vec<String>> {
    Ok(problems(cluster, flags).await?.into_keys().collect())
}

#[tokio::test]
async fn doctor_finds_a_dead_letter_an_absent_model_a_bad_token_and_a_typo() -> Result<()> {
    let model = FakeModel::echo().await?;
    let (platform, cluster) = with_channel(Kind::Telegram, &(model.config() + NO_EXEC)).await?;
    let stage = platform.stage();
    assert_eq!(subjects(&cluster, &[]).await?, ["coordinator", "gateway"]);
    cluster.boot().await?;
    stage.say(Said::new(Chat::Direct(1), "hello"));
    stage.until("a reply", |it| it.visible.len() == 1).await;
    assert_eq!(subjects(&cluster, &[]).await?, [""; 0]);
    assert_eq!((model.ledger().requests.len(), stage.ledger().send_requests), (1, 1));

    stage.fail(Call::Send, Fault::Refuse, usize::MAX);
    stage.say(Said::new(Chat::Direct(1), "again"));
    stage.until("a refused send", |it| it.send_requests > 1).await;
    at_rest(&cluster).await?;
    cluster.set_env("RESURGO_MODEL__BASE_URL", format!("http://{}/v1", free_address()));
    cluster.set_env("TELEGRAM_BOT_TOKEN", "99:a-token-that-was-revoked");
    assert_eq!(subjects(&cluster, &[]).await?, ["channel telegram", "deliveries", "model fake"]);

    cluster.configure("[modle]")?;
    assert_eq!(subjects(&cluster, &[]).await?, ["config"]);
    Ok(())
}

#[tokio::test]
async fn doctor_finds_a_hook_or_an_update_command_that_cannot_run() -> Result<()> {
    let cluster = Cluster::start(NO_EXEC).await?;
    let plain_file = cluster.workspace().join("script");
    std::fs::write(&plain_file, "")?;
    for (hook, update, broken) in [
        ("no-such-program", "/bin/sh", "hook"),
        ("sh", &plain_file.display().to_string(), "update"),
    ] {
        cluster.configure(format!(
            "{NO_EXEC}[hooks.before_agent_reply]\ncommand = [{hook:?}]\n\
             [gateway]\nupdate_command = [{update:?}]"
        ))?;
        assert_eq!(subjects(&cluster, &[]).await?, [broken]);
    }
    Ok(())
}

#[tokio::test]
async fn doctor_repairs_a_marker_that_conflicts_with_a_tombstone_and_keeps_the_tombstone()
-> Result<()> {
    let model = holding_model().await?;
    let cluster =
        Cluster::start(model.config() + NO_EXEC + "[gateway]\ndrain_timeout = '1ms'").await?;
    let client = cluster.client();
    client.send("s", "poison", "key").await?;
    model.wait_for_count("poison", 1).await?;
    cluster.gateway.stop().await?;
    cluster.coordinator.client().wait_for_state("s", SessionState::Interrupted).await?;
    cluster.coordinator.stop().await?;
    tamper(&cluster, "UPDATE sessions SET tombstoned = 1").await?;
    model.release();
    cluster.boot().await?;

    assert!(problems(&cluster, &[]).await?["conflicts"].contains("doctor --fix"));
    assert_eq!(subjects(&cluster, &["--fix"]).await?, ["tombstones"]);
    cluster.restart().await?;
    assert_eq!(subjects(&cluster, &[]).await?, ["tombstones"]);
    assert_eq!(client.ask("s", "poison", "key").await?.status(), TurnStatus::Abandoned);
    let refusal = client.call(request("s", "more", "")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);

    cluster.cli(&["sessions", "reset", "--tombstoned"]).await?;
    assert_eq!(subjects(&cluster, &[]).await?, [""; 0]);
    assert_eq!(model.count("poison"), 1);
    Ok(())
}
