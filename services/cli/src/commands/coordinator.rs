//! `resurgo coordinator`: the coordinator, in the foreground.

use resurgo_service::{
    signals::{Signal, Signals},
    telemetry,
};
use tokio_util::sync::CancellationToken;

use super::Files;
use crate::process::Leash;

pub(super) async fn run(leash: Leash, files: &Files) -> anyhow::Result<()> {
    leash.attach()?;
    let mut signals = Signals::listen()?;
    let config = files.load()?;
    let _telemetry = telemetry::init("resurgo-coordinator", &config)?;

    let shutdown = CancellationToken::new();
    let mut coordinator = Box::pin(resurgo_coordinator::run(config, shutdown.clone()));
    loop {
        tokio::select! {
            result = &mut coordinator => return Ok(result?),
            signal = signals.recv() => match signal {
                Signal::Stop => shutdown.cancel(),
                Signal::StopNow => return Ok(()),
                Signal::Reload => tracing::info!("SIGHUP changes nothing; restart to load a config"),
            },
        }
    }
}
