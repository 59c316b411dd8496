//! `resurgo usage`: tokens by day and model.

use resurgo_core::time::Time;
use resurgo_proto::{DailyUsage, GetUsageRequest, GetUsageResponse};

use crate::{
    client::{Client, Rpc},
    output::{Format, Row, table, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many days, today included
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    days: u32,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let usage = client.admin().await?.get_usage(GetUsageRequest { days: args.days }).await.rpc()?;
    format.print(&usage, describe)
}

fn describe(GetUsageResponse { rows }: &GetUsageResponse) -> String {
    if rows.is_empty() {
        return "No model calls in that time.".to_owned();
    }
    let tokens = || rows.iter().filter_map(|row| row.usage);
    format!(
        "{}\n\nIn all: {}, {} tokens in, {} out.",
        table(rows, ""),
        words::count(rows.iter().map(|row| row.calls).sum::<u64>(), "call"),
        tokens().map(|usage| usage.input_tokens).sum::<u64>(),
        tokens().map(|usage| usage.output_tokens).sum::<u64>(),
    )
}

impl Row for DailyUsage {
    const HEADER: &[&str] = &["DAY (UTC)", "MODEL", "CALLS", "INPUT", "CACHED", "OUTPUT"];

    fn cells(&self) -> Vec<String> {
        let usage = self.usage.unwrap_or_default();
        let day = Time(self.day_ms).timestamp().strftime("%Y-%m-%d").to_string();
        let counts = [self.calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens];
        [day, self.model.clone()].into_iter().chain(counts.map(|n| n.to_string())).collect()
    }
}
