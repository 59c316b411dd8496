//! A span and metrics for each attempt. They carry configured names and counts, never content.

use std::{sync::LazyLock, time::Instant};

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    register_histogram_vec, register_int_counter_vec, register_int_gauge_vec,
};
use resurgo_proto::Usage;
use tracing::{Span, field::Empty};

use super::failure::Kind;

const SECONDS: [f64; 11] = [0.01, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

struct Families {
    calls: IntCounterVec,
    in_flight: IntGaugeVec,
    seconds: HistogramVec,
    tokens: IntCounterVec,
}

static FAMILIES: LazyLock<Families> =
    LazyLock::new(|| register().expect("the model metrics are valid and registered once"));

fn register() -> prometheus::Result<Families> {
    Ok(Families {
        calls: register_int_counter_vec!(
            "resurgo_model_calls_total",
            "Model calls that have ended, each retry counted.",
            &["model", "outcome"]
        )?,
        in_flight: register_int_gauge_vec!(
            "resurgo_model_calls_in_flight",
            "Model calls under way.",
            &["model"]
        )?,
        seconds: register_histogram_vec!(
            "resurgo_model_call_duration_seconds",
            "From sending a model request to the end of its stream.",
            &["model"],
            SECONDS.to_vec()
        )?,
        tokens: register_int_counter_vec!(
            "resurgo_tokens_total",
            "Tokens that providers reported. Cached tokens are a part of the input.",
            &["model", "kind"]
        )?,
    })
}

/// One model's series, looked up once.
pub(super) struct Telemetry {
    provider: &'static str,
    model: String,
    span_name: String,
    succeeded: IntCounter,
    in_flight: IntGauge,
    seconds: Histogram,
    tokens: [IntCounter; 3],
}

impl Telemetry {
    pub(super) fn new(provider: &'static str, model: &str) -> Self {
        let tokens = |kind| FAMILIES.tokens.with_label_values(&[model, kind]);
        Self {
            provider,
            model: model.to_owned(),
            span_name: format!("chat {model}"),
            succeeded: FAMILIES.calls.with_label_values(&[model, "ok"]),
            in_flight: FAMILIES.in_flight.with_label_values(&[model]),
            seconds: FAMILIES.seconds.with_label_values(&[model]),
            tokens: ["input", "output", "cached"].map(tokens),
        }
    }

    pub(super) fn start(&self) -> Attempt<'_> {
        self.in_flight.inc();
        let span = tracing::info_span!(
            "chat",
            otel.name = self.span_name,
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = self.provider,
            gen_ai.request.model = self.model,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            "error.type" = Empty,
        );
        Attempt { telemetry: self, span, started: Instant::now() }
    }
}

/// Counts as in flight until it is dropped, so a cancelled call leaves the gauge right.
pub(super) struct Attempt<'a> {
    telemetry: &'a Telemetry,
    span: Span,
    started: Instant,
}

impl Attempt<'_> {
    pub(super) fn span(&self) -> Span {
        self.span.clone()
    }

    /// A failed attempt may have been billed, so its tokens count too.
    pub(super) fn end(self, usage: &Usage, failure: Option<Kind>) {
        let Self { telemetry, span, started } = &self;
        telemetry.seconds.observe(started.elapsed().as_secs_f64());
        let counts = [usage.input_tokens, usage.output_tokens, usage.cached_tokens];
        telemetry.tokens.iter().zip(counts).for_each(|(counter, count)| counter.inc_by(count));
        // Signed, because OpenTelemetry exports unsigned numbers as strings.
        let [input, output, cached] = counts.map(u64::cast_signed);
        span.record("gen_ai.usage.input_tokens", input);
        span.record("gen_ai.usage.output_tokens", output);
        span.record("gen_ai.usage.cache_read.input_tokens", cached);
        match failure.map(Kind::label) {
            None => telemetry.succeeded.inc(),
            Some(label) => {
                FAMILIES.calls.with_label_values(&[telemetry.model.as_str(), label]).inc();
                span.record("error.type", label).record("otel.status_code", "error");
            }
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.telemetry.in_flight.dec();
    }
}
