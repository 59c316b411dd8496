//! `resurgo backup`, and the restore that the manual describes.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use anyhow::Result;
use resurgo_proto::TurnStatus;
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    postgres::Postgres,
};

use crate::databases::{on_both_databases, start_on};

on_both_databases!(a_restored_backup_has_the_history_the_keys_and_the_turn_in_flight);

fn restore_sqlite(cluster: &Cluster) -> Result<()> {
    for file in ["resurgo.db", "resurgo.db-wal", "resurgo.db-shm"] {
        fs::remove_file(cluster.home().join(file))?;
    }
    Ok(fs::rename(cluster.scratch().join("copy"), cluster.home().join("resurgo.db"))?)
}

async fn a_restored_backup_has_the_history_the_keys_and_the_turn_in_flight(
    postgres: Option<&Postgres>,
) -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("slow") {
        true => Answer::echo(request).held(),
        false => Answer::echo(request),
    })
    .await?;
    let cluster = start_on(postgres, model.config()).await?;
    let client = cluster.client();
    let awkward = format!("\\.\n\0\t'; -- é {}", "long ".repeat(20_000));
    let kept = client.ask("kept", &awkward, "key").await?;
    let history = client.entries("kept").await?;
    client.send("busy", "slow", "key").await?;
    model.wait_for_count("slow", 1).await?;

    let through_gateway = ["backup", "copy", "--url", &cluster.gateway.url()];
    let written = cluster.cli_json(&through_gateway).await?;
    let copy = cluster.scratch().join("copy");
    let metadata = fs::metadata(&copy)?;
    assert_eq!(written["bytes"], metadata.len());
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    assert!(cluster.try_cli(&["backup", "copy"]).await?.stderr.contains("exists already"));
    client.ask("kept", "too late", "").await?;

    cluster.kill().await?;
    if let Some(postgres) = postgres {
        let url = postgres.database()?;
        let restore = || Command::new("psql").args(["--no-psqlrc", &url, "-f"]).arg(&copy).output();
        assert!(restore()?.status.success());
        assert!(!restore()?.status.success(), "it was restored over a database in use");
        cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", url);
    } else {
        restore_sqlite(&cluster)?;
    }
    model.release();
    cluster.boot().await?;

    assert_eq!(client.ask("busy", "slow", "key").await?.status(), TurnStatus::Completed);
    assert_eq!(client.entries("kept").await?, history);
    assert_eq!(client.ask("kept", &awkward, "key").await?.turn_id, kept.turn_id);
    client.ask("kept", "afterwards", "").await?;
    assert_eq!(model.ledger().about("afterwards")[0].messages.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_gateway_that_outlives_a_restore_forgets_the_history_that_was_lost() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::start(model.config()).await?;
    let other = cluster.another_gateway("b");
    other.start().await?;
    cluster.client().ask("s", "kept", "").await?;
    cluster.cli(&["backup", "copy"]).await?;
    cluster.client().ask("s", "undone", "").await?;

    cluster.coordinator.kill().await?;
    restore_sqlite(&cluster)?;
    cluster.coordinator.start().await?;
    other.client().ask("s", "instead", "").await?;
    cluster.client().ask("s", "afterwards", "").await?;
    let history = model.ledger().about("afterwards")[0].body.clone();
    assert!(history.contains("instead") && !history.contains("undone"), "{history}");
    Ok(())
}

#[tokio::test]
async fn a_backup_that_fails_leaves_no_file() -> Result<()> {
    let cluster = Cluster::new("")?;
    fs::create_dir(cluster.scratch().join("backups"))?;
    for (file, cause) in [("backups/copy", "is down"), ("nowhere/copy", "cannot write in")] {
        let failed = cluster.try_cli(&["backup", file]).await?;
        assert!(failed.code == Some(1) && failed.stderr.contains(cause), "{failed:?}");
    }
    assert_eq!(fs::read_dir(cluster.scratch().join("backups"))?.count(), 0);
    Ok(())
}
