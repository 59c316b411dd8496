//! The storm as a command.

use std::process::ExitCode;

use clap::Parser;
use resurgo_storm::Storm;

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let storm = Storm::parse();
    let named = std::env::var_os("RESURGO_BIN").is_some();
    anyhow::ensure!(named, "set RESURGO_BIN to the binary to test, such as target/release/resurgo");
    let report = storm.run().await?;
    println!("{report}");
    Ok(if report.audit.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
