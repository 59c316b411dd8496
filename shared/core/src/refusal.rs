//! The one error that callers see, whichever interface they came through.

use resurgo_proto::{ErrorReason, Refusal};

/// A request that changed nothing. The message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub reason: ErrorReason,
    pub message: String,
}

impl Refused {
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::InvalidInput, message)
    }

    pub fn over_limit(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::LimitExceeded, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::Forbidden, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::NotFound, message)
    }

    pub fn no_session(key: &str) -> Self {
        Self::not_found(format!("there is no session {key:?}; `resurgo sessions` lists them"))
    }

    pub fn restarting() -> Self {
        let message = "the gateway is restarting; retry with the same idempotency key";
        Self::new(ErrorReason::GatewayRestarting, message)
    }

    pub(crate) fn fenced() -> Self {
        Self::new(ErrorReason::Fenced, "this gateway no longer owns that work")
    }

    /// Whether the same request may succeed in a moment.
    pub fn is_retryable(&self) -> bool {
        matches!(self.reason, ErrorReason::GatewayRestarting | ErrorReason::CoordinatorUnavailable)
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.reason(), refusal.message)
    }
}

impl From<Refused> for Refusal {
    fn from(refused: Refused) -> Self {
        Self { reason: refused.reason.into(), message: refused.message }
    }
}
