//! `resurgo gateway`: a gateway, in the foreground. It restarts in place, with no supervisor.

use resurgo_service::{signals::Signals, telemetry};

use super::Files;
use crate::process::{self, Leash};

pub(super) async fn run(leash: Leash, files: &Files) -> anyhow::Result<()> {
    leash.attach()?;
    let mut signals = Signals::listen()?;
    boot(files, &mut signals).await?;
    // Asked last, since a stop can come at any point of a restart, and the next run would not know.
    if signals.is_stopping().await { Ok(()) } else { Err(process::restart()) }
}

async fn boot(files: &Files, signals: &mut Signals) -> anyhow::Result<()> {
    let config = files.load_for_boot()?;
    let _telemetry = telemetry::init("resurgo-gateway", &config)?;
    match resurgo_gateway::run(config.clone(), signals).await {
        // The reason is stored beside the config, where the next boot finds it.
        Err(error) if config.roll_back(&error.to_string())? => {
            tracing::warn!(%error, "the patched config does not boot; restored the last good one");
            Ok(())
        }
        result => Ok(result?),
    }
}
