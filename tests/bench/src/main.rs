//! Times Resurgo through each interface, and Restate beside it. `tests/bench/run` builds and runs it.

mod chart;
mod http;
mod load;
mod peer;
mod stand_in;
mod suites;
mod system;
mod workload;

use anyhow::Result;
use clap::Parser;

use crate::suites::{bursts, chats, compare, history, interfaces, steps, stored};

#[derive(Parser)]
enum Suite {
    /// Throughput, latency, recovery, start-up and memory, beside Restate
    Compare(compare::Options),
    /// gRPC, HTTP and the webhook channel
    Interfaces,
    /// Telegram, Slack and Matrix
    Chats,
    /// A step of each kind of tool, and a realistic turn
    Steps,
    /// A session with 100,000 entries, beside one that just fills the context window
    History,
    /// 10,000 turns in flight, a backlog of 10,000 replies, and 100,000 schedules
    Bursts,
    /// Full load for minutes, and then every list and command on the store that it leaves
    Stored(stored::Options),
}

fn main() -> Result<()> {
    let suite = Suite::parse();
    resurgo_service::runtime()?.block_on(async {
        match suite {
            Suite::Compare(options) => compare::run(options).await,
            Suite::Interfaces => interfaces::run().await,
            Suite::Chats => chats::run().await,
            Suite::Steps => steps::run().await,
            Suite::History => history::run().await,
            Suite::Bursts => bursts::run().await,
            Suite::Stored(options) => stored::run(options).await,
        }
    })
}
