//! Parsers for single config values. They run during deserialisation, so errors name their line.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use http::Uri;
use jiff::{Span, SpanRelativeTo, tz::TimeZone};
use serde::{Deserialize, Deserializer, de::Error};

/// Far beyond any sensible setting, and small enough to add to any instant.
const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);

/// A duration such as `"500ms"`, `"5m"` or `"1h30m"`.
pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let parse = |text: String| {
        let span: Span = text.trim().parse().ok()?;
        let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Duration::try_from(signed).ok().filter(|duration| *duration <= LONGEST)
    };
    String::deserialize(deserializer).ok().and_then(parse).ok_or_else(|| {
        Error::custom(r#"expected a duration with a unit, such as "500ms", "5m" or "1h30m""#)
    })
}

pub(super) fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let resolve = |text: String| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    String::deserialize(deserializer)
        .ok()
        .and_then(resolve)
        .ok_or_else(|| Error::custom(r#"expected an address and a port, such as "127.0.0.1:7410""#))
}

/// An `http` or `https` URL. The error leaves the text out, because URLs can hold credentials.
pub(super) fn url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    check_url(String::deserialize(deserializer)?)
}

pub(super) fn optional_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    url(from).map(Some)
}

/// One URL or a list of them.
pub(super) fn urls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a URL or a list of URLs")]
    enum Urls {
        One(String),
        Many(Vec<String>),
    }

    match Urls::deserialize(deserializer)? {
        Urls::One(urls) => urls.split(',').map(|url| check_url(url.trim().to_owned())).collect(),
        Urls::Many(urls) => urls.into_iter().map(check_url).collect(),
    }
}

fn check_url<E: Error>(text: String) -> Result<String, E> {
    match text.parse::<Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(text),
        _ => Err(E::custom("expected a URL that starts with http:// or https://")),
    }
}

/// The name of an environment variable. The error leaves the text out, because the usual mistake
/// is to paste the secret itself.
pub(super) fn variable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if name.is_empty() || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
        return Err(Error::custom("expected the name of an environment variable, not its value"));
    }
    Ok(name)
}

pub(super) fn optional_variable<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<String>, D::Error> {
    variable(from).map(Some)
}

pub(super) fn optional_zone<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<TimeZone>, D::Error> {
    let name = String::deserialize(deserializer)?;
    TimeZone::get(&name).map(Some).map_err(|_| {
        Error::custom(format!(r#"{name:?} is no IANA time zone, such as "Europe/Berlin""#))
    })
}
