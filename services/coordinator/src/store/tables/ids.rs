//! How far the rules have reserved ids. Rows cannot say it, since some are deleted.

use crate::store::{
    Result,
    sql::{Batch, Connection, Statement, values},
};

const UPSERT: Statement =
    Statement::Upsert { table: "ids", key: "id", fixed: "", changing: "reserved" };
const ONLY_ROW: u64 = 1;

pub(in crate::store) fn write(batch: &mut Batch, reserved: Option<u64>) {
    batch.add(UPSERT, reserved.map(|reserved| values![ONLY_ROW, reserved]));
}

pub(in crate::store) async fn reserved(db: &mut Connection) -> Result<u64> {
    let row = db.one("SELECT reserved FROM ids", [], |row| row.get("reserved")).await?;
    Ok(row.unwrap_or(0))
}
