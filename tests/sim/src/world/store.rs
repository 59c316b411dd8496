//! The database, in memory. It forgets what the real one has no column for, and refuses what the
//! real one's keys would.

use std::collections::BTreeMap;

use resurgo_core::{
    ids::{DeliveryId, ScheduleId, SentinelId, SessionId, SessionKey, TaskId, TurnId},
    journal::{self, Progress},
    state::{
        Account, Changes, Delivery, Gateway, Loaded, Needs, Receipt, Recovery, Schedule, Sending,
        Sentinel, Session, SessionWork, Snapshot, Task, Turn, TurnState,
    },
};
use resurgo_proto::{Entry, TurnReport};

#[derive(Default)]
pub(crate) struct Store {
    reserved_ids: u64,
    pub(crate) sessions: BTreeMap<SessionKey, Session>,
    pub(crate) entries: BTreeMap<SessionId, Vec<Entry>>,
    pub(crate) turns: BTreeMap<TurnId, Turn>,
    pub(crate) recoveries: Vec<Recovery>,
    pub(crate) gateways: BTreeMap<String, Gateway>,
    pub(crate) accounts: BTreeMap<String, Account>,
    pub(crate) deliveries: BTreeMap<DeliveryId, Delivery>,
    pub(crate) tasks: BTreeMap<TaskId, Task>,
    pub(crate) schedules: BTreeMap<ScheduleId, Schedule>,
    pub(crate) sentinels: BTreeMap<SentinelId, Sentinel>,
}

impl Store {
    pub(super) fn commit(&mut self, changes: Changes) {
        changes.erased.iter().for_each(|(id, key)| self.erase(*id, key));
        if let Some(cutoff) = changes.prune_tasks {
            self.tasks.retain(|_, task| task.ended_at.is_none_or(|ended| ended >= cutoff));
        }
        self.reserved_ids = changes.reserved_ids.unwrap_or(self.reserved_ids);
        for session in changes.sessions {
            let id = session.id;
            let session = Session { work: SessionWork::default(), ..session };
            let old = self.sessions.insert(session.key.clone(), session);
            assert!(old.is_none_or(|old| old.id == id), "two sessions have one key");
        }
        changes.turns.into_iter().for_each(|turn| self.write_turn(turn));
        for (session, entry) in changes.entries {
            let entries = self.entries.entry(session).or_default();
            assert_eq!(entry.number, entries.len() as u64 + 1, "entries have a gap or a repeat");
            entries.push(entry);
        }
        for (id, row) in changes.deliveries {
            let stored = self.deliveries.remove(&id).and_then(|old| old.chunk);
            if let Some(row) = row {
                let chunk = stored.or(row.chunk).expect("a new delivery comes with its chunk");
                self.deliveries.insert(id, Delivery { chunk: Some(chunk), ..row });
            }
        }
        self.recoveries.extend(changes.recoveries);
        self.accounts.extend(changes.accounts);
        self.tasks.extend(changes.tasks);
        write_or_delete(&mut self.gateways, changes.gateways);
        write_or_delete(&mut self.schedules, changes.schedules);
        write_or_delete(&mut self.sentinels, changes.sentinels);
    }

    fn write_turn(&mut self, turn: Turn) {
        if let Some(old) = self.turns.get(&turn.id) {
            assert_eq!(old.first_entry, turn.first_entry, "two turns have one id");
            assert!(!is_settled(old), "a settled turn is written again");
        }
        let usage = turn.progress.usage;
        let progress = Progress { usage, ..Progress::default() };
        self.turns.insert(turn.id, Turn { progress, last_boot: None, ..turn });
    }

    fn erase(&mut self, id: SessionId, key: &SessionKey) {
        self.sessions.retain(|_, session| session.id != id);
        self.entries.remove(&id);
        self.turns.retain(|_, turn| turn.session_id != id);
        self.recoveries.retain(|recovery| recovery.session_id != id);
        self.tasks.retain(|_, task| task.session != *key);
        self.deliveries.retain(|_, row| row.session != *key);
        self.schedules.retain(|_, job| job.session != *key);
        self.sentinels.retain(|_, sentinel| sentinel.session.as_ref() != Some(key));
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let live_rows = self.deliveries.values().filter(|row| row.state.is_live()).map(|row| {
            let chunk = row.chunk.clone().filter(|_| row.state != Sending::Pending);
            Delivery { chunk, ..row.clone() }
        });
        let mut snapshot = Snapshot {
            reserved_ids: self.reserved_ids,
            gateways: self.gateways.values().cloned().collect(),
            accounts: self.accounts.values().cloned().collect(),
            turns: self.unsettled().map(|turn| self.with_journal(turn)).collect(),
            tasks: self.live_tasks().cloned().collect(),
            deliveries: live_rows.collect(),
            schedules: self.schedules.values().cloned().collect(),
            sentinels: self.sentinels.values().cloned().collect(),
            ..Snapshot::default()
        };
        snapshot.sessions =
            snapshot.session_keys().iter().filter_map(|key| self.session(key)).collect();
        snapshot
    }

    pub(super) fn load(&self, needs: &Needs) -> Loaded {
        let receipts = Vec::from_iter(needs.keys.iter().filter_map(|(session, text)| {
            let mut turns = self.turns.values().filter(|turn| turn.session_id == *session);
            turns.find_map(|turn| {
                let key = turn.key.as_ref().filter(|key| *key.text == **text)?;
                Some(Receipt { session: *session, key: key.clone(), turn: turn.id })
            })
        }));
        let reported = needs.reports.iter().chain(receipts.iter().map(|receipt| &receipt.turn));
        let last_reply = |id: &SessionId| {
            Some((*id, self.entries.get(id)?.iter().rfind(|it| journal::is_reply(it))?.clone()))
        };
        let children = self.sessions.values().filter(|session| {
            session.parent.as_ref().is_some_and(|parent| needs.children.contains(parent))
        });
        let sessions = needs.sessions.iter().chain(children.map(|session| &session.key));
        let delivery = |id| self.deliveries.get(id).cloned();
        Loaded {
            sessions: sessions.filter_map(|key| self.session(key)).collect(),
            reports: reported.filter_map(|id| Some((*id, self.report(*id)?))).collect(),
            last_replies: needs.last_replies.iter().filter_map(last_reply).collect(),
            deliveries: needs.deliveries.iter().filter_map(delivery).collect(),
            receipts,
        }
    }

    fn session(&self, key: &str) -> Option<Session> {
        let last_entry = self.transcript(key).len() as u64;
        Some(Session { last_entry, ..self.sessions.get(key)?.clone() })
    }

    pub(crate) fn with_journal(&self, turn: &Turn) -> Turn {
        let mut progress = Progress::after_input(turn.first_entry);
        self.journal(turn).skip(1).for_each(|entry| progress.record(entry));
        Turn { progress, ..turn.clone() }
    }

    pub(crate) fn report(&self, id: TurnId) -> Option<TurnReport> {
        let turn = self.turns.get(&id)?;
        let reply = match turn.state {
            TurnState::Settled { reply_entry, .. } => {
                journal::reply_text(&self.transcript(&turn.session)[reply_entry as usize - 1])
            }
            _ => None,
        };
        Some(TurnReport { reply: reply.unwrap_or_default().to_owned(), ..turn.report() })
    }

    pub(crate) fn transcript(&self, session: &str) -> &[Entry] {
        let entries = self.sessions.get(session).and_then(|session| self.entries.get(&session.id));
        entries.map_or(&[], Vec::as_slice)
    }

    pub(crate) fn journal(&self, turn: &Turn) -> impl Iterator<Item = &Entry> {
        let id = turn.id.to_string();
        let entries = self.transcript(&turn.session).iter().skip(turn.first_entry as usize - 1);
        entries.filter(move |entry| entry.turn_id == id)
    }

    pub(crate) fn unsettled(&self) -> impl Iterator<Item = &Turn> {
        self.turns.values().filter(|turn| !is_settled(turn))
    }

    pub(crate) fn live_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().filter(|task| task.ended_at.is_none())
    }
}

fn is_settled(turn: &Turn) -> bool {
    matches!(turn.state, TurnState::Settled { .. })
}

fn write_or_delete<K: Ord, R>(table: &mut BTreeMap<K, R>, changes: BTreeMap<K, Option<R>>) {
    for (key, record) in changes {
        match record {
            Some(record) => table.insert(key, record),
            None => table.remove(&key),
        };
    }
}
