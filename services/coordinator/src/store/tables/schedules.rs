//! Schedules.

use std::{collections::BTreeMap, sync::Arc};

use resurgo_core::{
    calendar::Timing,
    ids::ScheduleId,
    state::Schedule,
    time::{millis, whole_millis},
};

use super::deleted;
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, Value, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "schedules",
    key: "id",
    fixed: "session, claim, message, once_at, every_ms, cron, zone",
    changing: "next_slot, interrupted_runs",
};
const DELETE: Statement = Statement::Sql("DELETE FROM schedules WHERE id IN ({rows})");

pub(in crate::store) fn write(
    batch: &mut Batch,
    schedules: &BTreeMap<ScheduleId, Option<Schedule>>,
) {
    batch.add(UPSERT, schedules.values().flatten().map(columns));
    batch.add(DELETE, deleted(schedules));
}

fn columns(schedule: &Schedule) -> [Value; 10] {
    let (once_at, every, cron, zone) = match &schedule.timing {
        Timing::At(time) => (Some(time), None, None, None),
        Timing::Every(interval) => (None, Some(*interval), None, None),
        Timing::Cron { expression, zone } => (None, None, Some(expression), Some(zone)),
    };
    values![
        schedule.id,
        schedule.session,
        *schedule.claim,
        schedule.message,
        once_at,
        every.map(whole_millis),
        cron,
        zone,
        schedule.next_slot,
        schedule.interrupted_runs,
    ]
}

pub(in crate::store) async fn all(db: &mut Connection) -> Result<Vec<Schedule>> {
    db.all("SELECT * FROM schedules ORDER BY id", [], parse).await
}

fn parse(row: &Row) -> Result<Schedule> {
    let timing = match (row.maybe("once_at"), row.maybe("every_ms")) {
        (Some(time), _) => Timing::At(time),
        (_, Some(interval)) => Timing::Every(millis(interval)),
        _ => Timing::Cron { expression: row.get("cron")?, zone: row.get("zone")? },
    };
    Ok(Schedule {
        id: row.get("id")?,
        session: row.get("session")?,
        claim: Arc::new(row.get("claim")?),
        message: row.get("message")?,
        timing,
        next_slot: row.maybe("next_slot"),
        interrupted_runs: row.get("interrupted_runs")?,
    })
}
