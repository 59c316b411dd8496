//! When each chunk reached its chat, kept so that a session's past can be explained.

use std::collections::BTreeMap;

use resurgo_core::ids::{DeliveryId, TurnId};
use resurgo_proto::{Delivered, TurnInfo};

use super::keys;
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, values},
};

const INSERT: Statement =
    Statement::Sql("INSERT INTO delivered (turn_id, id, payload) VALUES {rows}");

pub(in crate::store) fn write(
    batch: &mut Batch,
    delivered: &BTreeMap<(TurnId, DeliveryId), Delivered>,
) {
    batch.add(INSERT, delivered.iter().map(|((turn, id), payload)| values![turn, id, payload]));
}

/// The latest of those that belong to `turns`, oldest first.
pub(crate) async fn latest(
    db: &mut Connection,
    turns: &[TurnInfo],
    count: u32,
) -> Result<Vec<Delivered>> {
    let sql = "SELECT id, payload FROM delivered WHERE turn_id IN ({rows})";
    let turns = keys(turns.iter().filter_map(|turn| turn.turn_id.parse::<TurnId>().ok()));
    let parse = |row: &Row| Ok((row.get::<DeliveryId>("id")?, row.get("payload")?));
    let found = BTreeMap::from_iter(db.look_up(sql, turns, parse).await?);
    let older = found.len().saturating_sub(count as usize);
    Ok(found.into_values().skip(older).collect())
}
