//! What the gateway's clients share, whether they call a model, a chat platform or an MCP server.

use std::{error::Error, time::Duration};

use http::{HeaderMap, header::RETRY_AFTER};
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Client, ClientBuilder, redirect, retry};
use resurgo_core::time::Time;
use resurgo_service::{clock, tls};

/// Never retries or follows a redirect: either could repeat an effect, or take a key elsewhere.
pub(crate) fn http_client() -> ClientBuilder {
    // An error only says that a provider is installed already.
    let _ = tls::provider().install_default();
    Client::builder()
        .user_agent(concat!("resurgo/", env!("CARGO_PKG_VERSION")))
        .retry(retry::never())
        .redirect(redirect::Policy::none())
}

/// The `Retry-After` header, in seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    seconds(text).or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(Time::from(date).since(clock::now()))
    })
}

pub(crate) fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

/// The outer layers of a transport error say little, and may print a URL with a token in it.
pub(crate) fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
