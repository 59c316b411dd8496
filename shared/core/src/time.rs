//! Time as a value. The core is always told what time it is.

use std::{fmt, ops::Add, ops::Sub, time::Duration};

use jiff::Timestamp;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// How long after `earlier` this is; zero if the clock has gone back.
    pub fn since(self, earlier: Time) -> Duration {
        millis(self.0.saturating_sub(earlier.0))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }
}

/// A duration from the wire, where a negative one means none.
pub fn millis(count: i64) -> Duration {
    Duration::from_millis(count.max(0).unsigned_abs())
}

pub fn whole_millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(whole_millis(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().strftime("%Y-%m-%d %H:%M:%S UTC").fmt(formatter)
    }
}
