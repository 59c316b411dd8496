//! Logs, traces and metrics.

mod context;
mod export;
mod logs;
pub mod metrics;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::SubscriberExt,
    util::{SubscriberInitExt, TryInitError},
};

pub use self::context::{set_parent, start_trace, traceparent_of};
use self::export::Exporter;
use crate::config::Config;

/// The prefixes of the targets that Resurgo logs under, as opposed to its libraries.
const OWN_TARGETS: [&str; 3] =
    ["resurgo", "main-session-restart-recovery", "subagent-interrupted-resume"];

#[derive(Debug, thiserror::Error)]
pub enum TelemetryError {
    #[error(
        "cannot export traces: {0}; check the OTEL_* variables, and use http/protobuf for https"
    )]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot start the thread that exports traces: {0}")]
    Thread(#[from] std::io::Error),
    #[error("cannot set up logging: {0}")]
    Subscriber(#[from] TryInitError),
}

/// Sends the spans that are left when it is dropped, for at most a second.
#[must_use = "traces are exported only while this is held"]
pub struct Guard {
    _exporter: Option<Exporter>,
}

/// Starts logging to stderr and, if the `OTEL_*` variables ask for it, exporting traces as
/// `service`, such as `resurgo-gateway`. Call it once, inside or outside the runtime.
pub fn init(service: &'static str, config: &Config) -> Result<Guard, TelemetryError> {
    let redactor = config.redactor();
    let exporter = Exporter::from_env(service, redactor.clone())?;
    // Each layer has its own filter, so that a quiet `RUST_LOG` leaves traces whole.
    let own = Targets::new().with_targets(OWN_TARGETS.map(|target| (target, LevelFilter::INFO)));
    // A list, because a layer that is `None` would have every library's spans built and dropped.
    let mut layers = vec![logs::layer(config.log.format, redactor).boxed()];
    layers.extend(exporter.as_ref().map(|exporter| exporter.layer(own).boxed()));
    tracing_subscriber::registry().with(layers).try_init()?;
    Ok(Guard { _exporter: exporter })
}
