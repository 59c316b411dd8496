//! Databases and rows that cannot be used.

use std::{fs, path::PathBuf};

use anyhow::Result;
use resurgo_proto::TurnStatus;
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    postgres::Postgres,
    wait::until,
};
use serde_json::json;
use sqlx::{ConnectOptions, Connection, sqlite::SqliteConnectOptions};

use super::{assert_nothing_is_acknowledged, be_impatient};

const PAGE: usize = 4096;
/// Where SQLite's header keeps `user_version`.
const FORMAT_OFFSET: usize = 60;

fn database(cluster: &Cluster) -> PathBuf {
    cluster.home().join("resurgo.db")
}

/// Has `spoil` change a database that holds a turn, and afterwards puts the good copy back.
async fn is_refused_and_left_alone(reason: &str, spoil: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let cluster = Cluster::new("")?;
    be_impatient(&cluster);
    cluster.boot().await?;
    let turn = cluster.client().ask("s", "remember me", "key").await?;
    cluster.coordinator.stop().await?;
    let good = fs::read(database(&cluster))?;
    let mut bad = good.clone();
    spoil(&mut bad);
    fs::write(database(&cluster), &bad)?;

    cluster.coordinator.spawn(&[])?;
    cluster.coordinator.not_ready_because(reason).await?;
    assert_nothing_is_acknowledged(&cluster).await?;
    let status = cluster.try_cli(&["status"]).await?;
    assert!((status.stdout + &status.stderr).contains(reason));
    let doctor = cluster.try_cli(&["doctor"]).await?.stdout;
    assert!(doctor.contains(reason) && !doctor.contains("tombstone"), "{doctor}");
    cluster.coordinator.stop().await?;
    assert!(fs::read(database(&cluster))? == bad, "the file was changed");

    fs::write(database(&cluster), good)?;
    cluster.coordinator.start().await?;
    assert_eq!(cluster.client().ask("s", "remember me", "key").await?.turn_id, turn.turn_id);
    assert_eq!(cluster.client().ask("s", "and now?", "").await?.status(), TurnStatus::Completed);
    Ok(())
}

#[tokio::test]
async fn a_url_of_another_database_stops_the_start() -> Result<()> {
    let cluster = Cluster::new("coordinator.database_url = 'mysql://127.0.0.1:1/resurgo'")?;
    let refused = cluster.try_cli(&["coordinator"]).await?.stderr;
    assert!(refused.contains("leave it out for SQLite"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn a_database_with_damaged_pages_is_refused_and_left_alone() -> Result<()> {
    is_refused_and_left_alone("damaged", |file| file[3 * PAGE..9 * PAGE].fill(0xAB)).await
}

#[tokio::test]
async fn a_truncated_database_is_refused_and_left_alone() -> Result<()> {
    is_refused_and_left_alone("damaged", |file| file.truncate(file.len() / 2)).await
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_and_left_alone() -> Result<()> {
    is_refused_and_left_alone("damaged", |file| file[..PAGE].fill(b'?')).await
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() -> Result<()> {
    let stamp =
        |file: &mut Vec<u8>| file[FORMAT_OFFSET..][..4].copy_from_slice(&99_u32.to_be_bytes());
    is_refused_and_left_alone("newer format 99", stamp).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_format_is_refused_and_left_alone_on_postgres() -> Result<()> {
    let postgres = Postgres::start()?;
    let url = postgres.database()?;
    let cluster = Cluster::start_on(&url, "[gateway]\ncoordinator_wait = '300ms'").await?;
    cluster.coordinator.stop().await?;
    postgres.sql(&url, "UPDATE schema_version SET version = 99")?;
    let content = || postgres.sql(&url, "SELECT * FROM schema_version, leadership, gateways");
    let before = content()?;

    cluster.coordinator.spawn(&[])?;
    cluster.coordinator.not_ready_because("newer format 99").await?;
    assert_nothing_is_acknowledged(&cluster).await?;
    assert_eq!(content()?, before);
    Ok(())
}

#[tokio::test]
async fn a_second_coordinator_on_one_file_is_refused_until_the_first_dies() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let second = cluster.another_coordinator("second");
    second.spawn(&[])?;
    assert!(!second.exited().await?.success());
    assert!(second.log().contains("another coordinator is using"));

    cluster.coordinator.kill().await?;
    second.start().await
}

#[tokio::test]
async fn a_turn_does_not_wait_for_a_task_that_cannot_be_read() -> Result<()> {
    let command = json!({ "command": "touch began; sleep 5" });
    let model = FakeModel::start(move |_| Answer::call("exec", command.clone())).await?;
    let cluster = Cluster::start(model.config() + "\n[tools]\nexec = 'allow'").await?;
    cluster.client().send("s", "run it", "key").await?;
    until("the command", || cluster.workspace().join("began").exists()).await?;
    cluster.kill().await?;

    let mut file = SqliteConnectOptions::new().filename(database(&cluster)).connect().await?;
    sqlx::raw_sql("UPDATE tasks SET claim = x'ff'").execute(&mut file).await?;
    file.close().await?;

    cluster.boot().await?;
    let turn = cluster.client().ask("s", "run it", "key").await?;
    assert!(turn.status() == TurnStatus::NeedsResend && turn.reply.contains("exec"), "{turn:?}");
    Ok(())
}

#[tokio::test]
async fn unreadable_sessions_block_no_other_and_say_what_is_wrong() -> Result<()> {
    const SESSIONS: [&str; 4] = ["bad-claim", "bad-state", "bad-input", "sound"];
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    for session in SESSIONS {
        client.send(session, session, "key").await?;
        model.wait_for_count(session, 1).await?;
    }
    cluster.kill().await?;

    let damage = "
        UPDATE turns SET claim = x'ff'
            WHERE session_id = (SELECT id FROM sessions WHERE key = 'bad-claim');
        UPDATE turns SET state = 'no such state'
            WHERE session_id = (SELECT id FROM sessions WHERE key = 'bad-state');
        UPDATE entries SET payload = x'ff'
            WHERE session_id = (SELECT id FROM sessions WHERE key = 'bad-input');";
    let mut file = SqliteConnectOptions::new().filename(database(&cluster)).connect().await?;
    assert_eq!(sqlx::raw_sql(damage).execute(&mut file).await?.rows_affected(), 3);
    file.close().await?;

    model.release();
    cluster.boot().await?;
    assert_eq!(client.ask("sound", "sound", "key").await?.status(), TurnStatus::Completed);
    for session in &SESSIONS[..3] {
        let turn = client.ask(session, session, "key").await?;
        let explained =
            turn.status() == TurnStatus::Failed && turn.reply.contains("cannot be read");
        assert!(explained, "{session}: {turn:?}");
        client.ask(session, "/new", "new").await?;
        assert_eq!(client.ask(session, "afresh", "").await?.status(), TurnStatus::Completed);
    }
    Ok(())
}
