//! Times, counts and enums as people read them.

use std::fmt::Debug;

use jiff::tz::TimeZone;
use resurgo_core::time::Time;
use resurgo_service::clock;

/// An enum's variant in lower case: `NeedsResend` is "needs resend".
pub(crate) fn name(variant: impl Debug) -> String {
    let mut words = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.extend(letter.to_lowercase());
    }
    words
}

/// A count and its noun: "1 turn", "2 turns".
pub(crate) fn count(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// A time in the local zone, or nothing for the API's 0.
pub(crate) fn local_time(ms: i64) -> String {
    if ms == 0 {
        return String::new();
    }
    TimeZone::system().to_datetime(Time(ms).timestamp()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// "5m ago" or "in 2h", or nothing for the API's 0.
pub(crate) fn relative_time(ms: i64) -> String {
    if ms == 0 { String::new() } else { between(clock::now(), Time(ms)) }
}

fn between(now: Time, time: Time) -> String {
    let span = match time.0.abs_diff(now.0) / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}

#[cfg(test)]
mod tests {
    use resurgo_proto::TurnStatus;

    use super::*;

    #[test]
    fn variants_read_as_words() {
        assert_eq!(name(TurnStatus::NeedsResend), "needs resend");
    }

    #[test]
    fn relative_times_take_the_largest_unit_that_stays_informative() {
        let offsets = [-119, -120, 7200, -172_800];
        let said = offsets.map(|seconds| between(Time(0), Time(seconds * 1000)));
        assert_eq!(said, ["119s ago", "2m ago", "in 2h", "2d ago"]);
    }
}
