//! What is removed, and what is not.

use std::fs;

use anyhow::Result;
use resurgo_core::{
    ids::{SessionId, TaskId},
    state::Changes,
    time::Time,
};
use sqlx::AssertSqlSafe;
use tempfile::TempDir;

use super::records::{self, households, text};
use crate::store::{
    Writer,
    tables::{Page, tasks},
};

/// Two sessions whose tasks have ended.
fn neighbours() -> Changes {
    let tasks = [1, 2].map(|id| (TaskId(id), records::ended_task(id, Time(9))));
    Changes { tasks: tasks.into(), ..households(1..=2) }
}

fn erasure_of(id: u64) -> Changes {
    Changes { erased: vec![(SessionId(id), text(id).into())], ..Changes::default() }
}

pub(super) async fn only_tasks_that_ended_long_ago_are_pruned(
    writer: &mut Writer<'_>,
) -> Result<()> {
    let tasks =
        [records::task(1), records::ended_task(2, Time(99)), records::ended_task(3, Time(100))];
    writer
        .commit(&Changes { tasks: tasks.map(|it| (it.id, it)).into(), ..Changes::default() })
        .await?;
    writer.commit(&Changes { prune_tasks: Some(Time(100)), ..Changes::default() }).await?;

    let left = tasks::list(&mut writer.db, None, Page { before: None, size: 10 }).await?;
    assert_eq!(Vec::from_iter(left.into_iter().map(|task| task.session)), [3, 1].map(text));
    Ok(())
}

pub(super) async fn erasing_a_session_leaves_no_row_of_it_and_spares_the_others(
    writer: &mut Writer<'_>,
) -> Result<()> {
    writer.commit(&neighbours()).await?;
    writer.commit(&erasure_of(1)).await?;

    let by_id = [
        "sessions",
        "turns",
        "recoveries",
        "deliveries",
        "delivered",
        "tasks",
        "schedules",
        "sentinels",
    ];
    for (table, column) in by_id.map(|it| (it, "id")).into_iter().chain([("entries", "session_id")])
    {
        let sql = AssertSqlSafe(format!("SELECT {column} AS owner FROM {table}"));
        assert_eq!(writer.db.all(sql, [], |row| row.get::<u64>("owner")).await?, [2], "{table}");
    }
    // Its key is free for a new session.
    writer.commit(&records::household(1)).await?;
    Ok(())
}

#[tokio::test]
async fn erased_text_leaves_the_sqlite_file_and_its_log() -> Result<()> {
    let folder = TempDir::new()?;
    let store = super::sqlite(&folder).await?;
    let mut writer = super::leader(&store).await?;
    let on_disk = |id| -> Result<bool> {
        let mut files = fs::read_dir(folder.path())?.map(|file| fs::read(file?.path()));
        files.try_fold(false, |found, bytes| {
            Ok(found || String::from_utf8_lossy(&bytes?).contains(&text(id)))
        })
    };
    let mut changes = neighbours();
    // Long enough for pages of its own.
    changes.entries.push(records::input(1, 2, text(1).repeat(1000)));
    writer.commit(&changes).await?;
    writer.keep_up().await?;
    assert!(on_disk(1)?);

    writer.commit(&erasure_of(1)).await?;
    writer.keep_up().await?;
    assert_eq!((on_disk(1)?, on_disk(2)?), (false, true));
    Ok(())
}
