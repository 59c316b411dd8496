//! Channel accounts: who has the lease on each, and its inbound cursor.

use std::collections::BTreeMap;

use resurgo_core::state::Account;

use crate::store::{
    Result,
    sql::{Batch, Connection, Statement, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "accounts",
    key: "name",
    fixed: "",
    changing: "epoch, holder, cursor",
};

pub(in crate::store) fn write(batch: &mut Batch, accounts: &BTreeMap<String, Account>) {
    let rows = accounts.values().map(|it| values![it.name, it.epoch, it.holder, it.cursor]);
    batch.add(UPSERT, rows);
}

pub(in crate::store) async fn all(db: &mut Connection) -> Result<Vec<Account>> {
    db.all("SELECT * FROM accounts ORDER BY name", [], |row| {
        Ok(Account {
            name: row.get("name")?,
            epoch: row.get("epoch")?,
            holder: row.maybe("holder"),
            cursor: row.maybe("cursor"),
        })
    })
    .await
}
