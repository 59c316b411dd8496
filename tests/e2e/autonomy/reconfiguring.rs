//! Config changes that the agent asks for: approved, checked first, and rolled back if need be.

use std::fs;

use anyhow::Result;
use resurgo_test_support::{cluster::Cluster, model::FakeModel};
use serde_json::{Value, json};

use super::{approval, at_rest, obey, reports};

const ALLOW: &str = "[tools]\nconfig_allow = ['model.name', 'model.context_tokens'] # a remark\n";
const CONTINUATION: &str = "[System] carry on";

fn restart_with(patch: Value) -> String {
    let arguments = json!({ "reason": "x", "continuation": "carry on", "config_patch": patch });
    format!("call restart_gateway {arguments}")
}

async fn patch(cluster: &Cluster, patch: Value) -> Result<()> {
    cluster.client().send("main", &restart_with(patch), "key").await?;
    cluster.cli(&["approvals", "approve", &approval(cluster).await?]).await.map(drop)
}

fn config_file(cluster: &Cluster) -> Result<String> {
    Ok(fs::read_to_string(cluster.home().join("resurgo.toml"))?)
}

/// The last good config is back, the session has been told `cause`, and its turn has gone on.
async fn is_rolled_back(model: &FakeModel, cluster: &Cluster, cause: &str) -> Result<()> {
    let reports = reports(cluster, "main", 1).await?;
    assert!(
        reports[0].contains("last good one is back") && reports[0].contains(cause),
        "{reports:?}"
    );
    at_rest(cluster).await?;
    assert_eq!(config_file(cluster)?, model.config() + ALLOW);
    assert_eq!(model.count(CONTINUATION), 1);
    Ok(())
}

#[tokio::test]
async fn an_approved_patch_changes_one_key_and_the_continuation_runs_on_it() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::start(model.config() + ALLOW).await?;
    patch(&cluster, json!({ "model.name": "large" })).await?;

    let ledger = model.wait_for_count(CONTINUATION, 1).await?;
    assert_eq!(ledger.about(CONTINUATION)[0].model, "large");
    assert_eq!(config_file(&cluster)?, model.config().replace(FakeModel::NAME, "large") + ALLOW);
    assert!(reports(&cluster, "main", 1).await?[0].contains(r#"{"model.name":"large"}"#));
    Ok(())
}

#[tokio::test]
async fn forbidden_and_invalid_patches_are_refused_before_any_owner_is_asked() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::start(model.config() + ALLOW).await?;
    for (patch, cause) in [
        (json!({ "tools.exec": "allow" }), "not in tools.config_allow"),
        (
            json!({ "model": { "name": "large", "api_key_env": "HOME" } }),
            "not in tools.config_allow",
        ),
        (json!({ "model.context_tokens": 1 }), "must be at least"),
        (json!({ "model.context_tokens": "many" }), "many"),
        (json!({ "model.name": ["a"] }), "takes text"),
        (json!("model.name = 1"), "arguments are not valid"),
    ] {
        let turn = cluster.client().ask("main", &restart_with(patch), "").await?;
        assert!(turn.reply.contains(cause), "{turn:?}");
    }
    assert_eq!(config_file(&cluster)?, model.config() + ALLOW);
    assert!(!cluster.gateway.log().contains("draining"));
    Ok(())
}

#[tokio::test]
async fn a_restart_onto_a_broken_file_is_refused_and_the_session_is_told_why() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::start(model.config()).await?;
    let mistakes = [
        ("nmae = 'x'", "line 5: unknown key `nmae`"),
        (
            "api_key_env = 'NOT_SET'",
            "NOT_SET_FILE to a file with the secret; a restart keeps the old environment",
        ),
    ];
    for (earlier, (line, cause)) in mistakes.into_iter().enumerate() {
        cluster.configure(model.config() + line)?;
        cluster.client().ask("main", &restart_with(json!({})), "").await?;
        let report = reports(&cluster, "main", earlier + 1).await?.remove(earlier);
        assert!(report.contains("was refused") && report.contains(cause), "{report}");
    }
    model.wait_for_count(CONTINUATION, 2).await?;
    assert!(!cluster.gateway.log().contains("draining"));
    Ok(())
}

#[tokio::test]
async fn a_patch_that_the_next_process_cannot_boot_on_is_rolled_back() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::new(model.config() + ALLOW)?;
    cluster.gateway.spawn_failing_at("gateway.after_goodbye")?;
    cluster.coordinator.start().await?;
    patch(&cluster, json!({ "model.context_tokens": 8000 })).await?;
    cluster.gateway.exited().await?;

    cluster.gateway.set_env("RESURGO_MODEL__MAX_OUTPUT_TOKENS", 9000);
    cluster.gateway.start().await?;
    is_rolled_back(&model, &cluster, "less than context_tokens").await
}

#[tokio::test]
async fn a_config_that_breaks_during_the_drain_is_rolled_back_with_no_supervisor() -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("slow") {
        true => obey(request).held(),
        false => obey(request),
    })
    .await?;
    let cluster = Cluster::start(model.config() + ALLOW).await?;
    cluster.client().send("other", "slow", "key").await?;
    model.wait_for_count("slow", 1).await?;
    patch(&cluster, json!({ "model.name": "large" })).await?;
    cluster.gateway.not_ready_because("draining").await?;

    cluster
        .configure(config_file(&cluster)?.replace("[tools]", "api_key_env = 'NOT_SET'\n[tools]"))?;
    model.release();
    is_rolled_back(&model, &cluster, "NOT_SET").await
}
