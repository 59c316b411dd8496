//! The outbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use resurgo_core::{
    ids::DeliveryId,
    limits::excerpt,
    state::{Delivery, Doubt, Purpose, Sending},
};
use resurgo_proto::{Chunk, DeliveryInfo};

use super::{Page, deleted, keys};
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, Value, labels, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "deliveries",
    key: "id",
    fixed: "session, turn_id, route, created_at, chunk",
    changing: "purpose, state, boot, sending_since, epoch, next_try, expires_at, doubt_since, \
               doubt_count, detail",
};
const DELETE: Statement = Statement::Sql("DELETE FROM deliveries WHERE id IN ({rows})");

/// A [`Sending`] without the fields that have columns of their own.
enum State {
    Pending,
    Sending,
    Dead,
    Unknown,
}

labels!(State { Pending => "pending", Sending => "sending", Dead => "dead", Unknown => "unknown" });
labels!(Purpose { Reply => "reply", Call => "call", Warning => "warning" });

pub(in crate::store) fn write(
    batch: &mut Batch,
    deliveries: &BTreeMap<DeliveryId, Option<Delivery>>,
) {
    batch.add(UPSERT, deliveries.values().flatten().map(columns));
    batch.add(DELETE, deleted(deliveries));
}

fn columns(delivery: &Delivery) -> [Value; 16] {
    let (state, boot, since) = match delivery.state {
        Sending::Pending => (State::Pending, None, None),
        Sending::By { boot, since } => (State::Sending, Some(boot), Some(since)),
        Sending::Dead => (State::Dead, None, None),
        Sending::Unknown => (State::Unknown, None, None),
    };
    values![
        delivery.id,
        delivery.session,
        delivery.turn,
        *delivery.route,
        delivery.created_at,
        delivery.chunk,
        delivery.purpose,
        state,
        boot,
        since,
        delivery.epoch,
        delivery.next_try,
        delivery.expires_at,
        delivery.doubt.map(|doubt| doubt.since),
        delivery.doubt.map(|doubt| doubt.count),
        delivery.detail,
    ]
}

fn parse(row: &Row) -> Result<Delivery> {
    let state = match row.get("state")? {
        State::Pending => Sending::Pending,
        State::Sending => Sending::By { boot: row.get("boot")?, since: row.get("sending_since")? },
        State::Dead => Sending::Dead,
        State::Unknown => Sending::Unknown,
    };
    let doubt = row.maybe("doubt_since").zip(row.maybe("doubt_count"));
    Ok(Delivery {
        id: row.get("id")?,
        session: row.get("session")?,
        turn: row.get("turn_id")?,
        route: Arc::new(row.get("route")?),
        purpose: row.get("purpose")?,
        created_at: row.get("created_at")?,
        chunk: row.maybe("chunk"),
        state,
        epoch: row.get("epoch")?,
        next_try: row.get("next_try")?,
        expires_at: row.get("expires_at")?,
        doubt: doubt.map(|(since, count)| Doubt { since, count }),
        detail: row.get("detail")?,
    })
}

/// A chunk that cannot be read would block its chat, so a line that says so takes its place.
fn parse_whole(row: &Row) -> Result<Delivery> {
    let mut delivery = parse(row)?;
    delivery.chunk.get_or_insert_with(|| {
        tracing::error!(delivery = %delivery.id, "the stored text of a delivery cannot be read");
        let text = "Part of a reply is damaged in storage, and /last shows the whole of it";
        Chunk { markup: text.to_owned(), plain: text.to_owned() }
    });
    Ok(delivery)
}

/// Pending deliveries without their chunks, and sending ones with them.
pub(in crate::store) async fn live(db: &mut Connection) -> Result<Vec<Delivery>> {
    let sql = "SELECT id, session, turn_id, route, purpose, created_at, state, boot, sending_since,
                 epoch, next_try, expires_at, doubt_since, doubt_count, detail,
                 CASE WHEN state = 'sending' THEN chunk END AS chunk
               FROM deliveries WHERE state IN ('pending', 'sending') ORDER BY id";
    db.all(sql, [], parse).await
}

pub(in crate::store) async fn load(
    db: &mut Connection,
    wanted: &BTreeSet<DeliveryId>,
) -> Result<Vec<Delivery>> {
    db.look_up("SELECT * FROM deliveries WHERE id IN ({rows})", keys(wanted), parse_whole).await
}

pub(crate) async fn list(
    db: &mut Connection,
    only_dead_letters: bool,
    page: Page<DeliveryId>,
) -> Result<Vec<DeliveryInfo>> {
    let sql = if only_dead_letters {
        "SELECT * FROM deliveries WHERE id < $1 AND state IN ('dead', 'unknown')
         ORDER BY id DESC LIMIT $2"
    } else {
        "SELECT * FROM deliveries WHERE id < $1 ORDER BY id DESC LIMIT $2"
    };
    db.all(sql, page.bounds(), parse_info).await
}

/// Oldest first.
pub(crate) async fn of_session(
    db: &mut Connection,
    session: &str,
    count: u32,
) -> Result<Vec<DeliveryInfo>> {
    let sql = "SELECT * FROM deliveries WHERE session = $1 ORDER BY id LIMIT $2";
    db.all(sql, values![session, count], parse_info).await
}

fn parse_info(row: &Row) -> Result<DeliveryInfo> {
    let delivery = parse(row)?;
    Ok(DeliveryInfo {
        delivery_id: delivery.id.to_string(),
        state: delivery.state.public().into(),
        session: delivery.session.to_string(),
        turn_id: delivery.turn.to_string(),
        route: Some(Arc::unwrap_or_clone(delivery.route)),
        text: excerpt(&delivery.chunk.unwrap_or_default().plain),
        tries: delivery.epoch.0,
        detail: delivery.detail,
        created_ms: delivery.created_at.0,
    })
}

pub(super) async fn count_dead_letters(db: &mut Connection) -> Result<u64> {
    let sql = "SELECT COUNT(*) AS count FROM deliveries WHERE state IN ('dead', 'unknown')";
    Ok(db.one(sql, [], |row| row.get("count")).await?.unwrap_or(0))
}
