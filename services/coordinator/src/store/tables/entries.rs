//! Transcripts. Entries are only ever appended, and are numbered without gaps.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
};

use resurgo_core::{
    ids::{SessionId, TurnId},
    journal::is_reply,
    limits::MIB,
};
use resurgo_proto::{Entry, ListEntriesRequest, ListEntriesResponse, TurnReport};

use super::turns;
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, values},
};

const INSERT: Statement = Statement::Sql(
    "INSERT INTO entries (session_id, number, turn_id, is_reply, payload) VALUES {rows}",
);

/// A page ends once it holds this much.
const PAGE_BYTES: u64 = 2 * MIB as u64;

pub(in crate::store) fn write(batch: &mut Batch, entries: &[(SessionId, Entry)]) {
    let rows = entries.iter().map(|(session, entry)| {
        let turn = entry.turn_id.parse::<TurnId>().unwrap_or_default();
        values![session, entry.number, turn, is_reply(entry), entry]
    });
    batch.add(INSERT, rows);
}

pub(in crate::store) async fn last_replies(
    db: &mut Connection,
    sessions: &BTreeSet<SessionId>,
) -> Result<Vec<(SessionId, Entry)>> {
    let sql = "SELECT payload FROM entries WHERE session_id = $1 AND is_reply = 1
                 AND number > (SELECT archived FROM sessions WHERE id = $1)
               ORDER BY number DESC LIMIT 1";
    let mut replies = Vec::new();
    for &session in sessions {
        replies
            .extend(db.all(sql, values![session], |row| Ok((session, row.get("payload")?))).await?);
    }
    Ok(replies)
}

/// The entries in each session's range that have at most `bytes`, in order.
pub(crate) async fn small_ones(
    db: &mut Connection,
    ranges: Vec<(SessionId, RangeInclusive<u64>)>,
    bytes: usize,
) -> Result<HashMap<SessionId, Vec<Entry>>> {
    let sql = "SELECT e.session_id, e.payload FROM (VALUES {rows}) AS wanted CROSS JOIN entries e
               WHERE e.session_id = wanted.column1
                 AND e.number BETWEEN wanted.column2 AND wanted.column3
                 AND length(e.payload) <= wanted.column4";
    let wanted = ranges.iter().map(|(id, it)| values![id, it.start(), it.end(), bytes as u64]);
    let parse = |row: &Row| Ok((row.get("session_id")?, row.get("payload")?));
    let mut found: HashMap<SessionId, Vec<Entry>> = HashMap::new();
    for (session, entry) in db.look_up(sql, wanted.collect(), parse).await? {
        found.entry(session).or_default().push(entry);
    }
    found.values_mut().for_each(|entries| entries.sort_by_key(|entry| entry.number));
    Ok(found)
}

/// A session's transcript as it stood at one moment.
pub(crate) struct Transcript {
    pub(crate) session: SessionId,
    pub(crate) open_to_chat: bool,
    archived: u64,
    last_number: u64,
    unsettled: Vec<TurnReport>,
}

impl Transcript {
    pub(crate) async fn find(db: &mut Connection, key: &str) -> Result<Option<Self>> {
        let sql = "SELECT s.id AS session_id, s.open_to_chat, s.archived,
                     (SELECT MAX(number) FROM entries WHERE session_id = s.id) AS last_number,
                     t.id, t.status, t.input_tokens, t.output_tokens, t.cached_tokens
                   FROM sessions s LEFT JOIN turns t ON t.session_id = s.id AND t.settled_at IS NULL
                   WHERE s.key = $1 ORDER BY t.id";
        let mut found = None;
        let take = |row: &Row| {
            let transcript = found.get_or_insert(Self {
                session: row.get("session_id")?,
                open_to_chat: row.get("open_to_chat")?,
                archived: row.get("archived")?,
                last_number: row.maybe("last_number").unwrap_or(0),
                unsettled: Vec::new(),
            });
            transcript.unsettled.extend(turns::parse_report(row).ok());
            Ok(())
        };
        db.each(sql, values![key], take).await?;
        Ok(found)
    }

    /// At most `size` entries of `range`.
    pub(crate) async fn page(
        self,
        db: &mut Connection,
        range: &ListEntriesRequest,
        size: u32,
    ) -> Result<ListEntriesResponse> {
        let hidden = if range.include_archived { 0 } else { self.archived };
        let after = range.after.max(hidden);
        let last = range.before.checked_sub(1).unwrap_or(u64::MAX).min(self.last_number);
        let in_range = last.saturating_sub(after);
        let count = in_range.min(size.into());

        let mut entries = Vec::new();
        if count > 0 {
            let (after, direction) = if range.newest { (last - count, -1_i64) } else { (after, 1) };
            // Sizes are added up first, so that no payload beyond the page leaves the disk.
            let sql = "SELECT payload FROM entries WHERE session_id = $1 AND number IN (
                         SELECT number FROM (
                           SELECT number, SUM(length(payload)) OVER (
                             ORDER BY number * $4 ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                           ) AS ahead
                           FROM entries WHERE session_id = $1 AND number > $2 AND number <= $3
                         ) AS sized WHERE COALESCE(ahead, 0) < $5
                       ) ORDER BY number";
            let bounds = values![self.session, after, after + count, direction, PAGE_BYTES];
            db.each(sql, bounds, |row| row.get("payload").map(|entry| entries.push(entry))).await?;
        }
        Ok(ListEntriesResponse {
            more: !entries.is_empty() && (entries.len() as u64) < in_range,
            entries,
            last_number: self.last_number,
            unsettled: self.unsettled,
        })
    }
}
