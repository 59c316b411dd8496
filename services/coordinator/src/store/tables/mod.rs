//! The tables. Each file holds one record's columns and every statement that touches them.

pub(super) mod accounts;
pub(crate) mod delivered;
pub(crate) mod deliveries;
pub(crate) mod entries;
pub(super) mod gateways;
pub(super) mod ids;
pub(crate) mod recoveries;
pub(super) mod schedules;
pub(crate) mod sentinels;
pub(crate) mod sessions;
pub(crate) mod setups;
pub(crate) mod tasks;
pub(crate) mod turns;
pub(crate) mod usage;

use std::collections::BTreeMap;

use resurgo_proto::Counts;

use super::{
    Result,
    sql::{Connection, ToValue, Value, values},
};

/// A page of a list that is ordered by falling id.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Page<Id> {
    pub(crate) before: Option<Id>,
    pub(crate) size: u32,
}

impl<Id: ToValue> Page<Id> {
    fn bounds(&self) -> [Value; 2] {
        let before = self.before.as_ref().map_or(i64::MAX.to_value(), Id::to_value);
        [before, self.size.to_value()]
    }
}

/// Each key as a row of one column.
fn keys<K: ToValue>(keys: impl IntoIterator<Item = K>) -> Vec<[Value; 1]> {
    keys.into_iter().map(|key| values![key]).collect()
}

/// The keys of the records that a change deletes.
fn deleted<K: ToValue, R>(records: &BTreeMap<K, Option<R>>) -> Vec<[Value; 1]> {
    keys(records.iter().filter(|(_, record)| record.is_none()).map(|(key, _)| key))
}

/// Fills in the counts that the rules do not keep in memory.
pub(crate) async fn add_counts(db: &mut Connection, counts: &mut Counts) -> Result<()> {
    counts.tombstoned_sessions = sessions::count_tombstoned(db).await?;
    counts.dead_letters = deliveries::count_dead_letters(db).await?;
    Ok(())
}
