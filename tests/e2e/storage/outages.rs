//! Storage that fails for a while. Nothing is acknowledged, and work then goes on by itself.

use std::{
    fs::{self, File},
    io,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use futures::future::{try_join, try_join_all};
use resurgo_proto::TurnStatus;
use resurgo_storm::{Errand, Setting, World};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    postgres::Postgres,
    wait::until,
};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use tokio::task::block_in_place;

use super::{assert_nothing_is_acknowledged, be_impatient};

/// The disk fills while the model answers, so the reply itself cannot be stored at first.
async fn outlast_a_full_disk(
    cluster: &Cluster,
    reason: &str,
    fill: impl FnOnce() -> Result<()>,
    free: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let model = FakeModel::start(|_| Answer::text("long ".repeat(10_000)).held()).await?;
    cluster.configure(model.config())?;
    be_impatient(cluster);
    cluster.boot().await?;
    let client = cluster.client();
    client.send("s", "before", "key").await?;
    model.wait_for_count("before", 1).await?;

    fill()?;
    model.release();
    cluster.coordinator.not_ready_because(reason).await?;
    assert_nothing_is_acknowledged(cluster).await?;
    assert!(cluster.coordinator.metric("resurgo_storage_faults_total", &[]).await? > 0.0);
    assert_eq!(model.count("hello"), 0);

    free()?;
    let turn = client.ask("s", "before", "key").await?;
    assert!(turn.status() == TurnStatus::Completed && turn.reply.len() == 50_000);
    assert_eq!(client.ask("unlucky", "hello", "key").await?.status(), TurnStatus::Completed);
    assert_eq!((model.count("before"), model.count("hello")), (1, 1));
    assert!(client.explain("s").await?.events.is_empty());
    Ok(())
}

#[tokio::test]
async fn work_goes_on_by_itself_once_files_may_grow_again() -> Result<()> {
    let cluster = Cluster::new("")?;
    let usual = getrlimit(Resource::Fsize);
    let limit = |current| {
        prlimit(Some(cluster.coordinator.pid()?), Resource::Fsize, Rlimit { current, ..usual })?;
        Ok(())
    };
    // Its log cannot be written either.
    outlast_a_full_disk(&cluster, "database", || limit(Some(0)), || limit(usual.current)).await
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn work_goes_on_by_itself_once_a_full_volume_has_room_again() -> Result<()> {
    let cluster = Cluster::new("")?;
    let volume = cluster.scratch().join("volume");
    fs::create_dir(&volume)?;
    let mount = r#"mount -t tmpfs -o size=4m,mode=700 tmpfs "$RESURGO_HOME" && exec "$0" "$@""#;
    cluster.coordinator.set_env("RESURGO_HOME", volume.display());
    cluster.coordinator.run_under(&["unshare", "--map-root-user", "--mount", "sh", "-c", mount]);

    // The volume exists only in the coordinator's own view of the files.
    let filler = || -> Result<_> {
        Ok(format!("/proc/{}/root{}/filler", cluster.coordinator.pid()?, volume.display()))
    };
    let fill = || {
        let mut plenty = io::Read::take(io::repeat(0), 8 << 20);
        let filled = io::copy(&mut plenty, &mut File::create(filler()?)?);
        ensure!(filled.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull));
        Ok(())
    };
    outlast_a_full_disk(&cluster, "full", fill, || Ok(fs::remove_file(filler()?)?)).await
}

/// Runs `meanwhile` while users keep the world busy. It can wait for a count of settled turns.
async fn under_load(
    world: &World,
    meanwhile: impl AsyncFnOnce(&AtomicUsize) -> Result<()>,
) -> Result<()> {
    let (settled, over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let errands = [Errand::Talk, Errand::Pay, Errand::Edit, Errand::Command, Errand::Delegate];
    let users = errands.map(async |errand| {
        for number in (0..).take_while(|_| !over.load(Ordering::Relaxed)) {
            world.run(&world.cluster.gateway, &format!("{errand:?}-{number}"), errand).await?;
            settled.fetch_add(1, Ordering::Relaxed);
        }
        anyhow::Ok(())
    });
    let disturbance = async {
        meanwhile(&settled).await?;
        over.store(true, Ordering::Relaxed);
        Ok(())
    };
    try_join(try_join_all(users), disturbance).await?;
    let audit = world.audit().await?;
    ensure!(audit.is_clean() && audit.resumes + audit.resend_notices == 0, "{audit:#?}");
    Ok(())
}

async fn progress(settled: &AtomicUsize) -> Result<()> {
    let enough = settled.load(Ordering::Relaxed) + 20;
    until("more turns to settle", || settled.load(Ordering::Relaxed) >= enough).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_commit_that_outlasts_the_lease_costs_a_gateway_neither_its_link_nor_its_turn()
-> Result<()> {
    let (postgres, model) =
        (Postgres::start()?, FakeModel::start(|it| Answer::echo(it).held()).await?);
    let url = postgres.database()?;
    let config = model.config() + "[recovery]\nlease = '3s'\n[coordinator]\nleader_lease = '2s'";
    let cluster = Cluster::start_on(&url, config).await?;
    cluster.client().send("s", "slow", "key").await?;
    model.wait_for_count("slow", 1).await?;

    block_in_place(|| postgres.sql(&url, "BEGIN; LOCK leadership; SELECT pg_sleep(6); COMMIT"))?;
    model.release();
    assert_eq!(cluster.client().ask("s", "slow", "key").await?.status(), TurnStatus::Completed);
    assert_eq!(model.count("slow"), 1);
    assert_eq!(cluster.gateway.metric("resurgo_gateway_links_total", &[]).await?, 1.0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_crash_of_postgres_under_load_interrupts_nothing() -> Result<()> {
    let postgres = Postgres::start()?;
    let database_url = Some(postgres.database()?);
    let world = World::new(Setting { database_url, ..Setting::default() }).await?;
    world.cluster.boot().await?;
    under_load(&world, async |settled| {
        for _ in 0..3 {
            progress(settled).await?;
            block_in_place(|| postgres.crash())?;
            world.cluster.coordinator.not_ready_because("database").await?;
            block_in_place(|| postgres.resume())?;
        }
        progress(settled).await
    })
    .await
}

#[tokio::test]
async fn status_and_doctor_can_run_in_loops_under_load() -> Result<()> {
    let world = World::new(Setting::default()).await?;
    world.cluster.boot().await?;
    under_load(&world, async |settled| {
        let loops = ["status", "doctor", "sessions"].map(async |command| {
            for _ in 0..3 {
                let output = world.cluster.try_cli(&[command]).await?;
                let words = (output.stdout + &output.stderr).to_lowercase();
                let complains =
                    ["is locked", "is damaged", "malformed"].map(|it| words.contains(it));
                ensure!(!words.is_empty() && complains == [false; 3], "{command}: {words}");
            }
            Ok(())
        });
        try_join(try_join_all(loops), progress(settled)).await.map(drop)
    })
    .await?;

    let cluster = &world.cluster;
    cluster.kill().await?;
    let files =
        || ["resurgo.db", "resurgo.db-wal"].map(|it| fs::read(cluster.home().join(it)).ok());
    let before = files();
    for command in ["status", "doctor", "sessions"] {
        cluster.try_cli(&[command]).await?;
    }
    assert!(files() == before, "a command that only reads has changed the database");
    Ok(())
}
