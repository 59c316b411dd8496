//! The coordinator's Prometheus metrics. Labels come from fixed sets or from the config.

use std::{sync::LazyLock, time::Duration};

use prometheus::{
    GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, core::Collector,
    exponential_buckets, register_gauge_vec, register_histogram, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge,
};
use resurgo_core::{
    advice::is_decision,
    state::{Changes, TurnState},
    time::Time,
};
use resurgo_proto::{GatewayState, GetStatusResponse, RecoveryEvent, TurnStatus};

pub(super) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::register().expect("the names are valid and registered once"));

const RECOVERY_LABELS: [&str; 4] = ["active_work_kind", "state", "action", "status"];

pub(super) struct Metrics {
    recoveries: IntCounterVec,
    recovery_age: HistogramVec,
    settled_turns: IntCounterVec,
    commits: IntCounter,
    commit_seconds: Histogram,
    commit_turns: Histogram,
    pub(super) commit_failures: IntCounter,
    pub(super) storage_faults: IntCounter,
    leading: IntGauge,
    gauges: Vec<(GaugeVec, Sampler)>,
}

/// Gives a gauge's values, each after its label if the gauge has one.
type Sampler = fn(&GetStatusResponse, Time) -> Vec<(Option<String>, f64)>;

/// The gauges that only the leader exports: name, label, help, and where the values come from.
const GAUGES: [(&str, Option<&str>, &str, Sampler); 11] = [
    ("resurgo_turns", Some("status"), "Unsettled turns.", |status, _| {
        let counts = status.counts.unwrap_or_default();
        let by_status = [
            ("queued", counts.queued_turns),
            ("running", counts.running_turns),
            ("waiting", counts.waiting_turns),
            ("interrupted", counts.interrupted_turns),
        ];
        by_status.map(|(status, count)| (Some(status.to_owned()), count as f64)).into()
    }),
    (
        "resurgo_queue_age_seconds",
        None,
        "How long the oldest queued turn has waited.",
        |it, now| {
            let oldest = Some(it.counts.unwrap_or_default().oldest_queued_ms).filter(|ms| *ms > 0);
            vec![(None, oldest.map_or(0.0, |ms| now.since(Time(ms)).as_secs_f64()))]
        },
    ),
    ("resurgo_tombstoned_sessions", None, "Sessions that refuse messages.", |status, _| {
        plain(status.counts.unwrap_or_default().tombstoned_sessions)
    }),
    ("resurgo_pending_approvals", None, "Approvals that are still open.", |status, _| {
        plain(status.counts.unwrap_or_default().pending_approvals)
    }),
    ("resurgo_live_tasks", None, "Commands, subagents and cron runs under way.", |status, _| {
        plain(status.counts.unwrap_or_default().live_tasks)
    }),
    ("resurgo_schedules", None, "Schedules, paused or not.", |status, _| {
        plain(status.counts.unwrap_or_default().schedules)
    }),
    ("resurgo_outbox_pending", None, "Chunks that are yet to be delivered.", |status, _| {
        plain(status.counts.unwrap_or_default().pending_deliveries)
    }),
    ("resurgo_dead_letters", None, "Dead and unknown deliveries.", |status, _| {
        plain(status.counts.unwrap_or_default().dead_letters)
    }),
    ("resurgo_gateways", Some("state"), "Gateways, by the state of their lease.", |status, _| {
        use GatewayState::{Connected, Disconnected, Draining, Lost, Stopped};
        let count = |state| status.gateways.iter().filter(|it| it.state() == state).count();
        let states = [Connected, Draining, Disconnected, Lost, Stopped];
        states.map(|state| (Some(label(state.as_str_name())), count(state) as f64)).into()
    }),
    ("resurgo_breakers_tripped", None, "Gateways held by the crash-loop breaker.", |status, _| {
        plain(status.gateways.iter().filter(|gateway| gateway.breaker_tripped).count() as u64)
    }),
    ("resurgo_channel_up", Some("account"), "1 while a channel account works.", |status, _| {
        let channels = status.channels.iter();
        channels.map(|it| (Some(it.account.clone()), it.problem.is_empty().into())).collect()
    }),
];

fn plain(count: u64) -> Vec<(Option<String>, f64)> {
    vec![(None, count as f64)]
}

/// `TURN_STATUS_NEEDS_RESEND` as `needs_resend`.
pub(super) fn label(variant: &str) -> String {
    variant.splitn(3, '_').last().unwrap_or(variant).to_lowercase()
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let gauges = GAUGES.into_iter().map(|(name, label, help, sampler)| {
            Ok((register_gauge_vec!(name, help, label.as_slice())?, sampler))
        });
        let help = "Turns that have ended.";
        let settled_turns =
            register_int_counter_vec!("resurgo_turns_settled_total", help, &["status"])?;
        // `increase` misses the first event of a series that was not there before.
        use TurnStatus::{Abandoned, Completed, Failed, NeedsResend, Stopped};
        for status in [Completed, Failed, Stopped, NeedsResend, Abandoned] {
            settled_turns.with_label_values(&[label(status.as_str_name())]);
        }
        Ok(Self {
            recoveries: register_int_counter_vec!(
                "openclaw_session_recovery_total",
                "Recovery decisions, and the ends of resumed turns.",
                &RECOVERY_LABELS
            )?,
            recovery_age: register_histogram_vec!(
                "openclaw_session_recovery_age_seconds",
                "From an interruption to the decision about it.",
                &RECOVERY_LABELS,
                vec![0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0]
            )?,
            settled_turns,
            commits: register_int_counter!("resurgo_commits_total", "Batches committed.")?,
            commit_seconds: register_histogram!(
                "resurgo_commit_seconds",
                "How long a batch took to reach the disk.",
                exponential_buckets(0.000_25, 2.0, 15)?
            )?,
            commit_turns: register_histogram!(
                "resurgo_commit_batch_turns",
                "How many turns a batch changed.",
                exponential_buckets(1.0, 4.0, 7)?
            )?,
            commit_failures: register_int_counter!(
                "resurgo_commit_failures_total",
                "Batches that could not be committed."
            )?,
            storage_faults: register_int_counter!(
                "resurgo_storage_faults_total",
                "Times that the database failed, attempts to use it again included."
            )?,
            leading: register_int_gauge!(
                "resurgo_leader",
                "1 while this coordinator leads and can commit."
            )?,
            gauges: gauges.collect::<prometheus::Result<_>>()?,
        })
    }

    pub(super) fn set_leading(&self, leading: bool) {
        self.leading.set(leading.into());
        if !leading {
            self.gauges.iter().for_each(|(gauge, _)| gauge.reset());
        }
    }

    pub(super) fn sample(&self, status: &GetStatusResponse, now: Time) {
        for (gauge, sampler) in &self.gauges {
            let samples = sampler(status, now);
            // A series that has gone, such as a removed channel's, must not keep its last value.
            if gauge.collect().iter().any(|family| family.get_metric().len() > samples.len()) {
                gauge.reset();
            }
            for (label, value) in samples {
                gauge.with_label_values(label.as_slice()).set(value);
            }
        }
    }

    pub(super) fn count_commit(&self, changes: &Changes, took: Duration) {
        self.commits.inc();
        self.commit_seconds.observe(took.as_secs_f64());
        self.commit_turns.observe(changes.turns.len() as f64);
        for turn in &changes.turns {
            if let TurnState::Settled { status, .. } = turn.state {
                self.settled_turns.with_label_values(&[label(status.as_str_name())]).inc();
            }
        }
    }

    pub(super) fn count_recovery(&self, event: &RecoveryEvent) {
        let labels = [&event.work_kind, &event.state, &event.action, &event.status];
        self.recoveries.with_label_values(&labels).inc();
        if is_decision(event) {
            let age = Time(event.time_ms).since(Time(event.interrupted_ms));
            self.recovery_age.with_label_values(&labels).observe(age.as_secs_f64());
        }
    }
}
