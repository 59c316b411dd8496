//! When a schedule fires.

use std::{fmt, time::Duration};

use croner::Cron;
use jiff::{
    Span, SpanRelativeTo, Timestamp, civil,
    tz::{TimeZone, TimeZoneDatabase},
};

use crate::{
    limits::clip,
    refusal::Refused,
    time::{Time, millis},
};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const CLOCK_JUMP: Duration = Duration::from_hours(1);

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

    /// The last slot that is not after `now`, given an earlier `slot`. It is quick after any gap.
    pub fn latest_slot(&self, slot: Time, now: Time) -> Time {
        if let Self::Every(interval) = self {
            let gap = now.since(slot).as_millis();
            return now - millis(gap.checked_rem(interval.as_millis()).unwrap_or(0) as i64);
        }
        let due_after = |time: Time| self.slot_after(time).filter(|next| *next <= now);
        let spans = std::iter::successors(Some(SHORTEST_INTERVAL), |span| span.checked_mul(2));
        let mut starts = spans.map(|span| now - span).take_while(|start| *start > slot);
        let recent = starts.find_map(due_after).unwrap_or(slot);
        std::iter::successors(Some(recent), |slot| due_after(*slot)).last().unwrap_or(recent)
    }
}

/// Matches on the wall clock, so that each local time fires once: one that a clock change skips
/// fires as much later as the clock jumped, and one that it repeats fires the first time.
fn cron_slot_after(cron: &Cron, zone: &TimeZone, after: Time) -> Option<Time> {
    // In the hour after a jump forward, skipped times are still to come.
    let [before, current] = [after - CLOCK_JUMP, after].map(|it| zone.to_offset(it.timestamp()));
    let local = before.min(current).to_datetime(after.timestamp());
    let mut local = local.with().subsec_nanosecond(0).build().ok()?;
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
    let words = text.split_whitespace().filter_map(|word| match word {
        "in" | "every" | "and" => None,
        "a" | "an" => Some("1"),
        "hourly" => Some("hour"),
        "daily" => Some("day"),
        "weekly" => Some("week"),
        word => Some(word),
    });
    let text = Vec::from_iter(words).join(" ");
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
    let (time, zone) = split_off_zone(text).unwrap_or((text, zone.clone()));
    let absolute = || {
        let local = || zone.to_timestamp(time.parse::<civil::DateTime>().ok()?).ok();
        time.parse::<Timestamp>().ok().or_else(local).map(Time::from)
    };
    let relative = || parse_duration(time).map(|delay| now + delay);
    absolute().or_else(|| parse_clock_time(time, &zone, now)).or_else(relative).ok_or_else(|| {
        Refused::invalid(format!(
            "{:?} is no time; write it like 2030-01-31 09:00, 17:30, monday 9am or in 2h",
            clip(text, 80)
        ))
    })
}

/// A time may end in its own zone, as in `09:00 UTC` or `09:00[Asia/Tokyo]`.
fn split_off_zone(text: &str) -> Option<(&str, TimeZone)> {
    let (time, name) = text.rsplit_once([' ', '['])?;
    Some((time.trim_end(), time_zone(name.trim_end_matches(']')).ok()?))
}

/// A time of day, which means its next occurrence unless a day is named.
fn parse_clock_time(text: &str, zone: &TimeZone, now: Time) -> Option<Time> {
    let text = text.to_lowercase();
    let mut words =
        Vec::from_iter(text.split_whitespace().filter(|word| !["at", "on"].contains(word)));
    let today = zone.to_datetime(now.timestamp()).date();
    let days = match words.iter().position(|word| named_days(word, today).is_some()) {
        Some(index) => named_days(words.remove(index), today)?,
        None => vec![today, today.tomorrow().ok()?],
    };
    let clock = words.concat().replace("noon", "12:00").replace("midnight", "0:00");
    let formats = ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I%p"];
    let clock = formats.iter().find_map(|format| civil::Time::strptime(format, &clock).ok())?;
    let on_day = |day: civil::Date| zone.to_timestamp(day.to_datetime(clock)).ok();
    let times: Vec<Timestamp> = days.into_iter().filter_map(on_day).collect();
    times.iter().find(|time| **time > now.timestamp()).or(times.last()).copied().map(Time::from)
}

/// The dates that a word may mean, earliest first.
fn named_days(word: &str, today: civil::Date) -> Option<Vec<civil::Date>> {
    let is_named = |day: &civil::Date| {
        ["%A", "%a"].iter().any(|name| day.strftime(name).to_string().eq_ignore_ascii_case(word))
    };
    let days = match word {
        "today" => vec![today],
        "tomorrow" => vec![today.tomorrow().ok()?],
        _ if let Ok(date) = word.parse() => vec![date],
        _ => today.series(Span::new().days(1)).take(8).filter(is_named).collect(),
    };
    Some(days).filter(|days| !days.is_empty())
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
    fn every_time_in_a_skipped_hour_fires() {
        let spring = [time("2027-03-28T01:15Z"), time("2027-03-28T01:45Z")];
        assert_eq!(slots("15,45 2 * * *", "2027-03-27T12:00Z"), spring);
    }

    #[test]
    fn the_latest_slot_after_a_long_gap_keeps_the_rhythm() {
        let (slot, now) = (time("2027-01-02T08:00Z"), time("2029-07-01T12:34:56Z"));
        for (every, cron, expected) in [
            ("10m", "", "2029-07-01T12:30Z"),
            ("", "* * * * * *", "2029-07-01T12:34:56Z"),
            ("", "0 9 * * *", "2029-07-01T07:00Z"),
            ("", "0 9 2 1 *", "2029-01-02T08:00Z"),
        ] {
            let timing = Timing::parse("", every, cron, BERLIN, slot).unwrap();
            assert_eq!(timing.latest_slot(slot, now), time(expected), "{timing}");
            assert_eq!(timing.latest_slot(slot, slot), slot, "{timing}");
        }
    }

    #[test]
    fn times_and_intervals_are_read_as_people_type_them() {
        let now = time("2027-01-02T12:00Z");
        for (text, expected) in [
            ("2027-01-03 09:00", "2027-01-03T08:00Z"),
            ("2027-01-03T09:00:00Z", "2027-01-03T09:00Z"),
            ("2027-01-03T09:00[America/New_York]", "2027-01-03T14:00Z"),
            ("2027-01-03 09:00:00 UTC", "2027-01-03T09:00Z"),
            ("9am tomorrow Asia/Tokyo", "2027-01-03T00:00Z"),
            ("17:30", "2027-01-02T16:30Z"),
            ("9:05", "2027-01-03T08:05Z"),
            ("Tomorrow at 3 PM", "2027-01-03T14:00Z"),
            ("in 2 Hours", "2027-01-02T14:00Z"),
            ("2027-01-03 9am", "2027-01-03T08:00Z"),
            ("on Monday at noon", "2027-01-04T11:00Z"),
            ("sat 9:00", "2027-01-09T08:00Z"),
            ("in an hour and 30 minutes", "2027-01-02T13:30Z"),
            ("90s", "2027-01-02T12:01:30Z"),
        ] {
            let timing = Timing::parse(text, "", "", "europe/berlin", now);
            assert_eq!(timing, Ok(Timing::At(time(expected))), "{text}");
        }
        for (text, seconds) in [
            ("1h 30m", 5400),
            ("1.5h", 5400),
            ("2 days", 172_800),
            ("hour", 3600),
            ("daily", 86_400),
        ] {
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
            ("next monday 9am", "", "", BERLIN, "monday 9am or in 2h"),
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
