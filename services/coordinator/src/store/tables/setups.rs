//! Prompts and tool lists, stored once under their content hash.

use resurgo_proto::{Bytes, Setup};

use crate::store::{
    Result,
    sql::{Batch, Connection, Statement, values},
};

const INSERT: Statement =
    Statement::Sql("INSERT INTO setups (hash, payload) VALUES {rows} ON CONFLICT DO NOTHING");

pub(in crate::store) fn write(batch: &mut Batch, setups: &[Setup]) {
    batch.add(INSERT, setups.iter().map(|setup| values![setup.hash, setup]));
}

pub(crate) async fn find(db: &mut Connection, hash: &Bytes) -> Result<Option<Setup>> {
    let sql = "SELECT payload FROM setups WHERE hash = $1";
    db.one(sql, values![hash], |row| row.get("payload")).await
}
