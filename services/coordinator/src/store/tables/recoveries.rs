//! Recovery events, kept so that a session's past can be explained.

use resurgo_core::{ids::SessionId, state::Recovery};
use resurgo_proto::RecoveryEvent;

use crate::store::{
    Result,
    sql::{Batch, Connection, Statement, values},
};

const INSERT: Statement =
    Statement::Sql("INSERT INTO recoveries (id, session_id, payload) VALUES {rows}");

pub(in crate::store) fn write(batch: &mut Batch, recoveries: &[Recovery]) {
    let rows = recoveries.iter().map(|it| values![it.id, it.session_id, it.event]);
    batch.add(INSERT, rows);
}

/// A session's latest events, oldest first.
pub(crate) async fn latest(
    db: &mut Connection,
    session: SessionId,
    count: u32,
) -> Result<Vec<RecoveryEvent>> {
    let sql = "SELECT id, payload FROM recoveries WHERE session_id = $1 ORDER BY id DESC LIMIT $2";
    let mut events = db.all(sql, values![session, count], |row| row.get("payload")).await?;
    events.reverse();
    Ok(events)
}
