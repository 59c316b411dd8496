//! Whether anything grows or slows as the store does.

use std::{fs, time::Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::{median, report};
use crate::{
    load::{Until, millis},
    peer::{Peer, Resurgo, SETTLE},
    stand_in::StandIn,
};

const ROUNDS: usize = 3;
/// A start is so short that one alone is mostly noise.
const STARTS_PER_ROUND: usize = 9;
/// `SESSION` stands for one that the load has left, and another in each round.
const COMMANDS: [&str; 21] = [
    "status",
    "sessions",
    "sessions --state running",
    "sessions --state tombstoned",
    "explain SESSION",
    "history SESSION",
    "send --session SESSION bench-turn=cli;",
    "send --local --session SESSION bench-turn=local;",
    "usage",
    "tasks",
    "cron add --every 365d yearly",
    "cron list",
    "deliveries",
    "approvals",
    "breaker clear",
    "token",
    "completions bash",
    "sessions reset --tombstoned",
    "sessions reset SESSION",
    "sessions delete SESSION",
    "restart",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long the full load lasts
    #[arg(long, default_value_t = 10)]
    minutes: u32,
}

pub(crate) async fn run(Options { minutes }: Options) -> Result<()> {
    let stand_in = StandIn::start()?;
    let mut full = Resurgo::new(&stand_in)?;
    full.boot("first").await?;
    soak(&full, minutes).await?;
    for command in COMMANDS {
        let mut times = Vec::new();
        for round in 0..ROUNDS {
            let command = command.replace("SESSION", &format!("minute1-{round}-1"));
            times.push(time_command(&full, &command).await?);
        }
        report(&format!("resurgo {command}"), median(times), "ms");
    }
    full.time_pages("minute1-0-0").await?;

    let mut rounds = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        let mut empty = Resurgo::new(&stand_in)?;
        empty.boot("first").await?;
        rounds[0].push(restart_and_load(&mut empty, round).await?);
        rounds[1].push(restart_and_load(&mut full, round).await?);
    }
    for (store, rounds) in ["Empty store", "Full store"].iter().zip(rounds) {
        let units = ["ms to the first reply", "MiB idle", "turns a second", "MiB under load"];
        for (index, unit) in units.into_iter().enumerate() {
            report(store, median(rounds.iter().map(|figures| figures[index])), unit);
        }
    }
    let bytes = fs::metadata(full.cluster.home().join("resurgo.db"))?.len();
    report("The database", (bytes >> 20) as f64, "MiB");
    for command in ["doctor", "backup copy.db"] {
        report(&format!("resurgo {command}"), time_command(&full, command).await?, "ms");
    }
    Ok(())
}

async fn soak(resurgo: &Resurgo, minutes: u32) -> Result<()> {
    println!("| Minute | Turns stored | Turns a second | Memory (MiB) | Open files | WAL (MiB) |");
    let (processes, interface, mut stored) = (resurgo.processes()?, resurgo.interface(), 0);
    for minute in 1..=minutes {
        let prefix = format!("minute{minute}");
        let (timings, mib) =
            processes.peak_mib(interface.load(&prefix, 256, Until::Seconds(60))).await?;
        stored += timings.turns();
        let (rate, files) = (timings.per_second(), processes.open_files());
        let wal = fs::metadata(resurgo.cluster.home().join("resurgo.db-wal"))?.len() >> 20;
        println!("| {minute} | {stored} | {rate:.0} | {mib:.1} | {files} | {wal} |");
    }
    Ok(())
}

async fn time_command(resurgo: &Resurgo, command: &str) -> Result<f64> {
    let arguments = Vec::from_iter(command.split(' '));
    let began = Instant::now();
    let output = resurgo.cluster.command(&arguments).output().await?;
    anyhow::ensure!(output.status.success(), "resurgo {command} failed: {output:?}");
    Ok(millis(began.elapsed()))
}

async fn restart_and_load(resurgo: &mut Resurgo, round: usize) -> Result<[f64; 4]> {
    let mut starts = Vec::new();
    for start in 0..STARTS_PER_ROUND {
        resurgo.cluster.gateway.stop().await?;
        resurgo.cluster.coordinator.stop().await?;
        starts.push(resurgo.boot(&format!("restart{round}-{start}")).await?);
    }
    sleep(SETTLE).await;
    let (processes, interface) = (resurgo.processes()?, resurgo.interface());
    let (idle_mib, prefix) = (processes.memory_mib(), format!("round{round}"));
    let (timings, mib) =
        processes.peak_mib(interface.load(&prefix, 256, Until::Seconds(8))).await?;
    Ok([median(starts), idle_mib, timings.per_second(), mib])
}
