//! The files of `deploy/`, with no container engine: the real tools check them, and each container
//! that they describe runs as a process.

mod compose;
mod container;
mod kubernetes;

use anyhow::{Context, Result};
use jiff::SignedDuration;
use resurgo_service::config::GatewayConfig;
use resurgo_test_support::program::read_from_repository;
use serde_json::Value;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// The entries of an object of strings, if there is one.
fn pairs(object: &Value) -> impl Iterator<Item = (String, String)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
}

#[test]
fn systemd_and_compose_allow_more_time_than_a_drain_and_its_goodbye() -> Result<()> {
    let GatewayConfig { drain_timeout, coordinator_wait, .. } = GatewayConfig::default();
    for (file, key) in [
        ("deploy/systemd/resurgo.service", "TimeoutStopSec="),
        ("deploy/compose.yaml", "stop_grace_period: "),
    ] {
        let text = read_from_repository(file)?;
        let value = text.lines().find_map(|line| line.trim().strip_prefix(key)).context(key)?;
        let allowed = value.parse::<SignedDuration>()?.unsigned_abs();
        assert!(allowed > drain_timeout + coordinator_wait, "{file} allows {value}");
    }
    Ok(())
}
