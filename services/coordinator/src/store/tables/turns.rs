//! Turns: their claims, their idempotency keys and where they stand.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use resurgo_core::{
    budget::{Budget, Trial},
    ids::{SessionId, TurnId},
    journal::{Progress, reply_text},
    recovery::{Interruption, Tail},
    state::{Key, Receipt, Turn, TurnState, Wait},
};
use resurgo_proto::{Claim, Entry, TurnInfo, TurnReport, TurnStatus};

use super::{keys, usage};
use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, Value, labels, values},
};

/// How far back a session's latest turns are looked for.
const RECENT_ENTRIES: u32 = 2000;

const UPSERT: Statement = Statement::Upsert {
    table: "turns",
    key: "id",
    fixed: "session_id, key, fingerprint, nonce, claim, admitted_at, first_entry",
    changing: "state, status, boot, trial, settled_at, reply_entry, epoch, dispatch, \
               cycle_attempts, total_attempts, interrupted_at, tail, restart_safe, owes_note, \
               hooked, input_tokens, output_tokens, cached_tokens",
};

/// A [`TurnState`] without the fields that have columns of their own.
enum State {
    Queued,
    Ready,
    Interrupted,
    Owned,
    AwaitsApproval,
    AwaitsTask,
    AwaitsSend,
    Settled,
}

labels!(State {
    Queued => "queued",
    Ready => "ready",
    Interrupted => "interrupted",
    Owned => "owned",
    AwaitsApproval => "awaits_approval",
    AwaitsTask => "awaits_task",
    AwaitsSend => "awaits_send",
    Settled => "settled",
});
labels!(Trial { Together => "together", InWave => "in_wave", Alone => "alone" });
labels!(Tail {
    Input => "input",
    ToolResult => "tool_result",
    OpenCall => "open_call",
    UnknownEffect => "unknown_effect",
    Approval => "approval",
    Reply => "reply",
});

pub(in crate::store) fn write(batch: &mut Batch, turns: &[Turn]) {
    batch.add(UPSERT, turns.iter().map(columns));
}

fn columns(turn: &Turn) -> [Value; 26] {
    let (state, trial, settled) = match turn.state {
        TurnState::Queued => (State::Queued, None, None),
        TurnState::Ready => (State::Ready, None, None),
        TurnState::Interrupted => (State::Interrupted, None, None),
        TurnState::Owned { trial, .. } => (State::Owned, trial, None),
        TurnState::Waiting(Wait::Approval) => (State::AwaitsApproval, None, None),
        TurnState::Waiting(Wait::Task) => (State::AwaitsTask, None, None),
        TurnState::Waiting(Wait::Send) => (State::AwaitsSend, None, None),
        TurnState::Settled { at, reply_entry, .. } => {
            (State::Settled, None, Some((at, reply_entry)))
        }
    };
    let (settled_at, reply_entry) = settled.unzip();
    let key = turn.key.as_ref();
    values![
        turn.id,
        turn.session_id,
        key.map(|key| &key.text),
        key.map(|key| &key.fingerprint),
        key.map(|key| key.nonce),
        *turn.claim,
        turn.admitted_at,
        turn.first_entry,
        state,
        turn.status(),
        turn.owner(),
        trial,
        settled_at,
        reply_entry,
        turn.epoch,
        turn.dispatch,
        turn.budget.cycle,
        turn.budget.total,
        turn.interruption.map(|interruption| interruption.at),
        turn.interruption.map(|interruption| interruption.tail),
        turn.restart_safe,
        turn.owes_note,
        turn.hooked,
        turn.progress.usage.input_tokens,
        turn.progress.usage.output_tokens,
        turn.progress.usage.cached_tokens,
    ]
}

/// The unsettled turns in order, each with its journal folded in, and those of them that could
/// not be read whole.
pub(in crate::store) async fn unsettled(db: &mut Connection) -> Result<(Vec<Turn>, Vec<TurnId>)> {
    let mut turns = BTreeMap::new();
    let mut unreadable = BTreeSet::new();

    let sql = "SELECT t.*, s.key AS session FROM turns t CROSS JOIN sessions s
               WHERE t.settled_at IS NULL AND s.id = t.session_id";
    for (turn, whole) in db.all(sql, [], parse).await? {
        if !whole {
            unreadable.insert(turn.id);
        }
        turns.insert(turn.id, turn);
    }

    // A turn's first entry is its input, which may be large and tells the fold nothing.
    let sql = "SELECT e.turn_id, e.payload FROM turns t CROSS JOIN entries e
               WHERE t.settled_at IS NULL AND e.session_id = t.session_id
                 AND e.number > t.first_entry AND e.turn_id = t.id
               ORDER BY t.session_id, t.id, e.number";
    let fold = |row: &Row| {
        let id = row.get("turn_id")?;
        match (turns.get_mut(&id), row.maybe::<Entry>("payload")) {
            (Some(turn), Some(entry)) => turn.progress.record(&entry),
            (Some(_), None) => _ = unreadable.insert(id),
            (None, _) => {}
        }
        Ok(())
    };
    db.each(sql, [], fold).await?;

    for turn in &unreadable {
        tracing::error!(%turn, "the stored claim, state or journal of a turn cannot be read");
    }
    Ok((turns.into_values().collect(), unreadable.into_iter().collect()))
}

/// Also says whether the turn could be read whole. If not, it comes back fit to be settled.
fn parse(row: &Row) -> Result<(Turn, bool)> {
    let claim = row.maybe::<Claim>("claim");
    let state = parse_state(row).ok();
    let whole = claim.is_some() && state.is_some();
    let interruption = row.maybe("interrupted_at").zip(row.maybe("tail"));
    let turn = Turn {
        id: row.get("id")?,
        session_id: row.get("session_id")?,
        session: row.get("session")?,
        key: parse_key(row).ok(),
        claim: Arc::new(claim.unwrap_or_default()),
        admitted_at: row.get("admitted_at")?,
        first_entry: row.get("first_entry")?,
        state: state.unwrap_or(TurnState::Queued),
        epoch: row.get("epoch")?,
        dispatch: row.get("dispatch")?,
        budget: Budget { cycle: row.get("cycle_attempts")?, total: row.get("total_attempts")? },
        interruption: interruption.map(|(at, tail)| Interruption { at, tail }),
        restart_safe: row.get("restart_safe")?,
        owes_note: row.get("owes_note")?,
        hooked: row.get("hooked")?,
        progress: Progress::after_input(row.get("first_entry")?),
        last_boot: None,
    };
    Ok((turn, whole))
}

fn parse_state(row: &Row) -> Result<TurnState> {
    Ok(match row.get("state")? {
        State::Queued => TurnState::Queued,
        State::Ready => TurnState::Ready,
        State::Interrupted => TurnState::Interrupted,
        State::Owned => TurnState::Owned { boot: row.get("boot")?, trial: row.maybe("trial") },
        State::AwaitsApproval => TurnState::Waiting(Wait::Approval),
        State::AwaitsTask => TurnState::Waiting(Wait::Task),
        State::AwaitsSend => TurnState::Waiting(Wait::Send),
        State::Settled => TurnState::Settled {
            status: row.get("status")?,
            at: row.get("settled_at")?,
            reply_entry: row.get("reply_entry")?,
        },
    })
}

fn parse_key(row: &Row) -> Result<Key> {
    Ok(Key {
        text: row.get("key")?,
        fingerprint: row.get("fingerprint")?,
        nonce: row.get("nonce")?,
    })
}

pub(in crate::store) async fn receipts(
    db: &mut Connection,
    wanted: &BTreeSet<(SessionId, String)>,
) -> Result<Vec<Receipt>> {
    let sql = "SELECT id, session_id, key, fingerprint, nonce
               FROM (VALUES {rows}) AS wanted CROSS JOIN turns
               WHERE session_id = wanted.column1 AND key = wanted.column2";
    let wanted = wanted.iter().map(|(session, key)| values![session, key]).collect();
    db.look_up(sql, wanted, |row| {
        Ok(Receipt { session: row.get("session_id")?, key: parse_key(row)?, turn: row.get("id")? })
    })
    .await
}

pub(in crate::store) async fn reports(
    db: &mut Connection,
    wanted: &BTreeSet<TurnId>,
) -> Result<Vec<(TurnId, TurnReport)>> {
    let sql = "SELECT t.id, status, input_tokens, output_tokens, cached_tokens, e.payload
               FROM turns t
               LEFT JOIN entries e ON e.session_id = t.session_id AND e.number = t.reply_entry
               WHERE t.id IN ({rows})";
    db.look_up(sql, keys(wanted), |row| {
        let entry = row.maybe::<Entry>("payload");
        let reply = entry.as_ref().and_then(reply_text).unwrap_or_default().to_owned();
        Ok((row.get("id")?, TurnReport { reply, ..parse_report(row)? }))
    })
    .await
}

/// A report without its reply.
pub(super) fn parse_report(row: &Row) -> Result<TurnReport> {
    Ok(TurnReport {
        turn_id: row.get::<TurnId>("id")?.to_string(),
        status: row.get::<TurnStatus>("status")?.into(),
        reply: String::new(),
        usage: Some(usage::parse_tokens(row)?),
    })
}

/// A session's latest turns, oldest first.
pub(crate) async fn latest(
    db: &mut Connection,
    session: SessionId,
    count: u32,
) -> Result<Vec<TurnInfo>> {
    // Through the newest entries, because no index has a session's turns in order.
    let sql = "SELECT * FROM turns WHERE id IN (
                 SELECT turn_id FROM entries WHERE session_id = $1 ORDER BY number DESC LIMIT $3
               ) ORDER BY first_entry DESC LIMIT $2";
    let mut turns = db.all(sql, values![session, count, RECENT_ENTRIES], parse_info).await?;
    turns.reverse();
    Ok(turns)
}

fn parse_info(row: &Row) -> Result<TurnInfo> {
    let TurnReport { turn_id, status, usage, .. } = parse_report(row)?;
    Ok(TurnInfo {
        turn_id,
        status,
        source: row.maybe::<Claim>("claim").unwrap_or_default().source,
        admitted_ms: row.get("admitted_at")?,
        settled_ms: row.maybe("settled_at").unwrap_or(0),
        attempts: row.get("total_attempts")?,
        epoch: row.get("epoch")?,
        usage,
    })
}
