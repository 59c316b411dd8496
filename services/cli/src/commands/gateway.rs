//! `resurgo gateway`: a gateway, in the foreground. It restarts in place, with no supervisor.

use resurgo_gateway::Exit;
use resurgo_service::telemetry;

use super::Files;
use crate::process::{self, Leash};

pub(super) async fn run(leash: Leash, files: &Files) -> anyhow::Result<()> {
    leash.attach()?;
    match boot(files).await? {
        Exit::Stop => Ok(()),
        Exit::Restart => Err(process::restart()),
    }
}

async fn boot(files: &Files) -> anyhow::Result<Exit> {
    let config = files.load_for_boot()?;
    let _telemetry = telemetry::init("resurgo-gateway", &config)?;
    match resurgo_gateway::run(config.clone()).await {
        // The reason is stored beside the config, where the next boot finds it.
        Err(error) if config.roll_back(&error.to_string())? => {
            tracing::warn!(%error, "the patched config does not boot; restored the last good one");
            Ok(Exit::Restart)
        }
        exit => Ok(exit?),
    }
}
