//! One suite for both databases.

mod erasure;
mod leadership;
mod reading;
mod records;
mod round_trips;

use std::time::Duration;

use anyhow::Result;
use resurgo_test_support::postgres::Postgres;
use tempfile::TempDir;

use super::{Store, Writer, sqlite::Sqlite};

const LEASE: Duration = Duration::from_mins(10);

/// Makes a test of each case for SQLite, and one of them all for PostgreSQL, whose server is slow
/// to start. Every case gets an empty database and its writer.
macro_rules! suite {
    ($($module:ident::$case:ident,)+) => {
        $(
            #[tokio::test]
            async fn $case() -> Result<()> {
                let folder = TempDir::new()?;
                let store = sqlite(&folder).await?;
                $module::$case(&mut leader(&store).await?).await
            }
        )+

        #[tokio::test]
        #[ignore = "needs PostgreSQL"]
        async fn the_whole_suite_holds_on_postgres() -> Result<()> {
            let server = Postgres::start()?;
            $(
                eprintln!("{}", stringify!($case));
                let store = postgres(&server.database()?, LEASE)?;
                $module::$case(&mut leader(&store).await?).await?;
            )+
            Ok(())
        }
    };
}

suite! {
    round_trips::every_live_record_comes_back_as_it_was_written,
    round_trips::a_rewrite_changes_a_record_and_none_deletes_it,
    round_trips::a_settled_turn_leaves_the_snapshot_and_keeps_its_key_and_reply,
    round_trips::setups_are_stored_once_and_usage_adds_up,
    round_trips::batches_of_any_size_are_stored_whole,
    round_trips::a_failed_commit_stores_nothing,
    reading::a_transcript_is_paged_from_either_end,
    reading::a_page_ends_at_its_byte_limit,
    reading::lists_are_paged_newest_first_with_no_gap_or_repeat,
    reading::sessions_are_listed_by_state,
    reading::sessions_are_found_by_their_parent,
    erasure::only_tasks_that_ended_long_ago_are_pruned,
    erasure::erasing_a_session_leaves_no_row_of_it_and_spares_the_others,
}

async fn sqlite(folder: &TempDir) -> Result<Store> {
    Ok(Store::Sqlite(Sqlite::open(&folder.path().join("resurgo.db")).await?))
}

fn postgres(url: &str, lease: Duration) -> Result<Store> {
    Ok(Store::postgres(&url.into(), lease)?)
}

async fn leader(store: &Store) -> Result<Writer<'_>> {
    let mut writer = store.writer().await?;
    assert_eq!(writer.take_lead("http://leader").await?, None);
    Ok(writer)
}

/// The records have no `PartialEq`, which the rules never need.
#[track_caller]
fn assert_same(left: impl std::fmt::Debug, right: impl std::fmt::Debug) {
    assert_eq!(format!("{left:?}"), format!("{right:?}"));
}
