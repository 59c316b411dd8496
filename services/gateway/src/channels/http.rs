//! The one HTTP client of all adapters. It never retries, so its errors tell what happened.

use std::{error::Error, iter, sync::OnceLock, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, RequestBuilder, Response, header::RETRY_AFTER, redirect};
use resurgo_core::{limits::MIB, time::Time};
use resurgo_service::clock;
use serde::de::DeserializeOwned;

use super::adapter::Failure;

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
            // An error only means that a provider is installed already.
            let _ = resurgo_service::tls::provider().install_default();
            Client::builder()
                .retry(reqwest::retry::never())
                .redirect(redirect::Policy::custom(follow_only_downloads))
                .timeout(self.timeout)
                // Ends first, so that a server which cannot be reached counts as "not sent".
                .connect_timeout(self.timeout / 3)
                .pool_idle_timeout(IDLE)
                .user_agent(concat!("resurgo/", env!("CARGO_PKG_VERSION")))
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

/// The `Retry-After` header, in seconds or as a date.
pub(super) fn retry_after(response: &Response) -> Duration {
    let parse = |text: &str| {
        let date = || jiff::fmt::rfc2822::parse(text).ok().map(|date| Time::from(date.timestamp()));
        text.parse().ok().map(Duration::from_secs).or_else(|| Some(date()?.since(clock::now())))
    };
    response.headers().get(RETRY_AFTER).and_then(|v| parse(v.to_str().ok()?)).unwrap_or_default()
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
    let error = error.without_url();
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
