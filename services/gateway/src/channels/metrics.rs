//! The `resurgo_channel_*` metrics. The config bounds the `account` label.

use std::{sync::LazyLock, time::Duration};

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    register_histogram_vec, register_int_counter_vec, register_int_gauge_vec,
};
use resurgo_proto::SendOutcome;

static MESSAGES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Inbound messages by what became of them, a platform's repeats included";
    register_int_counter_vec!("resurgo_channel_messages_total", help, &["account", "result"])
        .expect("the metric is valid and unique")
});
static SENDS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Tries to send a chunk";
    register_int_counter_vec!("resurgo_channel_sends_total", help, &["account", "outcome"])
        .expect("the metric is valid and unique")
});
static SEND_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram_vec!("resurgo_channel_send_seconds", "How long a try took", &["account"])
        .expect("the metric is valid and unique")
});
static HEALTHY: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "0 while this gateway cannot receive from the account or send through it";
    register_int_gauge_vec!("resurgo_channel_healthy", help, &["account"])
        .expect("the metric is valid and unique")
});

/// One account's series, looked up once.
pub(super) struct Metrics {
    pub(super) admitted: IntCounter,
    pub(super) refused: IntCounter,
    pub(super) ignored: IntCounter,
    pub(super) forged: IntCounter,
    pub(super) healthy: IntGauge,
    delivered: IntCounter,
    not_sent: IntCounter,
    send_refused: IntCounter,
    in_doubt: IntCounter,
    send_seconds: Histogram,
}

impl Metrics {
    pub(super) fn of(account: &str) -> Self {
        let messages = |result| MESSAGES.with_label_values(&[account, result]);
        let sends = |outcome| SENDS.with_label_values(&[account, outcome]);
        Self {
            admitted: messages("admitted"),
            refused: messages("refused"),
            ignored: messages("ignored"),
            forged: messages("forged"),
            healthy: HEALTHY.with_label_values(&[account]),
            delivered: sends("delivered"),
            not_sent: sends("not_sent"),
            send_refused: sends("refused"),
            in_doubt: sends("in_doubt"),
            send_seconds: SEND_SECONDS.with_label_values(&[account]),
        }
    }

    pub(super) fn sent(&self, outcome: SendOutcome, took: Duration) {
        self.send_seconds.observe(took.as_secs_f64());
        match outcome {
            SendOutcome::Delivered => self.delivered.inc(),
            SendOutcome::NotSent => self.not_sent.inc(),
            SendOutcome::Refused => self.send_refused.inc(),
            SendOutcome::InDoubt | SendOutcome::Unspecified => self.in_doubt.inc(),
        }
    }
}
