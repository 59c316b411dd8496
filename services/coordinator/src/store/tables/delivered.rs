//! When each chunk reached its chat, kept so that a session's past can be explained.

use std::collections::BTreeMap;

use resurgo_core::ids::{DeliveryId, SessionId, TurnId};
use resurgo_proto::Delivered;

use crate::store::{
    Result,
    sql::{Batch, Connection, Statement, values},
};

const INSERT: Statement =
    Statement::Sql("INSERT INTO delivered (turn_id, id, payload) VALUES {rows}");

pub(in crate::store) fn write(
    batch: &mut Batch,
    delivered: &BTreeMap<(TurnId, DeliveryId), Delivered>,
) {
    batch.add(INSERT, delivered.iter().map(|((turn, id), payload)| values![turn, id, payload]));
}

/// The latest of those that belong to a session's latest `turns`, oldest first.
pub(crate) async fn latest(
    db: &mut Connection,
    session: SessionId,
    turns: u32,
    count: u32,
) -> Result<Vec<Delivered>> {
    let sql = "SELECT id, payload FROM delivered WHERE turn_id IN (
                 SELECT id FROM turns WHERE session_id = $1 ORDER BY first_entry DESC LIMIT $2
               ) ORDER BY id DESC LIMIT $3";
    let mut found = db.all(sql, values![session, turns, count], |row| row.get("payload")).await?;
    found.reverse();
    Ok(found)
}
