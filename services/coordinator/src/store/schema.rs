//! The migrations, which travel inside the binary. A database's format is the number it has had.

use super::{Result, StoreError};

pub(super) const SQLITE: &[&str] = &[include_str!("../../migrations/sqlite/0001_initial.sql")];
pub(super) const POSTGRES: &[&str] = &[include_str!("../../migrations/postgres/0001_initial.sql")];

/// The script that brings a database in the format `found` up to date, unless it is.
pub(super) fn upgrade(migrations: &[&str], found: u64) -> Result<Option<String>> {
    match usize::try_from(found).ok().and_then(|applied| migrations.get(applied..)) {
        Some([]) => Ok(None),
        Some(missing) => Ok(Some(missing.concat())),
        None => Err(StoreError::NewerFormat { found, known: migrations.len() as u64 }),
    }
}
