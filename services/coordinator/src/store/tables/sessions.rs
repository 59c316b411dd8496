//! Sessions, and erasing everything that belongs to one.

use std::{collections::BTreeSet, fmt, str::FromStr};

use resurgo_core::{
    advice::session_state,
    ids::{SessionId, SessionKey},
    state::{Session, SessionWork},
    time::Time,
};
use resurgo_proto::{SessionInfo, SessionState};
use sqlx::AssertSqlSafe;

use super::{Page, keys};
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, values},
};

const UPSERT: Statement = Statement::Upsert {
    table: "sessions",
    key: "id",
    fixed: "key, created_at",
    changing: "parent, open_to_chat, active_at, archived, floor, reset_id, tombstoned, reminded",
};

pub(in crate::store) fn write(batch: &mut Batch, sessions: &[Session]) {
    let rows = sessions.iter().map(|session| {
        values![
            session.id,
            session.key,
            session.created_at,
            session.parent,
            session.open_to_chat,
            session.active_at,
            session.archived,
            session.floor,
            session.reset_id,
            session.tombstoned,
            session.reminded,
        ]
    });
    batch.add(UPSERT, rows);
}

pub(in crate::store) fn erase(batch: &mut Batch, sessions: &[(SessionId, SessionKey)]) {
    for sql in [
        "DELETE FROM entries WHERE session_id IN ({rows})",
        "DELETE FROM delivered
         WHERE turn_id IN (SELECT id FROM turns WHERE session_id IN ({rows}))",
        "DELETE FROM turns WHERE session_id IN ({rows})",
        "DELETE FROM recoveries WHERE session_id IN ({rows})",
        "DELETE FROM sessions WHERE id IN ({rows})",
    ] {
        batch.add(Statement::Sql(sql), sessions.iter().map(|(id, _)| values![id]));
    }
    for sql in [
        "DELETE FROM tasks WHERE session IN ({rows})",
        "DELETE FROM deliveries WHERE session IN ({rows})",
        "DELETE FROM schedules WHERE session IN ({rows})",
        "DELETE FROM sentinels WHERE session IN ({rows})",
    ] {
        batch.add(Statement::Sql(sql), sessions.iter().map(|(_, key)| values![key]));
    }
}

pub(in crate::store) async fn load(
    db: &mut Connection,
    wanted: &BTreeSet<SessionKey>,
) -> Result<Vec<Session>> {
    let sql = "SELECT *, (SELECT MAX(number) FROM entries WHERE session_id = s.id) AS last_entry
               FROM sessions s WHERE key IN ({rows})";
    db.look_up(sql, keys(wanted), parse).await
}

pub(in crate::store) async fn children(
    db: &mut Connection,
    parents: &BTreeSet<SessionKey>,
) -> Result<Vec<Session>> {
    let sql = "SELECT *, (SELECT MAX(number) FROM entries WHERE session_id = s.id) AS last_entry
               FROM sessions s WHERE parent IN ({rows})";
    db.look_up(sql, keys(parents), parse).await
}

fn parse(row: &Row) -> Result<Session> {
    Ok(Session {
        id: row.get("id")?,
        key: row.get("key")?,
        parent: row.maybe("parent"),
        open_to_chat: row.get("open_to_chat")?,
        created_at: row.get("created_at")?,
        active_at: row.get("active_at")?,
        archived: row.get("archived")?,
        floor: row.get("floor")?,
        reset_id: row.get("reset_id")?,
        tombstoned: row.get("tombstoned")?,
        reminded: row.get("reminded")?,
        last_entry: row.maybe("last_entry").unwrap_or(0),
        work: SessionWork::default(),
    })
}

/// A session's place in the list: when it was last active, and its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position(Time, SessionId);

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0.0, self.1)
    }
}

impl FromStr for Position {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (active_at, id) = text.split_once('.').ok_or(())?;
        Ok(Self(Time(active_at.parse().map_err(drop)?), id.parse().map_err(drop)?))
    }
}

pub(crate) async fn find(
    db: &mut Connection,
    key: &str,
) -> Result<Option<(SessionId, SessionInfo)>> {
    let sql = with_unsettled_turns("SELECT * FROM sessions WHERE key = $1");
    let found = summarise(db.all(sql, values![key], parse_info).await?).next();
    Ok(found.map(|(Position(_, id), info)| (id, info)))
}

/// Most recently active first.
pub(crate) async fn list(
    db: &mut Connection,
    state: SessionState,
    page: Page<Position>,
) -> Result<Vec<(Position, SessionInfo)>> {
    const BUSY: &str = "id IN (SELECT session_id FROM turns WHERE settled_at IS NULL)";
    // The few busy sessions are all read, so that only the core decides what their state is.
    let (filter, limit) = match state {
        SessionState::Unspecified => ("TRUE".to_owned(), page.size),
        SessionState::Tombstoned => ("tombstoned = 1".to_owned(), page.size),
        SessionState::Idle => (format!("tombstoned = 0 AND NOT {BUSY}"), page.size),
        _ => (BUSY.to_owned(), u32::MAX),
    };
    let sql = with_unsettled_turns(&format!(
        "SELECT * FROM sessions WHERE (active_at, id) < ($1, $2) AND {filter}
         ORDER BY active_at DESC, id DESC LIMIT $3"
    ));
    let Position(active_at, id) = page.before.unwrap_or(Position(Time(i64::MAX), SessionId(0)));
    let rows = db.all(sql, values![active_at, id, limit], parse_info).await?;
    let fits = |info: &SessionInfo| state == SessionState::Unspecified || info.state() == state;
    Ok(summarise(rows).filter(|(_, info)| fits(info)).take(page.size as usize).collect())
}

/// Gives each of `sessions` once per unsettled turn, and once if it has none.
fn with_unsettled_turns(sessions: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "SELECT s.id, s.key, s.created_at, s.active_at, s.tombstoned, t.status
         FROM ({sessions}) AS s LEFT JOIN turns t ON t.session_id = s.id AND t.settled_at IS NULL
         ORDER BY s.active_at DESC, s.id DESC, t.id"
    ))
}

fn parse_info(row: &Row) -> Result<(Position, SessionInfo)> {
    let turn = row.maybe("status");
    let info = SessionInfo {
        session: row.get("key")?,
        state: session_state(row.get("tombstoned")?, turn).into(),
        unsettled_turns: turn.is_some().into(),
        created_ms: row.get("created_at")?,
        active_ms: row.get("active_at")?,
    };
    Ok((Position(Time(info.active_ms), row.get("id")?), info))
}

/// Keeps each session's row for its oldest turn, and counts the others.
fn summarise(
    mut rows: Vec<(Position, SessionInfo)>,
) -> impl Iterator<Item = (Position, SessionInfo)> {
    rows.dedup_by(|later, first| {
        let same_session = later.0 == first.0;
        first.1.unsettled_turns += u32::from(same_session);
        same_session
    });
    rows.into_iter()
}

pub(super) async fn count_tombstoned(db: &mut Connection) -> Result<u64> {
    let sql = "SELECT COUNT(*) AS count FROM sessions WHERE tombstoned = 1";
    Ok(db.one(sql, [], |row| row.get("count")).await?.unwrap_or(0))
}
