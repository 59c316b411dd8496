//! The one HTTP client of all adapters. It never retries, so its errors tell what happened.

use std::{error::Error, sync::OnceLock, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, RequestBuilder, Response, redirect};
use resurgo_core::limits::MIB;
use serde::de::DeserializeOwned;

use super::adapter::Failure;
use crate::outbound;

const ANSWER_BYTES: usize = 64 * MIB;
/// Below the usual servers' keep-alive: a connection that closes under a send leaves it in doubt.
const IDLE: Duration = Duration::from_secs(4);
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Http {
    pub(super) timeout: Duration,
    /// Built on first use, because loading the system's certificates would slow every start.
    client: OnceLock<Result<Client, String>>,
}

impl Http {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, client: OnceLock::new() }
    }

    /// How long a platform may hold a poll open.
    pub(super) fn poll_time(&self) -> Duration {
        Duration::from_secs(self.timeout.as_secs() * 2 / 3)
    }

    pub(super) fn client(&self) -> Result<&Client, Failure> {
        let build = || {
            outbound::http_client()
                .redirect(redirect::Policy::custom(follow_only_downloads))
                .timeout(self.timeout)
                // Ends first, so that a server which cannot be reached counts as "not sent".
                .connect_timeout(self.timeout / 3)
                .pool_idle_timeout(IDLE)
                .build()
                .map_err(describe)
        };
        self.client.get_or_init(build).as_ref().map_err(Failure::not_sent)
    }
}

/// Matrix servers may keep media elsewhere. Following any other redirect could repeat a send.
fn follow_only_downloads(attempt: redirect::Attempt) -> redirect::Action {
    match attempt.previous() {
        [first] | [first, _] if first.path().contains("/v1/media/download/") => attempt.follow(),
        _ => attempt.stop(),
    }
}

pub(super) async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    Ok(request.send().await?)
}

/// Judges a response by its status alone.
pub(super) fn successful(response: Response) -> Result<Response, Failure> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(Failure::from_status(status, "", retry_after(&response))),
    }
}

/// `None` if the body is longer than `limit`.
pub(super) async fn read(mut response: Response, limit: usize) -> Result<Option<Vec<u8>>, Failure> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await? {
        if body.len() + piece.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&piece);
    }
    Ok(Some(body))
}

pub(super) async fn body(response: Response) -> Result<Vec<u8>, Failure> {
    read(response, ANSWER_BYTES).await?.ok_or_else(|| Failure::in_doubt("the answer is too long"))
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(unreadable)
}

pub(super) fn unreadable(cause: impl Error) -> Failure {
    Failure::in_doubt(format!("the answer is not this platform's ({cause}); check `api_url`"))
}

pub(super) fn retry_after(response: &Response) -> Duration {
    outbound::retry_after(response.headers()).unwrap_or_default()
}

/// Gives a request that is safe to repeat three tries, waiting as the platform asks.
pub(super) async fn patiently<T, F>(request: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
    request
        .retry(pauses.with_max_times(2))
        .when(|failure| !failure.is_refusal() && failure.wait <= LONGEST_PATIENCE)
        .adjust(|failure, pause| pause.map(|pause| pause.max(failure.wait)))
        .await
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() || error.is_builder() {
            Self::not_sent(format!("cannot connect: {}", describe(error)))
        } else {
            Self::in_doubt(format!("no answer: {}", describe(error)))
        }
    }
}

/// The root cause, without the URL, which can hold a token.
fn describe(error: reqwest::Error) -> String {
    outbound::root_cause(&error.without_url())
}
