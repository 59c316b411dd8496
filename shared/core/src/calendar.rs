//! When a schedule fires.

use std::{fmt, time::Duration};

use croner::Cron;
use jiff::{
    Span, SpanRelativeTo, Timestamp, civil,
    tz::{TimeZone, TimeZoneDatabase},
};

use crate::{limits::clip, refusal::Refused, time::Time};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Timing {
    At(Time),
    Every(Duration),
    Cron { expression: String, zone: String },
}

impl Timing {
    /// Reads exactly one of `at`, `every` and `cron`; the others are empty.
    pub fn parse(
        at: &str,
        every: &str,
        cron: &str,
        zone: &str,
        now: Time,
    ) -> Result<Self, Refused> {
        let (zone_name, zone) = (zone.trim(), time_zone(zone)?);
        let timing = match (at.trim(), every.trim(), cron.trim()) {
            (at, "", "") if !at.is_empty() => Self::At(parse_time(at, &zone, now)?),
            ("", every, "") if !every.is_empty() => Self::Every(parse_interval(every)?),
            ("", "", cron) if !cron.is_empty() => {
                parse_cron(cron)?;
                let zone = zone.iana_name().unwrap_or(zone_name).to_owned();
                Self::Cron { expression: cron.to_owned(), zone }
            }
            _ => return Err(Refused::invalid("give exactly one of `at`, `every` and `cron`")),
        };
        match timing.slot_after(now) {
            Some(_) => Ok(timing),
            None => Err(Refused::invalid(format!("{timing} never comes: it is {now} now"))),
        }
    }

    /// The first slot later than `after`, from which an interval counts.
    pub fn slot_after(&self, after: Time) -> Option<Time> {
        match self {
            Self::At(time) => Some(*time).filter(|time| *time > after),
            Self::Every(interval) => Some(after + *interval),
            Self::Cron { expression, zone } => {
                cron_slot_after(&parse_cron(expression).ok()?, &time_zone(zone).ok()?, after)
            }
        }
    }
}

/// Matches on the wall clock, so that each local time fires once: one that a clock change skips
/// fires as much later as the clock jumped, and one that it repeats fires the first time.
fn cron_slot_after(cron: &Cron, zone: &TimeZone, after: Time) -> Option<Time> {
    let mut local = zone.to_datetime(after.timestamp()).with().subsec_nanosecond(0).build().ok()?;
    loop {
        local = cron.find_next_occurrence(&local, false).ok()?;
        let slot = Time::from(zone.to_timestamp(local).ok()?);
        if slot > after {
            return Some(slot);
        }
    }
}

/// Looks a zone up in the database that is compiled in, which takes no I/O.
pub fn time_zone(name: &str) -> Result<TimeZone, Refused> {
    TimeZoneDatabase::bundled().get(name.trim()).map_err(|_| {
        let name = clip(name, 80);
        Refused::invalid(format!(
            "{name:?} is no time zone; use an IANA name such as Europe/Berlin"
        ))
    })
}

fn parse_cron(expression: &str) -> Result<Cron, Refused> {
    crate::limits::check_size("the cron expression", expression.len(), 200)?;
    expression.parse().map_err(|error| {
        Refused::invalid(format!(
            "{expression:?} is no cron expression ({error}); for 09:00 on weekdays write \"0 9 * * 1-5\""
        ))
    })
}

fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.to_lowercase();
    let text = text.strip_prefix("in ").or(text.strip_prefix("every ")).unwrap_or(&text);
    // A bare unit, as in "every hour", means one of it.
    let span: Span = text.parse().or_else(|_| format!("1 {text}").parse()).ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

fn parse_interval(text: &str) -> Result<Duration, Refused> {
    parse_duration(text).filter(|interval| *interval >= SHORTEST_INTERVAL).ok_or_else(|| {
        Refused::invalid(format!(
            "{:?} is no interval of at least a second; write it like 90s, 30m, 1h30m or 2 days, \
             or use a cron expression for months",
            clip(text, 80)
        ))
    })
}

fn parse_time(text: &str, zone: &TimeZone, now: Time) -> Result<Time, Refused> {
    let absolute = || {
        let local = || zone.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
        text.parse::<Timestamp>().ok().or_else(local).map(Time::from)
    };
    let relative = || parse_duration(text).map(|delay| now + delay);
    absolute().or_else(|| parse_clock_time(text, zone, now)).or_else(relative).ok_or_else(|| {
        Refused::invalid(format!(
            "{:?} is no time; write it like 2030-01-31 09:00, 17:30, tomorrow 9am or in 2h",
            clip(text, 80)
        ))
    })
}

/// A time of day, which means its next occurrence unless a day is named.
fn parse_clock_time(text: &str, zone: &TimeZone, now: Time) -> Option<Time> {
    let text: String =
        text.to_lowercase().split_whitespace().filter(|word| *word != "at").collect();
    let (days, clock) = match (text.strip_prefix("today"), text.strip_prefix("tomorrow")) {
        (Some(clock), _) => (0..=0, clock),
        (_, Some(clock)) => (1..=1, clock),
        _ => (0..=1, text.as_str()),
    };
    let formats = ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I%p"];
    let clock = formats.iter().find_map(|format| civil::Time::strptime(format, clock).ok())?;
    let on_day = |days: i64| {
        let date =
            zone.to_datetime(now.timestamp()).date().checked_add(Span::new().days(days)).ok()?;
        zone.to_timestamp(date.to_datetime(clock)).ok()
    };
    let times: Vec<Timestamp> = days.filter_map(on_day).collect();
    times.iter().find(|time| **time > now.timestamp()).or(times.last()).copied().map(Time::from)
}

impl fmt::Display for Timing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(time) => write!(formatter, "at {time}"),
            Self::Every(interval) => {
                let interval = jiff::SignedDuration::try_from(*interval).unwrap_or_default();
                write!(formatter, "every {interval:#}")
            }
            Self::Cron { expression, zone } => write!(formatter, "cron {expression} in {zone}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const BERLIN: &str = "Europe/Berlin";

    fn time(text: &str) -> Time {
        text.parse::<Timestamp>().unwrap().into()
    }

    fn slots(cron: &str, from: &str) -> Vec<Time> {
        let timing = Timing::parse("", "", cron, BERLIN, time(from)).unwrap();
        std::iter::successors(timing.slot_after(time(from)), |slot| timing.slot_after(*slot))
            .take(2)
            .collect()
    }

    #[test]
    fn nine_o_clock_holds_across_both_clock_changes() {
        let autumn = [time("2026-10-24T07:00Z"), time("2026-10-25T08:00Z")];
        assert_eq!(slots("0 9 * * *", "2026-10-24T00:00Z"), autumn);
        let spring = [time("2027-03-27T08:00Z"), time("2027-03-28T07:00Z")];
        assert_eq!(slots("0 9 * * *", "2027-03-27T00:00Z"), spring);
    }

    #[test]
    fn a_repeated_and_a_skipped_local_time_each_fire_once() {
        let autumn = [time("2026-10-25T00:30Z"), time("2026-10-26T01:30Z")];
        assert_eq!(slots("30 2 * * *", "2026-10-24T12:00Z"), autumn);
        let spring = [time("2027-03-28T01:30Z"), time("2027-03-29T00:30Z")];
        assert_eq!(slots("30 2 * * *", "2027-03-27T12:00Z"), spring);
    }

    #[test]
    fn times_and_intervals_are_read_as_people_type_them() {
        let now = time("2027-01-02T12:00Z");
        for (text, expected) in [
            ("2027-01-03 09:00", "2027-01-03T08:00Z"),
            ("2027-01-03T09:00:00Z", "2027-01-03T09:00Z"),
            ("17:30", "2027-01-02T16:30Z"),
            ("9:05", "2027-01-03T08:05Z"),
            ("Tomorrow at 3 PM", "2027-01-03T14:00Z"),
            ("in 2 Hours", "2027-01-02T14:00Z"),
            ("90s", "2027-01-02T12:01:30Z"),
        ] {
            let timing = Timing::parse(text, "", "", "europe/berlin", now);
            assert_eq!(timing, Ok(Timing::At(time(expected))), "{text}");
        }
        for (text, seconds) in
            [("1h 30m", 5400), ("1.5h", 5400), ("2 days", 172_800), ("hour", 3600)]
        {
            let timing = Timing::parse("", text, "", BERLIN, now);
            assert_eq!(timing, Ok(Timing::Every(Duration::from_secs(seconds))), "{text}");
        }
    }

    #[test]
    fn bad_timings_are_refused_by_name() {
        let now = time("2027-01-02T12:00Z");
        for (at, every, cron, zone, cause) in [
            ("2020-01-01", "", "", BERLIN, "never comes"),
            ("01/02/2030", "", "", BERLIN, "is no time"),
            ("", "0s", "", BERLIN, "is no interval"),
            ("", "30", "", BERLIN, "is no interval"),
            ("", "", "61 * * * *", BERLIN, "is no cron expression"),
            ("", "", "0 0 30 2 *", BERLIN, "never comes"),
            ("", "", "* * * * *", "Mars/Olympus", "is no time zone"),
            ("5m", "5m", "", BERLIN, "exactly one"),
        ] {
            let refused = Timing::parse(at, every, cron, zone, now).unwrap_err();
            assert!(refused.message.contains(cause), "{refused}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_is_accepted_has_a_future_slot(text in "[0-9a-z:*/ .-]{0,16}|\\PC{0,12}") {
            let now = time("2027-01-02T12:00Z");
            for [at, every, cron] in [[&*text, "", ""], ["", &text, ""], ["", "", &text]] {
                if let Ok(timing) = Timing::parse(at, every, cron, BERLIN, now) {
                    prop_assert!(timing.slot_after(now) > Some(now));
                }
            }
        }
    }
}
