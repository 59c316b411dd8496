//! What a chat platform must provide, and how it tells what became of a request.

use std::time::Duration;

use reqwest::StatusCode;
use resurgo_core::{ids::DeliveryId, refusal::Refused, time::Time};
use resurgo_proto::{Chunk, ErrorReason, Route, SendOutcome, Settlement};

use super::inbox::Inbox;

/// For how long a key or a history is trusted. Synapse forgets a key after about a day.
pub(super) const SETTLEMENT_WINDOW: Duration = Duration::from_hours(20);

/// No method retries a send. The defaults suit a platform that lacks the feature.
#[tonic::async_trait]
pub(super) trait Adapter: Send + Sync {
    fn settlement(&self) -> Settlement;

    /// Says who the bot is, if the platform accepts its tokens.
    async fn check(&self) -> Result<String, Failure>;

    async fn send(&self, message: &Outgoing<'_>) -> Result<(), Failure>;

    /// Whether the platform's history shows the message.
    async fn find(&self, _message: &Outgoing<'_>) -> Result<bool, Failure> {
        Ok(false)
    }

    /// Moves messages into `inbox` until something fails, or the platform asks for a reconnect.
    /// It may be cancelled at any point, so it acknowledges only what the inbox has committed.
    async fn receive(&self, _inbox: &mut Inbox) -> Result<(), Failure> {
        std::future::pending().await
    }

    /// Starts to fetch an image that [`Adapter::receive`] named.
    async fn download(&self, _file: &str) -> Result<reqwest::Response, Failure> {
        Err(Failure::refused("this platform has no files"))
    }

    /// How often the typing indicator must be renewed, if there is one.
    fn typing_interval(&self) -> Option<Duration> {
        None
    }

    async fn typing(&self, _route: &Route, _on: bool) -> Result<(), Failure> {
        Ok(())
    }
}

pub(super) struct Outgoing<'a> {
    pub(super) id: DeliveryId,
    pub(super) created: Time,
    pub(super) chat: String,
    pub(super) thread: &'a str,
    pub(super) reply_to: &'a str,
    pub(super) chunk: &'a Chunk,
    pub(super) plain: bool,
}

impl Outgoing<'_> {
    pub(super) fn text(&self) -> &str {
        if self.plain { &self.chunk.plain } else { &self.chunk.markup }
    }
}

/// A request that did not certainly succeed.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub(super) struct Failure {
    pub(super) outcome: SendOutcome,
    pub(super) detail: String,
    /// The platform's own wait.
    pub(super) wait: Duration,
    pub(super) cause: Cause,
}

/// The failures that call for something other than a later try.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Other,
    RateLimit,
    /// HTTP 400, with nothing to tell which part was at fault.
    BadRequest,
    Markup,
    /// The thread or the message that is being answered is gone.
    Reference,
    /// The chat has this new id.
    Moved(String),
    LeaseLost,
}

impl Failure {
    fn new(outcome: SendOutcome, detail: impl Into<String>) -> Self {
        Self { outcome, detail: detail.into(), wait: Duration::ZERO, cause: Cause::Other }
    }

    pub(super) fn not_sent(detail: impl Into<String>) -> Self {
        Self::new(SendOutcome::NotSent, detail)
    }

    pub(super) fn refused(detail: impl Into<String>) -> Self {
        Self::new(SendOutcome::Refused, detail)
    }

    pub(super) fn in_doubt(detail: impl Into<String>) -> Self {
        Self::new(SendOutcome::InDoubt, detail)
    }

    pub(super) fn from_status(status: StatusCode, reason: &str, wait: Duration) -> Self {
        let detail = format!("HTTP {status}{}{reason}", if reason.is_empty() { "" } else { ": " });
        let failure = match status.as_u16() {
            // Replies wait while the operator mends the token.
            401 => Self::not_sent(format!("{detail}; check the account's secret")),
            429 => Self::not_sent(detail).because(Cause::RateLimit),
            408 | 425 | 503 => Self::not_sent(detail),
            400 => Self::refused(detail).because(Cause::BadRequest),
            500.. => Self::in_doubt(detail),
            _ => Self::refused(detail),
        };
        Self { wait, ..failure }
    }

    pub(super) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.outcome == SendOutcome::Refused
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        let fenced = refused.reason == ErrorReason::Fenced;
        Self::not_sent(format!("cannot store messages: {refused}")).because(if fenced {
            Cause::LeaseLost
        } else {
            Cause::Other
        })
    }
}
