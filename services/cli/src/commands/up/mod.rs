//! `resurgo up`: supervises a coordinator and a gateway.

mod banner;
mod service;

use std::{pin::pin, time::Duration};

use anyhow::{anyhow, ensure};
use backon::{ConstantBuilder, Retryable};
use resurgo_service::{
    config::Config,
    serve::bind,
    signals::{Signal, Signals},
};
use rustix::process::{self, WaitOptions, getpid, set_child_subreaper};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use self::service::Service;
use super::Files;
use crate::{
    client::{Client, Reach},
    output::remark,
};

const POLL: Duration = Duration::from_millis(20);

struct Supervisor {
    coordinator: Service,
    gateway: Service,
    /// The pair has been ready, so a failure from here on is no mistake in how it was set up.
    has_served: bool,
    /// Set once the pair is being stopped: what `up` then ends with.
    ending: Option<anyhow::Result<()>>,
}

pub(super) async fn run(files: &Files, reach: Reach) -> anyhow::Result<()> {
    let config = files.load_for_boot()?;
    let mut signals = Signals::listen()?;
    let mut deaths = signal(SignalKind::child())?;
    check_ports(&config).await?;
    // Keepers outlive their gateway, and then become our children.
    set_child_subreaper(Some(getpid()))?;

    let mut supervisor = Supervisor {
        coordinator: Service::start("coordinator", files)?,
        gateway: Service::start("gateway", files)?,
        has_served: false,
        ending: None,
    };
    let client = Client { config, reach: Reach { url: None, ..reach } };
    let mut ready = pin!(async {
        while !client.probe_gateway().await.unwrap_or(false) {
            sleep(POLL).await;
        }
    });
    loop {
        let serving = supervisor.ending.is_none();
        tokio::select! {
            signal = signals.recv() => supervisor.obey(signal),
            _ = deaths.recv() => supervisor.reap(),
            () = supervisor.coordinator.revive(), if serving || supervisor.gateway.is_running() => {}
            () = supervisor.gateway.revive(), if serving => {}
            () = &mut ready, if serving && !supervisor.has_served => {
                supervisor.has_served = true;
                banner::print(&client.config, files);
            }
        }
        if let Some(ending) = supervisor.wind_down() {
            return ending;
        }
    }
}

impl Supervisor {
    fn obey(&mut self, signal: Signal) {
        match signal {
            Signal::Reload => self.gateway.signal(process::Signal::HUP),
            Signal::Stop => {
                remark!("Stopping once the running turns end. Signal again to skip the wait.");
                self.stop(Ok(()));
            }
            // Unlike a second SIGTERM, SIGINT cannot merge with a first one that is still pending.
            Signal::StopNow if self.gateway.is_running() => {
                self.gateway.signal(process::Signal::INT)
            }
            Signal::StopNow => self.coordinator.signal(process::Signal::KILL),
        }
    }

    fn stop(&mut self, ending: anyhow::Result<()>) {
        self.ending.get_or_insert(ending);
        self.gateway.stop();
    }

    /// Collects every child that has ended, adopted ones included.
    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let services = [&mut self.coordinator, &mut self.gateway];
            let Some(service) = services.into_iter().find(|service| service.is(pid)) else {
                continue;
            };
            let name = service.name;
            let pause = service.ended();
            if self.ending.is_some() {
                continue;
            }
            match (status.exit_status(), status.terminating_signal()) {
                (Some(1..), _) if !self.has_served => {
                    self.stop(Err(anyhow!("the {name} could not start, for the reason above")));
                }
                (Some(code), _) => {
                    remark!("The {name} exited with {code}; restarting in {pause:?}.")
                }
                (_, signal) => {
                    let signal = signal.unwrap_or_default();
                    remark!("The {name} died of signal {signal}; restarting in {pause:?}.");
                }
            }
        }
    }

    /// Stops the coordinator only after the gateway, which needs it to finish its turns.
    fn wind_down(&mut self) -> Option<anyhow::Result<()>> {
        if self.ending.is_none() || self.gateway.is_running() {
            return None;
        }
        self.coordinator.stop();
        self.ending.take_if(|_| !self.coordinator.is_running())
    }
}

/// Without this, another Resurgo on the same ports would pass for our own children.
async fn check_ports(config: &Config) -> anyhow::Result<()> {
    let listeners = [
        (config.gateway.listen, "gateway.listen"),
        (config.gateway.http_listen, "gateway.http_listen"),
        (config.coordinator.listen, "coordinator.listen"),
        (config.coordinator.http_listen, "coordinator.http_listen"),
    ];
    for (address, key) in &listeners {
        let is_dialled = key.ends_with(".listen");
        ensure!(address.port() != 0 || !is_dialled, "`up` needs a fixed port in {key}, not 0");
    }
    let bind_all = async || {
        listeners.iter().map(|&(address, key)| bind(address, key)).collect::<Result<Vec<_>, _>>()
    };
    // The children of an `up` that was just killed take a moment to die.
    bind_all.retry(ConstantBuilder::new().with_delay(POLL).with_max_times(25)).await?;
    Ok(())
}
