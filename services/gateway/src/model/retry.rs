//! When to ask the same model again. A model call changes nothing, so repeating one is safe.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::SignedDuration;
use resurgo_core::{request::Request, time::whole_millis};
use resurgo_proto::ModelResponse;
use tokio::time::{Instant, sleep};

use super::{
    OnEvent,
    endpoint::Endpoint,
    failure::{Failure, Kind},
};

/// A broken stream is billed each time, and a wrong address should not take a minute to report.
const BROKEN_ATTEMPTS: u32 = 3;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();

/// The retry time of one answer, which a model and its fallbacks share.
#[derive(Default)]
pub(super) struct Retries {
    first_failure: Option<Instant>,
}

impl Retries {
    pub(super) async fn call(
        &mut self,
        endpoint: &Endpoint,
        request: &Request<'_>,
        on_event: &mut OnEvent<'_>,
    ) -> Result<ModelResponse, Failure> {
        let mut backoff = None;
        let mut broken = 0;
        loop {
            let mut failure = match endpoint.call(request, on_event).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let spent = self.first_failure.get_or_insert_with(Instant::now).elapsed();
            broken += u32::from(failure.kind == Kind::Broken);
            let transient = matches!(failure.kind, Kind::RateLimited | Kind::ServerError)
                || (failure.kind == Kind::Broken && broken < BROKEN_ATTEMPTS);
            if !transient {
                return Err(failure);
            }
            let pause = backoff.get_or_insert_with(|| BACKOFF.build()).next();
            let wait = pause.max(failure.wait).unwrap_or_default();
            if wait > endpoint.retry_for().saturating_sub(spent) {
                if let Some(asked) = failure.wait.filter(|asked| !asked.is_zero()) {
                    failure.reason =
                        format!("it asks to wait {} ({})", words(asked), failure.reason);
                }
                return Err(failure);
            }
            let reason = endpoint.explain(&failure);
            tracing::info!(model = endpoint.name(), reason, ?wait, "retrying a model call");
            sleep(wait).await;
        }
    }
}

/// Such as `30m` or `1s 500ms`.
pub(super) fn words(duration: Duration) -> String {
    format!("{:#}", SignedDuration::from_millis(whole_millis(duration)))
}
