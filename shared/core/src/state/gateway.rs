//! A named gateway and its latest boot.

use crate::{ids::BootId, time::Time};

#[derive(Clone, Debug)]
pub struct Gateway {
    pub name: String,
    pub boot: BootId,
    pub process: u64,
    pub life: Life,
    pub started_at: Time,
    /// Stored twice a minute. An interruption dates from here.
    pub last_seen: Time,
    /// When its latest processes were found to have died without a goodbye.
    pub deaths: Vec<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Live,
    /// Its lease ran out.
    Lost,
    /// It said goodbye.
    Left,
}
