//! The few operations through which every turn and session changes.

use std::{sync::Arc, time::Duration};

use resurgo_proto::{Claim, Entry, entry::Body, watch_session_response::Event};

use super::{Coordinator, timers::Timer};
use crate::{
    budget::Budget,
    ids::{DispatchId, Epoch, SessionId, SessionKey, TurnId},
    journal::{self, Progress},
    state::{Key, Receipt, Session, Turn, TurnState, Wait},
    time::Time,
};

const ACTIVITY_PRECISION: Duration = Duration::from_mins(1);
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

impl Coordinator {
    pub(super) fn turn(&self, id: TurnId) -> &Turn {
        self.turns.get(&id).expect("only unsettled turns are indexed")
    }

    /// Marks the turn for storing.
    pub(super) fn turn_mut(&mut self, id: TurnId) -> &mut Turn {
        self.batch.dirty_turns.insert(id);
        self.turns.get_mut(&id).expect("only unsettled turns are indexed")
    }

    pub(super) fn session(&self, key: &str) -> &Session {
        self.sessions.get(key).expect("a session in use stays in memory")
    }

    /// For the parts of a session that are not stored.
    pub(super) fn session_in_memory(&mut self, key: &str) -> &mut Session {
        self.sessions.get_mut(key).expect("a session in use stays in memory")
    }

    /// Marks the session for storing.
    pub(super) fn session_mut(&mut self, key: &SessionKey) -> &mut Session {
        self.batch.dirty_sessions.insert(key.clone());
        self.session_in_memory(key)
    }

    /// The session must have been looked up.
    pub(super) fn ensure_session(&mut self, key: &str, open_to_chat: bool) -> SessionKey {
        if let Some(session) = self.sessions.get(key) {
            return session.key.clone();
        }
        let key = SessionKey::from(key);
        let session = Session::new(SessionId(self.new_id()), key.clone(), open_to_chat, self.now);
        self.sessions.insert(key.clone(), session);
        self.batch.dirty_sessions.insert(key.clone());
        key
    }

    pub(super) fn is_busy(&self, key: &str) -> bool {
        self.sessions
            .get(key)
            .is_some_and(|it| !it.work.turns.is_empty() || !it.work.tasks.is_empty())
    }

    /// Makes a turn. The caller then either queues or settles it.
    pub(super) fn open_turn(
        &mut self,
        session: &SessionKey,
        key: Option<Key>,
        claim: Claim,
    ) -> TurnId {
        let (id, now) = (TurnId(self.new_id()), self.now);
        if now.since(self.session(session).active_at) >= ACTIVITY_PRECISION {
            self.session_mut(session).active_at = now;
        }
        let record = self.session_in_memory(session);
        let (session_id, first_entry) = (record.id, record.last_entry + 1);
        if let Some(key) = &key {
            record.remember_key(&key.text);
            let receipt = Receipt { session: session_id, key: key.clone(), turn: id };
            self.batch.receipts.insert((session_id, key.text.clone()), receipt);
        }
        let turn = Turn {
            id,
            session_id,
            session: session.clone(),
            key,
            claim: Arc::new(claim),
            admitted_at: now,
            first_entry,
            state: TurnState::Queued,
            epoch: Epoch::default(),
            dispatch: DispatchId(id.0),
            budget: Budget::default(),
            interruption: None,
            restart_safe: false,
            owes_note: false,
            hooked: false,
            progress: Progress::default(),
            last_boot: None,
        };
        self.turns.insert(id, turn);
        self.batch.dirty_turns.insert(id);
        id
    }

    pub(super) fn enqueue(&mut self, id: TurnId) {
        let session = self.turn(id).session.clone();
        let queue = &mut self.session_in_memory(&session).work.turns;
        queue.push_back(id);
        let state = if queue.len() == 1 { TurnState::Ready } else { TurnState::Queued };
        self.set_state(id, state);
    }

    /// Adds an entry to a turn's journal.
    pub(super) fn append(&mut self, id: TurnId, body: Body) {
        let now = self.now;
        if let Some((model, usage)) = journal::usage_of(&body) {
            let day = Time(now.0 - now.0.rem_euclid(DAY_MS));
            let (calls, sum) = self.batch.changes.usage.entry((day, model.to_owned())).or_default();
            *calls += 1;
            journal::add_usage(sum, usage);
        }
        let key = self.turn(id).session.clone();
        let session = self.session_in_memory(&key);
        session.last_entry += 1;
        let (session_id, number) = (session.id, session.last_entry);
        let entry = Entry { number, turn_id: id.to_string(), time_ms: now.0, body: Some(body) };

        self.turn_mut(id).progress.record(&entry);
        self.publish(&key, id, || Event::Entry(entry.clone()));
        let entries = &mut self.batch.changes.entries;
        self.batch.new_entries.entry(session_id).or_default().push(entries.len());
        entries.push((session_id, entry));
    }

    /// The only way in which a turn's state changes, so that the indexes always agree with it.
    pub(super) fn set_state(&mut self, id: TurnId, state: TurnState) {
        self.unindex_turn(id);
        let turn = self.turn_mut(id);
        let before = std::mem::replace(&mut turn.state, state);
        self.index_turn(id);

        let turn = self.turn(id);
        let changed = before == TurnState::Queued || before.status(turn.epoch) != turn.status();
        let first_dispatch = before == TurnState::Ready && turn.epoch == Epoch(1);
        if (changed || first_dispatch) && self.watchers.is_watched(&turn.session) {
            let (session, report) = (turn.session.clone(), turn.report());
            self.publish(&session, id, || Event::Turn(report));
        }
    }

    pub(super) fn index_turn(&mut self, id: TurnId) {
        let Some(turn) = self.turns.get_mut(&id) else { return };
        match turn.state {
            TurnState::Ready | TurnState::Interrupted => self.lanes.insert(turn, &self.settings),
            TurnState::Owned { boot, trial } => {
                turn.last_boot = Some(boot);
                if let Some(boot) = self.boots.get_mut(&boot) {
                    boot.turns.insert(id);
                    let trial = trial.or(turn.budget.suspicion(self.settings.max_attempts));
                    boot.trials.extend(trial.map(|trial| (id, trial)));
                }
            }
            TurnState::Waiting(Wait::Approval) => {
                if let Some((approval, expires)) = turn.progress.approval() {
                    self.approvals.insert(approval, id);
                    self.timers.set(Timer::Approval(id), expires);
                }
            }
            TurnState::Queued | TurnState::Waiting(_) | TurnState::Settled { .. } => {}
        }
    }

    pub(super) fn unindex_turn(&mut self, id: TurnId) {
        let turn = self.turn(id);
        match turn.state {
            TurnState::Ready | TurnState::Interrupted => self.lanes.remove(id),
            TurnState::Owned { boot, trial } => {
                if let Some(boot) = self.boots.get_mut(&boot) {
                    boot.turns.remove(&id);
                    boot.trials.remove(&id);
                }
                if trial.is_some() {
                    self.free_wave_place(id);
                }
            }
            TurnState::Waiting(Wait::Approval) => {
                if let Some((approval, _)) = turn.progress.approval() {
                    self.approvals.remove(&approval);
                }
                self.timers.cancel(Timer::Approval(id));
            }
            TurnState::Queued | TurnState::Waiting(_) | TurnState::Settled { .. } => {}
        }
    }
}
