//! Why one attempt failed, read from whatever the provider said.

use std::{error::Error, time::Duration};

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::outbound::{retry_after, root_cause, seconds};

/// How servers say that a request is too long. They share no code for it.
const OVERFLOW_PHRASES: [&str; 9] = [
    "context length",
    "context_length_exceeded",
    "context limit",
    "context size",
    "context window",
    "exceeds the maximum number of tokens",
    "input is too long",
    "maximum prompt length",
    "prompt is too long",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    RateLimited,
    ServerError,
    /// The connection failed, or the stream ended before its end marker.
    Broken,
    Stalled,
    Overflow,
    /// The server cannot take something that the request holds.
    Invalid,
    /// The provider will not answer this request, however often it is asked.
    Refused,
    /// The answer is malformed, too large, or cut inside a call.
    Unusable,
}

impl Kind {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::ServerError => "server_error",
            Self::Broken => "broken",
            Self::Stalled => "stalled",
            Self::Overflow => "context_overflow",
            Self::Invalid | Self::Refused => "refused",
            Self::Unusable => "unusable",
        }
    }
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) kind: Kind,
    /// May quote the provider, and so a secret: show it only through `Endpoint::explain`.
    pub(super) reason: String,
    /// How long the provider asked to be left alone.
    pub(super) wait: Option<Duration>,
}

impl Failure {
    pub(super) fn new(kind: Kind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), wait: None }
    }

    /// Names only the root cause, since the errors around it print the URL.
    pub(super) fn broken(what: &str, error: &dyn Error) -> Self {
        Self::new(Kind::Broken, format!("{what}: {}", root_cause(error)))
    }

    pub(super) fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let error = json.get("error").unwrap_or(&json);
        let mut reason = format!("HTTP {}", status.as_u16());
        // A body that is not JSON may be a proxy's whole error page.
        let plain = Some(body.trim()).filter(|text| !text.is_empty() && !text.starts_with('<'));
        if let Some(message) = message_of(error).or(plain).or(status.canonical_reason()) {
            reason = format!("{reason}: {message}");
        }
        match status.as_u16() {
            300..=399 | 404 => reason.push_str(" (check the model's name and base_url)"),
            401 => reason.push_str(" (check the API key, which api_key_env names)"),
            _ => {}
        }
        let wait = wait_in_headers(headers).or_else(|| wait_in_details(error));
        Self { kind: classify(status.as_u16().into(), body), reason, wait }
    }

    /// An error that came as an event, after HTTP 200.
    pub(super) fn from_event(error: &Value) -> Self {
        let status = match (error["code"].as_u64(), error["type"].as_str()) {
            (Some(status @ 400..600), _) => status,
            (_, Some("rate_limit_error")) => 429,
            (_, Some("invalid_request_error")) => 400,
            _ => 500,
        };
        let whole = error.to_string();
        let reason = format!("an error in mid-stream: {}", message_of(error).unwrap_or(&whole));
        Self { kind: classify(status, &whole), reason, wait: wait_in_details(error) }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::new(Kind::Unusable, format!("malformed JSON: {error}"))
    }
}

fn message_of(error: &Value) -> Option<&str> {
    error.as_str().or(error["message"].as_str())
}

fn classify(status: u64, body: &str) -> Kind {
    let body = body.to_lowercase();
    match status {
        // An empty account does not refill within a minute.
        429 if body.contains("insufficient_quota") => Kind::Refused,
        // OpenAI's words for a request that alone is over the account's tokens a minute.
        429 if body.contains("request too large") => Kind::Overflow,
        429 => Kind::RateLimited,
        413 => Kind::Overflow,
        _ if OVERFLOW_PHRASES.iter().any(|phrase| body.contains(phrase)) => Kind::Overflow,
        400 | 415 | 422 => Kind::Invalid,
        // Some servers answer so when their model cannot see.
        404 | 500 if body.contains("image input") => Kind::Invalid,
        408 | 409 | 500.. => Kind::ServerError,
        _ => Kind::Refused,
    }
}

fn wait_in_headers(headers: &HeaderMap) -> Option<Duration> {
    let millis = headers.get("retry-after-ms").and_then(|text| seconds(text.to_str().ok()?));
    millis.map(|wait| wait / 1000).or_else(|| retry_after(headers))
}

/// Gemini gives its wait as a `google.rpc.RetryInfo`.
fn wait_in_details(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    seconds(details.find_map(|detail| detail["retryDelay"].as_str())?.strip_suffix('s')?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(status: u16, headers: &[(&'static str, &str)], body: &str) -> Failure {
        let headers = headers.iter().map(|(name, value)| {
            (http::HeaderName::from_static(name), http::HeaderValue::from_str(value).unwrap())
        });
        Failure::from_response(StatusCode::from_u16(status).unwrap(), &headers.collect(), body)
    }

    #[test]
    fn each_providers_overflow_is_recognised() {
        for message in [
            "This model's maximum context length is 8192 tokens.",
            "prompt is too long: 213462 tokens > 200000 maximum",
            "The input token count (1196265) exceeds the maximum number of tokens allowed",
            "the request exceeds the available context size, try increasing it",
            "the input length exceeds the context length",
        ] {
            let body = serde_json::json!({ "error": { "message": message } }).to_string();
            assert_eq!(failure(400, &[], &body).kind, Kind::Overflow, "{message}");
        }
    }

    #[test]
    fn only_errors_that_can_pass_count_as_transient() {
        let kind = |status, body| failure(status, &[], body).kind;
        assert_eq!(kind(529, ""), Kind::ServerError);
        assert_eq!(kind(429, "limit for this context length reached"), Kind::RateLimited);
        assert_eq!(kind(429, r#"{"error":{"code":"insufficient_quota"}}"#), Kind::Refused);
        assert_eq!(kind(429, "Request too large for m on tokens per min (TPM)"), Kind::Overflow);
        assert_eq!(kind(500, "image input is not supported"), Kind::Invalid);
        assert_eq!(kind(401, ""), Kind::Refused);
    }

    #[test]
    fn a_wait_is_read_from_milliseconds_seconds_a_date_or_retry_info() {
        let wait = |headers: &[_], body| failure(429, headers, body).wait;
        let both = [("retry-after", "9"), ("retry-after-ms", "1500")];
        assert_eq!(wait(&both, ""), Some(Duration::from_millis(1500)));
        assert_eq!(wait(&both[..1], ""), Some(Duration::from_secs(9)));
        let date = wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")], "");
        assert!(date > Some(Duration::from_secs(86_400)));
        let info = r#"{"error":{"details":[{},{"retryDelay":"34s"}]}}"#;
        assert_eq!(wait(&[], info), Some(Duration::from_secs(34)));
        for nonsense in ["-1", "NaN", "1e400", "soon"] {
            assert_eq!(wait(&[("retry-after", nonsense)], ""), None);
        }
    }

    #[test]
    fn an_error_page_is_not_quoted() {
        assert_eq!(failure(502, &[], "<html>nginx</html>").reason, "HTTP 502: Bad Gateway");
    }
}
