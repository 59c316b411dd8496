//! The one mapping between a refusal and what gRPC and HTTP callers see.

use std::{collections::HashMap, error::Error, time::Duration};

use http::{HeaderMap, HeaderValue, StatusCode, header};
use resurgo_core::{limits::clip, refusal::Refused};
use resurgo_proto::ErrorReason;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "resurgo";
const REASON_PREFIX: &str = "ERROR_REASON_";
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A status travels in headers, twice and escaped, and clients accept as little as 8 KiB of those.
const MESSAGE_BYTES: usize = 1500;

fn codes(reason: ErrorReason) -> (Code, StatusCode) {
    use ErrorReason::*;
    match reason {
        InvalidInput => (Code::InvalidArgument, StatusCode::BAD_REQUEST),
        LimitExceeded => (Code::InvalidArgument, StatusCode::PAYLOAD_TOO_LARGE),
        Unauthenticated => (Code::Unauthenticated, StatusCode::UNAUTHORIZED),
        Forbidden => (Code::PermissionDenied, StatusCode::FORBIDDEN),
        NotFound => (Code::NotFound, StatusCode::NOT_FOUND),
        KeyReused => (Code::AlreadyExists, StatusCode::UNPROCESSABLE_ENTITY),
        QueueFull => (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS),
        SessionTombstoned | SessionBusy | RestartRefused => {
            (Code::FailedPrecondition, StatusCode::CONFLICT)
        }
        Fenced => (Code::Aborted, StatusCode::CONFLICT),
        GatewayRestarting | CoordinatorUnavailable => {
            (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE)
        }
        StorageFailed | Unspecified => (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
    }
}

/// The name that callers match on, such as `GATEWAY_RESTARTING`.
pub fn reason_name(reason: ErrorReason) -> &'static str {
    reason.as_str_name().trim_start_matches(REASON_PREFIX)
}

/// A status with a `google.rpc.ErrorInfo` and, if a retry may succeed, a `google.rpc.RetryInfo`.
pub fn to_status(refused: Refused) -> Status {
    let mut details =
        ErrorDetails::with_error_info(reason_name(refused.reason), DOMAIN, HashMap::new());
    if refused.is_retryable() {
        details.set_retry_info(Some(RETRY_AFTER));
    }
    let message = clip(&refused.message, MESSAGE_BYTES);
    Status::with_error_details(codes(refused.reason).0, message, details)
}

/// The refusal that a status carries. A connection that failed or broke reads as the retryable
/// `CoordinatorUnavailable`, whichever service it went to.
pub fn from_status(status: &Status) -> Refused {
    let named = status
        .get_details_error_info()
        .and_then(|info| ErrorReason::from_str_name(&format!("{REASON_PREFIX}{}", info.reason)));
    let reason = named.unwrap_or(match status.code() {
        Code::Unavailable => ErrorReason::CoordinatorUnavailable,
        // Only a status that was made on this side, from a transport error, has a source.
        _ if status.source().is_some() => ErrorReason::CoordinatorUnavailable,
        Code::OutOfRange => ErrorReason::LimitExceeded,
        _ => ErrorReason::Unspecified,
    });
    Refused::new(reason, status.message())
}

/// The status code and headers of an HTTP answer. The body is the caller's to shape.
pub fn to_http(refused: &Refused) -> (StatusCode, HeaderMap) {
    let mut headers = HeaderMap::new();
    if refused.is_retryable() {
        headers.insert(header::RETRY_AFTER, RETRY_AFTER.as_secs().into());
    }
    if refused.reason == ErrorReason::Unauthenticated {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    (codes(refused.reason).1, headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_survives_the_trip_through_a_status() {
        for reason in (0..).map_while(|number| ErrorReason::try_from(number).ok()) {
            let refused = Refused::new(reason, "naïve\nmessage");
            let status = to_status(refused.clone());
            assert_eq!(status.get_details_retry_info().is_some(), refused.is_retryable());
            assert_eq!(from_status(&status), refused);
        }
    }

    #[test]
    fn a_restarting_gateway_tells_both_kinds_of_caller_to_retry() {
        let status = to_status(Refused::restarting());
        assert_eq!(status.code(), Code::Unavailable);
        assert_eq!(status.get_details_error_info().unwrap().reason, "GATEWAY_RESTARTING");

        let (code, headers) = to_http(&Refused::restarting());
        assert_eq!((code.as_u16(), headers["retry-after"].to_str().unwrap()), (503, "1"));
    }

    #[test]
    fn a_reused_key_is_already_exists_and_422() {
        let refused = Refused::new(ErrorReason::KeyReused, "reused");
        assert_eq!(to_http(&refused), (StatusCode::UNPROCESSABLE_ENTITY, HeaderMap::new()));
        assert_eq!(to_status(refused).code(), Code::AlreadyExists);
    }

    #[test]
    fn a_broken_connection_is_retryable_and_a_foreign_error_is_not() {
        let broken = Status::from_error(Box::new(std::io::Error::other("connection reset")));
        assert!(from_status(&broken).is_retryable());
        assert!(!from_status(&Status::unimplemented("")).is_retryable());
    }
}
