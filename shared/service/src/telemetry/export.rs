//! Exporting spans over OTLP, in batches and from threads of its own, so that a slow or dead
//! collector costs only dropped spans.

use std::{env, time::Duration};

use opentelemetry::{Value, trace::TracerProvider};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{self, SdkTracerProvider, SpanData},
};
use tokio::runtime::{self, Runtime};
use tracing::Subscriber;
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};

use super::TelemetryError;
use crate::secrets::Redactor;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Exporter {
    provider: SdkTracerProvider,
    /// Drives the gRPC connection. The service's own runtime would be blocked by the last flush.
    runtime: Option<Runtime>,
}

impl Exporter {
    pub(super) fn from_env(
        service: &'static str,
        redactor: Redactor,
    ) -> Result<Option<Self>, TelemetryError> {
        if !is_wanted(|name| env::var(name).ok().filter(|value| !value.is_empty())) {
            return Ok(None);
        }
        let mut threads = runtime::Builder::new_multi_thread();
        let runtime = threads.worker_threads(1).thread_name("otlp").enable_all().build()?;
        let exporter = {
            let _inside = runtime.enter();
            SpanExporter::builder().build()
        };
        let exporter = match exporter {
            Ok(exporter) => exporter,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error.into());
            }
        };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource(service))
            .with_batch_exporter(Redacting { exporter, redactor })
            .build();
        Ok(Some(Self { provider, runtime: Some(runtime) }))
    }

    pub(super) fn layer<S>(&self, filter: Targets) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        tracing_opentelemetry::layer()
            .with_tracer(self.provider.tracer("resurgo"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(filter)
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.provider.shutdown_with_timeout(FLUSH_TIMEOUT) {
            tracing::warn!(%error, "the last spans were not exported");
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A line that is logged inside a span is also an event of that span, and so has to be redacted too.
#[derive(Debug)]
struct Redacting {
    exporter: SpanExporter,
    redactor: Redactor,
}

impl trace::SpanExporter for Redacting {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        for event in batch.iter_mut().flat_map(|span| &mut span.events.events) {
            event.name = self.redactor.redact(event.name.to_string()).into();
            for attribute in &mut event.attributes {
                if let Value::String(text) = &attribute.value {
                    attribute.value = self.redactor.redact(text.to_string()).into();
                }
            }
        }
        self.exporter.export(batch).await
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

fn is_wanted(variable: impl Fn(&str) -> Option<String>) -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.to_lowercase().contains("otlp"),
        None => ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
            .into_iter()
            .any(|name| variable(name).is_some()),
    }
}

/// What the environment describes, under the name `service` unless it gives another.
fn resource(service: &'static str) -> Resource {
    let described = Resource::builder().build();
    match described.get(&"service.name".into()) {
        Some(name) if !name.as_str().starts_with("unknown_service") => described,
        _ => Resource::builder().with_service_name(service).build(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traces_are_exported_only_when_the_environment_asks() {
        let wanted = |set: &[(&str, &str)]| {
            is_wanted(|name| set.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string()))
        };
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318");
        assert!(wanted(&[endpoint]));
        assert!(wanted(&[("OTEL_TRACES_EXPORTER", "otlp")]));
        assert!(!wanted(&[("OTEL_SERVICE_NAME", "shop")]));
        assert!(!wanted(&[endpoint, ("OTEL_TRACES_EXPORTER", "none")]));
        assert!(!wanted(&[endpoint, ("OTEL_SDK_DISABLED", "TRUE")]));
    }
}
