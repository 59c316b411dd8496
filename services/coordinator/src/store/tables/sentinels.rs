//! Restart sentinels. Their typed columns are authoritative.

use std::{collections::BTreeMap, sync::Arc};

use resurgo_core::{
    ids::SentinelId,
    state::{Phase, Sentinel},
};
use serde_json::json;

use super::deleted;
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, Value, labels, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "sentinels",
    key: "id",
    fixed: "target, claim, config_patch, run_update, force, requested_at",
    changing: "session, reason, continuation, phase, process, outcome, payload_json",
};
const DELETE: Statement = Statement::Sql("DELETE FROM sentinels WHERE id IN ({rows})");

labels!(Phase {
    Requested => "requested",
    Applying => "applying",
    Applied => "applied",
    Done => "done",
    Failed => "failed",
});

pub(in crate::store) fn write(
    batch: &mut Batch,
    sentinels: &BTreeMap<SentinelId, Option<Sentinel>>,
) {
    batch.add(UPSERT, sentinels.values().flatten().map(columns));
    batch.add(DELETE, deleted(sentinels));
}

fn columns(sentinel: &Sentinel) -> [Value; 14] {
    values![
        sentinel.id,
        sentinel.target,
        *sentinel.claim,
        sentinel.config_patch,
        sentinel.update,
        sentinel.force,
        sentinel.requested_at,
        sentinel.session,
        sentinel.reason,
        sentinel.continuation,
        sentinel.phase,
        sentinel.process,
        sentinel.outcome,
        debugging_copy(sentinel),
    ]
}

fn debugging_copy(sentinel: &Sentinel) -> serde_json::Value {
    json!({
        "id": sentinel.id.to_string(),
        "target": sentinel.target,
        "session": sentinel.session.as_deref(),
        "requester": sentinel.claim.requester,
        "reason": sentinel.reason,
        "continuation": sentinel.continuation,
        "config_patch": sentinel.config_patch,
        "update": sentinel.update,
        "force": sentinel.force,
        "requested_at": sentinel.requested_at.to_string(),
        "phase": format!("{:?}", sentinel.phase).to_lowercase(),
        "outcome": sentinel.outcome,
    })
}

pub(in crate::store) async fn all(db: &mut Connection) -> Result<Vec<Sentinel>> {
    let sql = "SELECT id, target, session, claim, reason, continuation, config_patch, run_update,
                 force, requested_at, phase, process, outcome
               FROM sentinels ORDER BY id";
    db.all(sql, [], parse).await
}

fn parse(row: &Row) -> Result<Sentinel> {
    Ok(Sentinel {
        id: row.get("id")?,
        target: row.get("target")?,
        session: row.maybe("session"),
        claim: Arc::new(row.get("claim")?),
        reason: row.get("reason")?,
        continuation: row.get("continuation")?,
        config_patch: row.get("config_patch")?,
        update: row.get("run_update")?,
        force: row.get("force")?,
        requested_at: row.get("requested_at")?,
        phase: row.get("phase")?,
        process: row.get("process")?,
        outcome: row.get("outcome")?,
    })
}

pub(crate) async fn exists(db: &mut Connection, id: SentinelId) -> Result<bool> {
    let sql = "SELECT id FROM sentinels WHERE id = $1";
    Ok(db.one(sql, values![id], |_| Ok(())).await?.is_some())
}
