//! The registry of commands, subagent runs and cron runs.

use std::{collections::BTreeMap, sync::Arc};

use resurgo_core::{
    ids::{ScheduleId, TaskId},
    limits::excerpt,
    state::{Cancel, Task, Work},
    time::Time,
};
use resurgo_proto::{TaskInfo, TaskKind, TaskState};

use super::{Page, keys};
use crate::store::{
    Result, StoreError,
    sql::{Batch, Connection, Row, Statement, ToValue, Value, labels, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "tasks",
    key: "id",
    fixed: "session, kind, created_at, schedule_id, call_id, timeout_seconds",
    changing: "claim, label, command, records, waiter, state, cancel, detail, ended_at",
};
const PRUNE: Statement = Statement::Sql("DELETE FROM tasks WHERE ended_at < {rows}");

labels!(Cancel { Announced => "announced", Quiet => "quiet" });

pub(in crate::store) fn prune(batch: &mut Batch, ended_before: Option<Time>) {
    batch.add(PRUNE, keys(ended_before));
}

pub(in crate::store) fn write(batch: &mut Batch, tasks: &BTreeMap<TaskId, Task>) {
    batch.add(UPSERT, tasks.values().map(columns));
}

fn columns(task: &Task) -> [Value; 16] {
    let (schedule, call_id, timeout_seconds, command, records, waiter) = match &task.work {
        Work::Command { call_id, command, timeout_seconds, records, waiter } => {
            (None, Some(call_id), Some(timeout_seconds), Some(command), Some(records), *waiter)
        }
        Work::Subagent => (None, None, None, None, None, None),
        Work::Cron(schedule) => (Some(schedule), None, None, None, None, None),
    };
    values![
        task.id,
        task.session,
        task.kind(),
        task.created_at,
        schedule,
        call_id,
        timeout_seconds,
        *task.claim,
        task.label,
        command,
        records,
        waiter,
        task.state,
        task.cancel,
        task.detail,
        task.ended_at,
    ]
}

pub(in crate::store) async fn live(db: &mut Connection) -> Result<Vec<Task>> {
    let mut tasks = db.all("SELECT * FROM tasks WHERE ended_at IS NULL", [], parse).await?;
    tasks.sort_by_key(|task| task.id);
    Ok(tasks)
}

fn parse(row: &Row) -> Result<Task> {
    let work = match row.get("kind")? {
        TaskKind::Command => Work::Command {
            call_id: row.get("call_id")?,
            command: row.get("command")?,
            timeout_seconds: row.get("timeout_seconds")?,
            records: row.get("records")?,
            waiter: row.maybe("waiter"),
        },
        TaskKind::Subagent => Work::Subagent,
        TaskKind::Cron => Work::Cron(row.get("schedule_id")?),
        TaskKind::Unspecified => return Err(StoreError::Unreadable("kind")),
    };
    Ok(Task {
        id: row.get("id")?,
        session: row.get("session")?,
        claim: Arc::new(row.get("claim")?),
        work,
        label: row.get("label")?,
        state: row.get("state")?,
        cancel: row.maybe("cancel"),
        detail: row.get("detail")?,
        created_at: row.get("created_at")?,
        ended_at: row.maybe("ended_at"),
    })
}

/// The runs and skips of one schedule, or else every task but the skips.
pub(crate) async fn list(
    db: &mut Connection,
    schedule: Option<ScheduleId>,
    page: Page<TaskId>,
) -> Result<Vec<TaskInfo>> {
    let (sql, filter) = match schedule {
        Some(schedule) => (
            "SELECT * FROM tasks WHERE id < $1 AND schedule_id = $3 ORDER BY id DESC LIMIT $2",
            schedule.to_value(),
        ),
        None => (
            "SELECT * FROM tasks WHERE id < $1 AND state <> $3 ORDER BY id DESC LIMIT $2",
            TaskState::Skipped.to_value(),
        ),
    };
    let [before, size] = page.bounds();
    db.all(sql, [before, size, filter], parse_info).await
}

fn parse_info(row: &Row) -> Result<TaskInfo> {
    let task = parse(row)?;
    Ok(TaskInfo {
        task_id: task.id.to_string(),
        kind: task.kind().into(),
        state: task.state.into(),
        session: task.session.to_string(),
        label: excerpt(&task.label),
        detail: excerpt(&task.detail),
        created_ms: task.created_at.0,
        ended_ms: task.ended_at.unwrap_or_default().0,
    })
}
