//! Records in which every field is set, and every text is awkward.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use resurgo_core::{
    budget::{Budget, Trial},
    calendar::Timing,
    ids::{BootId, DeliveryId, DispatchId, Epoch, EventId, ScheduleId, SentinelId},
    ids::{SessionId, TaskId, TurnId},
    journal::Progress,
    recovery::{Interruption, Tail},
    state::{Account, Cancel, Changes, Delivery, Doubt, Gateway, Key, Life, Phase, Purpose},
    state::{Recovery, Schedule, Sending, Sentinel, Session, Task, Turn, TurnState, Work},
    time::Time,
};
use resurgo_proto::{
    Chunk, Claim, Cursor, Entry, Input, ModelResponse, RecoveryEvent, Route, TaskState, entry::Body,
};

pub(super) const AWKWARD: &str =
    "\0'\"\\%_ $1 ? {rows}; e\u{301} 👩‍👩‍👧 \u{202e}\u{feff}\u{10ffff}\r\n";
/// Has the sign bit of a database integer set.
const BOOT: BootId = BootId(u64::MAX - 1);

/// Shows which record it belongs to.
pub(super) fn text(id: u64) -> String {
    format!("<{id}>{AWKWARD}")
}

/// One of each record, all in the session `id`.
pub(super) fn household(id: u64) -> Changes {
    households([id])
}

pub(super) fn households(ids: impl IntoIterator<Item = u64>) -> Changes {
    let mut changes = Changes::default();
    for id in ids {
        changes.sessions.push(session(id));
        changes.turns.push(turn(id));
        changes.entries.push(input(id, 1, text(id)));
        changes.recoveries.push(recovery(id));
        changes.deliveries.insert(DeliveryId(id), Some(delivery(id)));
        changes.delivered.insert((TurnId(id), DeliveryId(id)), Default::default());
        changes.tasks.insert(TaskId(id), task(id));
        changes.schedules.insert(ScheduleId(id), Some(schedule(id)));
        changes.sentinels.insert(SentinelId(id), Some(sentinel(id)));
    }
    changes
}

pub(super) fn with_gateway(changes: Changes) -> Changes {
    let name = AWKWARD.to_owned();
    let gateway = Gateway {
        name: name.clone(),
        boot: BOOT,
        process: u64::MAX,
        life: Life::Lost,
        started_at: Time(1),
        last_seen: Time(2),
        deaths: vec![Time(-1), Time(i64::MAX)],
    };
    let cursor = Some(Cursor { identity: name.clone(), ..Cursor::default() });
    let account = Account { name: name.clone(), epoch: Epoch(3), holder: Some(BOOT), cursor };
    Changes {
        gateways: BTreeMap::from([(name.clone(), Some(gateway))]),
        accounts: BTreeMap::from([(name, account)]),
        ..changes
    }
}

fn claim(id: u64) -> Arc<Claim> {
    Arc::new(Claim { requester: text(id), ..Claim::default() })
}

pub(super) fn session(id: u64) -> Session {
    Session {
        id: SessionId(id),
        key: text(id).into(),
        parent: Some(format!("parent-{}", id / 2).into()),
        open_to_chat: true,
        created_at: Time(1),
        active_at: Time(2),
        archived: 0,
        floor: 4,
        reset_id: 5,
        tombstoned: false,
        reminded: true,
        last_entry: 1,
        work: Default::default(),
    }
}

pub(super) fn turn(id: u64) -> Turn {
    Turn {
        id: TurnId(id),
        session_id: SessionId(id),
        session: text(id).into(),
        key: Some(Key { text: text(id).into(), fingerprint: vec![0, 255].into(), nonce: u64::MAX }),
        claim: claim(id),
        admitted_at: Time(3),
        first_entry: 1,
        state: TurnState::Owned { boot: BOOT, trial: Some(Trial::InWave) },
        epoch: Epoch(4),
        dispatch: DispatchId(5),
        budget: Budget { cycle: 2, total: 6 },
        interruption: Some(Interruption { at: Time(7), tail: Tail::OpenCall }),
        restart_safe: true,
        owes_note: false,
        hooked: true,
        progress: Progress::after_input(1),
        last_boot: None,
    }
}

pub(super) fn input(id: u64, number: u64, text: String) -> (SessionId, Entry) {
    entry(id, number, Body::Input(Input { text, ..Input::default() }))
}

pub(super) fn reply(id: u64, number: u64) -> (SessionId, Entry) {
    entry(id, number, Body::Response(ModelResponse { text: text(id), ..ModelResponse::default() }))
}

fn entry(id: u64, number: u64, body: Body) -> (SessionId, Entry) {
    (SessionId(id), Entry { number, turn_id: TurnId(id).to_string(), time_ms: 1, body: Some(body) })
}

pub(super) fn recovery(id: u64) -> Recovery {
    Recovery {
        id: EventId(id),
        session_id: SessionId(id),
        event: RecoveryEvent { reason: text(id), ..RecoveryEvent::default() },
        session: text(id).into(),
        traceparent: String::new(),
    }
}

pub(super) fn delivery(id: u64) -> Delivery {
    Delivery {
        id: DeliveryId(id),
        session: text(id).into(),
        turn: TurnId(id),
        route: Arc::new(Route { chat: text(id), ..Route::default() }),
        purpose: Purpose::Call,
        created_at: Time(1),
        chunk: Some(Chunk { markup: text(id), plain: text(id) }),
        state: Sending::By { boot: BOOT, since: Time(2) },
        epoch: Epoch(3),
        next_try: Time(4),
        expires_at: Time(5),
        doubt: Some(Doubt { since: Time(6), count: 7 }),
        detail: text(id),
    }
}

/// Of each kind in turn.
pub(super) fn task(id: u64) -> Task {
    let command = Work::Command {
        call_id: text(id),
        command: text(id),
        timeout_seconds: u32::MAX,
        records: text(id),
        waiter: Some(TurnId(id)),
    };
    Task {
        id: TaskId(id),
        session: text(id).into(),
        claim: claim(id),
        work: [Work::Cron(ScheduleId(id)), command, Work::Subagent][id as usize % 3].clone(),
        label: text(id),
        state: TaskState::Running,
        cancel: Some(Cancel::Announced),
        detail: text(id),
        created_at: Time(1),
        ended_at: None,
    }
}

pub(super) fn ended_task(id: u64, at: Time) -> Task {
    Task { state: TaskState::Succeeded, ended_at: Some(at), ..task(id) }
}

/// With each timing in turn.
pub(super) fn schedule(id: u64) -> Schedule {
    let cron = Timing::Cron { expression: text(id), zone: "Asia/Kathmandu".to_owned() };
    let timings = [Timing::At(Time(1)), Timing::Every(Duration::from_secs(90)), cron];
    Schedule {
        id: ScheduleId(id),
        session: text(id).into(),
        claim: claim(id),
        message: text(id),
        timing: timings[id as usize % 3].clone(),
        next_slot: Some(Time(2)),
        interrupted_runs: 3,
    }
}

pub(super) fn sentinel(id: u64) -> Sentinel {
    Sentinel {
        id: SentinelId(id),
        target: text(id),
        session: Some(text(id).into()),
        claim: claim(id),
        reason: text(id),
        continuation: text(id),
        config_patch: text(id),
        update: true,
        force: false,
        requested_at: Time(1),
        phase: Phase::Applying,
        process: u64::MAX,
        outcome: text(id),
    }
}
