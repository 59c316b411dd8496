//! When each chunk reached its chat, kept so that a session's past can be explained.

use std::collections::BTreeMap;

use resurgo_core::ids::{DeliveryId, SessionId, TurnId};
use resurgo_proto::Delivered;

use super::turns::RECENT_ENTRIES;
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

/// The latest of those that belong to a session's recent turns, oldest first.
pub(crate) async fn latest(
    db: &mut Connection,
    session: SessionId,
    count: u32,
) -> Result<Vec<Delivered>> {
    let sql = "SELECT id, payload FROM delivered WHERE turn_id IN (
                 SELECT turn_id FROM entries WHERE session_id = $1 ORDER BY number DESC LIMIT $2
               ) ORDER BY id DESC LIMIT $3";
    let bounds = values![session, RECENT_ENTRIES, count];
    let mut found = db.all(sql, bounds, |row| row.get("payload")).await?;
    found.reverse();
    Ok(found)
}
