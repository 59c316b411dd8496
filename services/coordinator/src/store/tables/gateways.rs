//! Gateways, each with its latest boot.

use std::collections::BTreeMap;

use resurgo_core::{
    state::{Gateway, Life},
    time::Time,
};
use resurgo_proto::Bytes;

use super::deleted;
use crate::store::{
    Result,
    sql::{Batch, Connection, Statement, labels, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "gateways",
    key: "name",
    fixed: "",
    changing: "boot, process, life, started_at, last_seen, deaths",
};
const DELETE: Statement = Statement::Sql("DELETE FROM gateways WHERE name IN ({rows})");

labels!(Life { Live => "live", Lost => "lost", Left => "left" });

pub(in crate::store) fn write(batch: &mut Batch, gateways: &BTreeMap<String, Option<Gateway>>) {
    let rows = gateways.values().flatten().map(|gateway| {
        let Gateway { name, boot, process, life, started_at, last_seen, deaths } = gateway;
        let deaths: Bytes = deaths.iter().flat_map(|time| time.0.to_be_bytes()).collect();
        values![name, boot, process, life, started_at, last_seen, deaths]
    });
    batch.add(UPSERT, rows);
    batch.add(DELETE, deleted(gateways));
}

pub(in crate::store) async fn all(db: &mut Connection) -> Result<Vec<Gateway>> {
    db.all("SELECT * FROM gateways ORDER BY name", [], |row| {
        let (deaths, _) = row.bytes("deaths").unwrap_or_default().as_chunks();
        Ok(Gateway {
            name: row.get("name")?,
            boot: row.get("boot")?,
            process: row.get("process")?,
            life: row.get("life")?,
            started_at: row.get("started_at")?,
            last_seen: row.get("last_seen")?,
            deaths: deaths.iter().map(|bytes| Time(i64::from_be_bytes(*bytes))).collect(),
        })
    })
    .await
}
