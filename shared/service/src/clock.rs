//! The wall clock, read in one place and handed to the core as a value.

use std::{env, sync::LazyLock};

use resurgo_core::time::Time;

/// Lets a test run a debug build at another date. A release build never reads it.
static OFFSET_MS: LazyLock<i64> = LazyLock::new(|| {
    env::var("RESURGO_CLOCK_OFFSET_MS").ok().and_then(|offset| offset.parse().ok()).unwrap_or(0)
});

pub fn now() -> Time {
    let now = Time::from(jiff::Timestamp::now());
    if cfg!(debug_assertions) { Time(now.0.saturating_add(*OFFSET_MS)) } else { now }
}
