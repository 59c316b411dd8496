//! The same turn on Resurgo and on Restate, in interleaved rounds.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use tokio::time::sleep;

use super::{median, rounded};
use crate::{
    chart::{self, Panel},
    load::Until,
    peer::{Peer, Restate, Resurgo, SETTLE, Sdk},
    stand_in::StandIn,
    workload::Turn,
};

const IN_FLIGHT: usize = 1000;
const MEASURES: [&str; 9] = [
    "Turns a second, 64 sessions",
    "Turns a second, 256 sessions",
    "Latency with one client, median (ms)",
    "Latency with one client, p99 (ms)",
    "1,000 killed turns back at the model (ms)",
    "Start to first reply (ms)",
    "Memory, idle (MiB)",
    "Memory, 256 sessions (MiB)",
    "CPU for 1,000 turns (s)",
];
const CHARTED: [usize; 4] = [1, 2, 4, 6];

type Figures = [f64; MEASURES.len()];

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of each window of load
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    #[arg(long, value_delimiter = ',', default_value = "sqlite,postgres,restate-rs,restate-ts")]
    peers: Vec<Setup>,
    /// Also draw the figures into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Setup {
    Sqlite,
    Postgres,
    RestateRs,
    RestateTs,
}

impl Setup {
    fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "Resurgo, SQLite",
            Self::Postgres => "Resurgo, PostgreSQL",
            Self::RestateRs => "Restate, Rust",
            Self::RestateTs => "Restate, TypeScript",
        }
    }

    async fn measure(self, stand_in: &StandIn, seconds: u64) -> Result<Figures> {
        let resurgo = || Resurgo::new(stand_in);
        let restate = |sdk| move || Restate::new(sdk, stand_in);
        match self {
            Self::Sqlite => measure(resurgo, stand_in, seconds).await,
            Self::Postgres => measure(|| resurgo()?.on_postgres(), stand_in, seconds).await,
            Self::RestateRs => measure(restate(Sdk::Rust), stand_in, seconds).await,
            Self::RestateTs => measure(restate(Sdk::TypeScript), stand_in, seconds).await,
        }
    }
}

pub(crate) async fn run(Options { rounds, seconds, mut peers, chart }: Options) -> Result<()> {
    let stand_in = StandIn::start()?;
    let mut runs: BTreeMap<Setup, Vec<Figures>> = BTreeMap::new();
    for round in 1..=rounds {
        for &setup in &peers {
            let figures = setup.measure(&stand_in, seconds).await?;
            eprintln!("round {round}, {}: {}", setup.name(), figures.map(rounded).join(" "));
            runs.entry(setup).or_default().push(figures);
        }
        peers.rotate_left(1);
    }

    let panel = |measure: usize| {
        let of = |runs: &[Figures]| median(runs.iter().map(|figures| figures[measure]));
        let bars = runs.iter().map(|(setup, runs)| (setup.name(), of(runs))).collect();
        Panel { title: MEASURES[measure], bars }
    };
    println!("| | {} |", Vec::from_iter(runs.keys().map(|setup| setup.name())).join(" | "));
    println!("|---|{}", "--:|".repeat(runs.len()));
    for Panel { title, bars } in (0..MEASURES.len()).map(panel) {
        let cells = Vec::from_iter(bars.into_iter().map(|(_, value)| rounded(value)));
        println!("| {title} | {} |", cells.join(" | "));
    }
    chart.map_or(Ok(()), |path| Ok(fs::write(path, chart::svg(&CHARTED.map(panel)))?))
}

/// The load and the recovery each begin on empty data.
async fn measure<P: Peer>(
    fresh: impl Fn() -> Result<P>,
    stand_in: &StandIn,
    seconds: u64,
) -> Result<Figures> {
    let mut peer = fresh()?;
    let start_ms = peer.boot("first").await?;
    sleep(SETTLE).await;
    let idle_mib = peer.processes()?.memory_mib();

    let (interface, window) = (peer.interface(), Until::Seconds(seconds));
    interface.load("warm", 8, Until::Seconds(seconds.div_ceil(4))).await?;
    let one = interface.load("one", 1, window).await?;
    let some = interface.load("some", 64, window).await?;
    let processes = peer.processes()?;
    let cpu_before = processes.cpu_seconds();
    let (many, loaded_mib) = processes.peak_mib(interface.load("many", 256, window)).await?;
    let cpu = (processes.cpu_seconds() - cpu_before) * 1000.0 / many.turns() as f64;
    drop(peer);

    let mut peer = fresh()?;
    peer.boot("first").await?;
    let turn = |client, index| Turn::nth("crash", client, index);
    let recovery = peer.recover(&stand_in.model, IN_FLIGHT, turn).await?;
    Ok([
        some.per_second(),
        many.per_second(),
        one.percentile_ms(50),
        one.percentile_ms(99),
        recovery.ms,
        start_ms,
        idle_mib,
        loaded_mib,
        cpu,
    ])
}
