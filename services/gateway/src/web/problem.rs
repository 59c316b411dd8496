//! An error in the shape that OpenAI's clients read. The pages read the same shape.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode};
use resurgo_core::refusal::Refused;
use resurgo_proto::{ErrorReason, TurnStatus};
use resurgo_service::status::{reason_name, to_http};
use serde_json::{Value, json};

/// OpenAI's SDKs obey it before they look at the status.
const SHOULD_RETRY: &str = "x-should-retry";

#[derive(Debug, PartialEq)]
pub(super) enum Problem {
    Refused(Refused),
    /// The turn was accepted, and ended in this notice instead of a reply.
    Unanswered(TurnStatus, String),
    /// Text that has been streamed is not part of the answer after all.
    Retracted,
}

impl From<Refused> for Problem {
    fn from(refused: Refused) -> Self {
        Self::Refused(refused)
    }
}

impl Problem {
    pub(super) fn body(&self) -> Value {
        let (kind, code, message) = match self {
            Self::Refused(Refused { reason, message }) => {
                (kind_of(*reason), reason_name(*reason), message.as_str())
            }
            Self::Unanswered(status, notice) => {
                ("turn_error", status.as_str_name(), notice.as_str())
            }
            Self::Retracted => (
                "turn_error",
                "STREAM_RETRACTED",
                "the text so far was cut off and does not count; repeat the request with the same \
                 Idempotency-Key to get the whole answer",
            ),
        };
        json!({ "error": { "message": message, "type": kind, "code": code, "param": null } })
    }
}

fn kind_of(reason: ErrorReason) -> &'static str {
    use ErrorReason::*;
    match reason {
        Unauthenticated => "authentication_error",
        Forbidden => "permission_error",
        QueueFull => "rate_limit_error",
        GatewayRestarting | CoordinatorUnavailable | StorageFailed | Unspecified => "server_error",
        _ => "invalid_request_error",
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let ((status, mut headers), may_pass) = match &self {
            Self::Refused(refused) => (
                to_http(refused),
                refused.is_retryable() || refused.reason == ErrorReason::QueueFull,
            ),
            // Clients retry a 5xx, and without a key that would run the turn's effects again.
            _ => ((StatusCode::FAILED_DEPENDENCY, Default::default()), false),
        };
        if !may_pass {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        (status, headers, Json(self.body())).into_response()
    }
}
