//! The wall clock, read in one place and handed to the core as a value.

use resurgo_core::time::Time;

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
