//! The one writer: it takes the lead, restores the rules' state, and starts over after a fault.

mod failpoints;
mod handle;
mod histories;
mod metrics;
mod outlets;
mod report;
mod term;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use resurgo_core::settings::Settings;
use resurgo_service::{
    client,
    config::{Config, OnUnknownEffect, RecoveryConfig, TlsConfig},
    readiness::Readiness,
};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

pub(crate) use self::handle::{Handle, Inbox};
use self::{handle::Role, metrics::METRICS, term::Term};
use crate::store::{Result, Store, StoreError, Writer};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();
/// A fault that comes sooner than this after the last one counts as the same.
const CALM: Duration = Duration::from_secs(30);
/// How long a stalled database may delay shutdown. Giving up on it is as safe as a crash.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Engine {
    store: Arc<Store>,
    settings: Settings,
    advertise_url: String,
    tls: TlsConfig,
    /// How often a standby asks whether the lead is free.
    poll: Duration,
    role: watch::Sender<Role>,
    readiness: Readiness,
}

impl Engine {
    pub(crate) fn new(
        config: &Config,
        store: Arc<Store>,
        advertise_url: String,
        readiness: Readiness,
    ) -> Self {
        Self {
            store,
            settings: settings(&config.recovery),
            advertise_url,
            tls: config.tls.clone(),
            poll: config.coordinator.leader_lease / 20,
            role: watch::Sender::new(Role::Restoring),
            readiness,
        }
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle::new(self.role.subscribe())
    }

    pub(crate) async fn run(self, shutdown: CancellationToken) {
        let patience = async {
            shutdown.cancelled().await;
            sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            () = self.persist(&shutdown) => {}
            () = patience => tracing::warn!("stopping without waiting for the database"),
        }
        self.assume(Role::Down("the coordinator is stopping".to_owned()));
    }

    async fn persist(&self, shutdown: &CancellationToken) {
        let mut backoff = BACKOFF.build();
        let mut after_fault = false;
        while !shutdown.is_cancelled() {
            let began = Instant::now();
            let Err(fault) = self.serve(after_fault, shutdown).await else { return };
            self.report(&fault);
            if matches!(fault, StoreError::Damaged(_)) {
                // Another write could make it worse.
                return shutdown.cancelled().await;
            }
            if began.elapsed() > CALM {
                backoff = BACKOFF.build();
            }
            after_fault = true;
            shutdown.run_until_cancelled(sleep(backoff.next().unwrap_or(CALM))).await;
        }
    }

    /// Stands by, and then leads, until shutdown or a fault.
    async fn serve(&self, after_fault: bool, shutdown: &CancellationToken) -> Result<()> {
        let Some(writer) = shutdown.run_until_cancelled(self.await_lead()).await else {
            return Ok(());
        };
        let mut writer = writer?;
        if after_fault {
            writer.probe().await?;
        }
        let (term, inbox) = Term::restore(writer, self.settings.clone()).await?;
        self.assume(Role::Leading(inbox));
        term.run(shutdown).await
    }

    async fn await_lead(&self) -> Result<Writer<'_>> {
        let mut writer = self.store.writer().await?;
        let mut followed = None;
        while let Some(leader) = writer.take_lead(&self.advertise_url).await? {
            if followed.as_ref() != Some(&leader) {
                tracing::info!(leader, "standing by");
                self.assume(match client::endpoint(&leader, &self.tls) {
                    Ok(endpoint) => Role::StandingBy(endpoint.connect_lazy()),
                    Err(error) => Role::Down(format!("cannot forward to the leader: {error}")),
                });
                followed = Some(leader);
            }
            sleep(self.poll).await;
        }
        if followed.is_some() {
            self.assume(Role::Restoring);
        }
        Ok(writer)
    }

    /// Logs a lasting fault once.
    fn report(&self, fault: &StoreError) {
        let reason = fault.to_string();
        if self.readiness.get().err().as_ref() != Some(&reason) {
            tracing::error!("not ready: {reason}");
        }
        METRICS.storage_faults.inc();
        self.assume(Role::Down(reason));
    }

    fn assume(&self, role: Role) {
        self.readiness.set(role.problem().map_or(Ok(()), |problem| Err(problem.to_owned())));
        METRICS.set_leading(matches!(role, Role::Leading(_)));
        self.role.send_replace(role);
    }
}

fn settings(config: &RecoveryConfig) -> Settings {
    Settings {
        max_attempts: config.max_attempts,
        inspect_unknown_effects: config.on_unknown_effect == OnUnknownEffect::Inspect,
        lease: config.lease,
        reconnect_grace: config.reconnect_grace,
        wave_timeout: config.wave_timeout,
        breaker_boots: config.breaker_boots,
        breaker_window: config.breaker_window,
        approval_ttl: config.approval_ttl,
        task_grace: config.task_grace,
        subagent_max_age: config.subagent_max_age,
        schedule_grace: config.schedule_grace,
        delivery_ttl: config.delivery_ttl,
        restart_timeout: config.restart_timeout,
        ..Settings::default()
    }
}
