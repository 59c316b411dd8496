//! Identifiers. Those that the coordinator makes share one sequence, ordered by time.

use std::{fmt, str::FromStr, sync::Arc};

use crate::{limits::clip, refusal::Refused, time::Time};

/// Ids print in base 36 at a fixed width, so that they sort as text too.
const WIDTH: usize = 11;
const RADIX: u64 = 36;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident $noun:literal,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&print(self.0))
            }
        }

        impl FromStr for $name {
            type Err = Refused;

            fn from_str(text: &str) -> Result<Self, Refused> {
                parse(text, $noun).map(Self)
            }
        }
    )*};
}

ids! {
    /// One incarnation of a session: deleting and remaking it gives another id.
    SessionId "session",
    TurnId "turn",
    DispatchId "dispatch",
    ApprovalId "approval",
    TaskId "task",
    DeliveryId "delivery",
    ScheduleId "schedule",
    SentinelId "restart",
    EventId "event",
}

fn print(mut value: u64) -> String {
    let mut digits = ['0'; WIDTH];
    for digit in digits.iter_mut().rev() {
        *digit = char::from_digit((value % RADIX) as u32, RADIX as u32).unwrap_or('0');
        value /= RADIX;
    }
    digits.iter().collect()
}

fn parse(text: &str, noun: &str) -> Result<u64, Refused> {
    let text = text.trim();
    let is_id = text.len() == WIDTH && !text.starts_with('+');
    u64::from_str_radix(text, RADIX as u32).ok().filter(|_| is_id).ok_or_else(|| {
        let text = clip(text, 40);
        Refused::invalid(format!("{text:?} is no {noun} id; ids have {WIDTH} letters and digits"))
    })
}

/// The name by which clients know a session.
pub type SessionKey = Arc<str>;

/// One life of a gateway, under a lease. The gateway picks it at random.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BootId(pub u64);

/// A fencing token: it rises with each new owner, and older ones are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn raise(&mut self) {
        self.0 += 1;
    }
}

/// Hands out rising ids. They follow the clock, so that even a fresh database does not repeat a
/// key that a chat platform still remembers.
#[derive(Debug)]
pub(crate) struct Sequence {
    last: u64,
}

impl Sequence {
    pub(crate) fn after(last: u64) -> Self {
        Self { last }
    }

    pub(crate) fn next(&mut self, now: Time) -> u64 {
        self.last = first_id_at(now).max(self.last + 1);
        self.last
    }
}

/// The lowest id that can be made at `time`.
pub fn first_id_at(time: Time) -> u64 {
    time.0.unsigned_abs() << 12
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_that_is_no_id_is_quoted_only_in_part() {
        let refused = "é".repeat(10_000).parse::<TaskId>().unwrap_err();
        assert!(refused.message.starts_with(&format!("{:?} is no task id", "é".repeat(20))));
    }
}
