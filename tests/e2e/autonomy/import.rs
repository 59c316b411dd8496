//! Taking over the `restart-sentinel.json` that OpenClaw leaves behind.

use std::{fs, path::PathBuf};

use anyhow::Result;
use resurgo_core::openclaw::SENTINEL_BYTES;
use resurgo_test_support::{
    cluster::Cluster,
    model::FakeModel,
    platforms::{Chat, Kind},
};
use serde_json::json;

use super::{at_rest, reports, system_inputs, with_channel};

fn sentinel(session_key: &str, message: &str) -> String {
    let payload = json!({
        "kind": "update",
        "status": "ok",
        "ts": 1_700_000_000_000_i64,
        "sessionKey": session_key,
        "message": message,
        "continuation": { "kind": "agentTurn", "message": "carry on" },
    });
    json!({ "version": 1, "payload": payload }).to_string()
}

fn padded(content: &str, size: usize) -> String {
    content.to_owned() + &" ".repeat(size - content.len())
}

fn leave(cluster: &Cluster, content: &str) -> Result<PathBuf> {
    let path = cluster.home().join("restart-sentinel.json");
    fs::write(&path, content)?;
    Ok(path)
}

#[tokio::test]
async fn a_sentinel_is_imported_at_start_once_though_a_crash_leaves_its_file() -> Result<()> {
    let model = FakeModel::echo().await?;
    let (platform, cluster) = with_channel(Kind::Telegram, &model.config()).await?;
    let chat = Chat::Direct(1);
    let key = format!("agent:main:telegram:direct:{}", platform.chat_id(chat));
    let path = leave(&cluster, &sentinel(&key, "Now at 2.0."))?;
    cluster.gateway.spawn(&[])?;
    cluster.coordinator.spawn_failing_at("coordinator.after_commit.sentinel_done")?;
    cluster.coordinator.exited().await?;
    assert!(path.exists());

    // The row that exists wins.
    leave(&cluster, &sentinel(&key, "Something else."))?;
    cluster.coordinator.start().await?;
    cluster.gateway.ready().await?;
    assert!(!path.exists());
    at_rest(&cluster).await?;
    let ledger = platform.stage().ledger();
    let ["OpenClaw's update succeeded. Now at 2.0.", continued] = ledger.texts(chat)[..] else {
        panic!("the chat shows {:#?}", ledger.visible)
    };
    assert!(continued.ends_with("carry on"));
    // The file proves nobody's authority.
    assert!(model.ledger().requests[0].tools.is_empty());
    Ok(())
}

#[tokio::test]
async fn doctor_imports_a_sentinel_of_the_largest_size_only_when_asked_to_fix() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let path = leave(&cluster, &padded(&sentinel("agent:main:main", "Done."), SENTINEL_BYTES))?;
    let looked = cluster.try_cli(&["doctor"]).await?;
    assert!(looked.code == Some(1) && looked.stdout.contains("doctor --fix"), "{looked:?}");
    assert!(path.exists());

    let fixed = cluster.try_cli(&["doctor", "--fix"]).await?;
    assert!(fixed.stdout.contains("imported and removed") && !path.exists(), "{fixed:?}");
    assert_eq!(reports(&cluster, "main", 1).await?, ["OpenClaw's update succeeded. Done."]);
    Ok(())
}

#[tokio::test]
async fn doctor_imports_a_sentinel_while_no_service_runs() -> Result<()> {
    let cluster = Cluster::new("")?;
    let path = leave(&cluster, &sentinel("agent:main:main", "Done."))?;
    let fixed = cluster.try_cli(&["doctor", "--fix"]).await?;
    assert!(fixed.stdout.contains("imported and removed") && !path.exists(), "{fixed:?}");

    cluster.boot().await?;
    assert_eq!(system_inputs(&cluster, "main").await?, ["carry on"]);
    Ok(())
}

#[tokio::test]
async fn a_malformed_or_oversized_sentinel_is_reported_and_left_alone() -> Result<()> {
    let cluster = Cluster::new("")?;
    leave(&cluster, "{")?;
    cluster.boot().await?;
    cluster.gateway.wait_for_log("restart-sentinel.json is malformed").await?;

    let valid = sentinel("agent:main:main", "Done.");
    for (content, cause) in [
        (valid[..40].to_owned(), "EOF"),
        (valid.replace(r#""version":1"#, r#""version":2"#), "version is 2"),
        (valid.replace("update", "upgrade"), "upgrade"),
        (valid.replace("1700000000000", "-1"), "`ts`"),
        (padded(&valid, SENTINEL_BYTES + 1), "4 MiB"),
    ] {
        let path = leave(&cluster, &content)?;
        let refused = cluster.try_cli(&["doctor", "--fix"]).await?;
        assert!(refused.code == Some(1) && refused.stdout.contains(cause), "{refused:?}");
        assert!(fs::read_to_string(path)? == content);
    }
    assert!(cluster.client().explain("main").await.is_err());
    Ok(())
}
