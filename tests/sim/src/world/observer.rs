//! Fills the ledger from what is committed, and at the end from what is left.

use std::collections::{BTreeMap, BTreeSet};

use resurgo_core::{
    coordinator::{Action, Answer, Input, Operation, RequestId, StreamId},
    ids::{DeliveryId, SessionId, TurnId},
    state::{Cancel, Changes, Delivery, Purpose, Task, Turn, TurnState, Wait, Work},
};
use resurgo_proto::{
    CallOutcome, Dispatch, Entry, Source, TurnStatus, Written, command, directive, entry::Body,
    reply,
};

use super::{World, trace};
use crate::ledger::{Attempt, Expected, Owed, Owner, Ownership, Transcript};

#[derive(Default)]
pub(super) struct Observer {
    /// The ids of the effects whose intents have been committed.
    pub(super) intents: BTreeSet<String>,
    pub(super) approved: BTreeSet<String>,
    pub(super) resets: BTreeMap<SessionId, Vec<u64>>,
    /// Each delivery's place in `Ledger::owed`.
    owed: BTreeMap<DeliveryId, usize>,
    warnings: BTreeSet<DeliveryId>,
    dispatches: BTreeSet<(u64, u64)>,
}

/// What a batch was asked, as far as the ledger needs it.
#[derive(Default)]
pub(super) struct Requests {
    /// By stream and command: the turn and the epoch.
    writes: Vec<((StreamId, u64), (u64, u64))>,
    operations: Vec<(RequestId, Operation)>,
}

impl Requests {
    pub(super) fn among(inputs: &[Input]) -> Self {
        let mut requests = Self::default();
        for input in inputs {
            match input {
                Input::Frame(stream, frame) => {
                    requests.writes.extend(frame.commands.iter().filter_map(|command| {
                        let Some(command::Body::Write(write)) = &command.body else { return None };
                        Some(((*stream, command.id), (write.turn, write.epoch)))
                    }));
                }
                Input::Operation(id, operation) => {
                    requests.operations.push((*id, operation.clone()))
                }
                Input::Closed(_) => {}
            }
        }
        requests
    }
}

impl World {
    /// Call it before the store takes the changes.
    pub(super) fn observe_changes(&mut self, requests: &Requests, changes: &Changes) {
        for (id, key) in &changes.erased {
            note!(self, "commit: {key} is erased");
            let entries = self.store.entries.get(id).cloned().unwrap_or_default();
            let resets = self.observer.resets.remove(id).unwrap_or_default();
            let session = key.to_string();
            self.ledger.transcripts.push(Transcript { session, entries, resets, deleted: true });
            let rows = self.store.deliveries.values().filter(|row| row.session == *key);
            Vec::from_iter(rows.map(|row| row.id)).into_iter().for_each(|row| self.excuse(row));
        }
        changes.entries.iter().for_each(|(_, entry)| self.observe_entry(entry));
        changes.turns.iter().for_each(|turn| self.observe_turn(turn, changes));
        changes.tasks.values().for_each(|task| self.observe_task(task, requests));
        for (id, row) in &changes.deliveries {
            self.observe_delivery(*id, row.as_ref(), changes);
        }
        for sentinel in changes.sentinels.values().flatten() {
            note!(self, "commit: restart {} is {:?}", sentinel.id, sentinel.phase);
            let is_new = !self.store.sentinels.contains_key(&sentinel.id);
            if let Some(session) = sentinel.session.as_ref().filter(|_| is_new) {
                self.expect(session, sentinel.continuation.clone());
            }
        }
        for event in changes.recoveries.iter().map(|recovery| &recovery.event) {
            note!(self, "commit: turn {}: {} ({})", event.turn_id, event.action, event.reason);
            self.reach(&event.reason);
            let turn = event.turn_id.parse::<TurnId>().unwrap_or_default();
            let latest = self.ledger.attempts.iter_mut().rfind(|attempt| attempt.turn == turn.0);
            if let Some(attempt) = latest.filter(|_| event.status == "refunded") {
                attempt.refunded = true;
            }
        }
        for session in &changes.sessions {
            let stored = self.store.sessions.get(&session.key);
            if stored.is_some_and(|stored| stored.reset_id != session.reset_id) {
                let before = self.store.transcript(&session.key).len() as u64;
                self.observer
                    .resets
                    .entry(session.id)
                    .or_default()
                    .extend(before..=session.last_entry);
            }
        }
    }

    fn observe_entry(&mut self, entry: &Entry) {
        note!(self, "commit: turn {} #{} {}", entry.turn_id, entry.number, trace::entry(entry));
        match &entry.body {
            Some(Body::Intent(intent)) => {
                self.observer.intents.insert(intent.call_id.clone());
            }
            Some(Body::HookCall(_)) => {
                _ = self.observer.intents.insert(format!("hook {}", entry.turn_id))
            }
            Some(Body::ApprovalRequest(request)) => self.ask_owner(&request.approval_id),
            Some(Body::ApprovalDecision(decision)) if decision.approved => {
                self.observer.approved.insert(decision.call_id.clone());
            }
            Some(Body::Notice(notice)) => self.reach(notice.kind().as_str_name()),
            _ => {}
        }
    }

    /// A chat's turn that ends by itself has spoken, or leaves something in the outbox.
    fn observe_turn(&mut self, turn: &Turn, changes: &Changes) {
        note!(self, "commit: turn {} of {} is {:?}", turn.id, turn.session, turn.state);
        let must_speak = match turn.status() {
            TurnStatus::Completed => {
                let hook_is_silent =
                    turn.progress.finish.as_ref().is_some_and(|it| it.text.is_empty());
                !turn.progress.spoke && !hook_is_silent
            }
            status => matches!(status, TurnStatus::Failed | TurnStatus::NeedsResend),
        };
        let erased = changes.erased.iter().any(|(_, key)| *key == turn.session);
        let speaks = || changes.deliveries.values().flatten().any(|row| row.turn == turn.id);
        if turn.claim.source() == Source::Channel && must_speak && !erased && !speaks() {
            self.ledger.unfinished.push(format!("turn {} ended in silence", turn.id));
        }
    }

    fn observe_task(&mut self, task: &Task, requests: &Requests) {
        note!(self, "commit: task {} of {} is {:?}", task.id, task.session, task.state);
        let must_report = task.ended_at.is_some() && task.cancel != Some(Cancel::Quiet);
        match &task.work {
            Work::Command { call_id, waiter, .. } => {
                self.observer.intents.insert(call_id.clone());
                if must_report && waiter.is_none() {
                    self.expect(&task.session, format!("Background command {}", task.id));
                }
            }
            Work::Subagent if must_report => {
                self.expect(&task.session, format!("Subagent {}", task.id))
            }
            Work::Cron(job)
                if task.ended_at.is_none() && !self.store.tasks.contains_key(&task.id) =>
            {
                let slot = self.store.schedules.get(job).and_then(|job| job.next_slot);
                let by_itself = requests.operations.is_empty();
                self.ledger.slots.extend(slot.filter(|_| by_itself).map(|slot| (job.0, slot.0)));
            }
            Work::Subagent | Work::Cron(_) => {}
        }
    }

    fn expect(&mut self, session: &str, prefix: String) {
        self.ledger.expected.push(Expected { session: session.to_owned(), prefix });
    }

    fn observe_delivery(&mut self, id: DeliveryId, row: Option<&Delivery>, changes: &Changes) {
        note!(self, "commit: delivery {id} is {:?}", row.map(|row| (row.purpose, row.state)));
        match (self.store.deliveries.get(&id), row) {
            (None, Some(row)) => {
                self.observer.owed.insert(id, self.ledger.owed.len());
                let chat = format!("{}:{}", row.route.account, row.route.chat);
                let is_warning = row.purpose == Purpose::Warning;
                self.observer.warnings.extend(is_warning.then_some(id));
                let repeats = is_warning.into();
                self.ledger.owed.push(Owed { key: id.to_string(), chat, excused: false, repeats });
            }
            // A turn that is stopped or told of a failure withdraws the rest of its message.
            (Some(old), None) if old.purpose == Purpose::Call => {
                let turn = changes.turns.iter().find(|turn| turn.id == old.turn);
                let moved_on = turn.is_some_and(|it| it.state != TurnState::Waiting(Wait::Send));
                let turn_id = old.turn.to_string();
                let is_receipt =
                    |it: &Entry| it.turn_id == turn_id && matches!(it.body, Some(Body::Mirror(_)));
                if moved_on && !changes.entries.iter().any(|(_, entry)| is_receipt(entry)) {
                    self.excuse(id);
                }
            }
            _ => {}
        }
        if let Some(row) = row.filter(|row| !row.state.is_live()) {
            self.reach(row.state.public().as_str_name());
            self.excuse(id);
        }
    }

    fn owed(&mut self, id: DeliveryId) -> Option<&mut Owed> {
        self.observer.owed.get(&id).map(|place| &mut self.ledger.owed[*place])
    }

    fn excuse(&mut self, id: DeliveryId) {
        self.owed(id).into_iter().for_each(|owed| owed.excused = true);
    }

    /// Call it once the store has the changes, whether or not the actions are carried out.
    pub(super) fn observe_actions(&mut self, requests: &Requests, actions: &[Action]) {
        for action in actions {
            match action {
                Action::Direct(stream, directive::Body::Dispatch(dispatch)) => {
                    self.observe_dispatch(*stream, dispatch);
                }
                Action::Direct(stream, directive::Body::Reply(reply)) => {
                    let write =
                        requests.writes.iter().find(|(id, _)| *id == (*stream, reply.command));
                    if let (Some(&(_, (turn, epoch))), Some(reply::Body::Written(written))) =
                        (write, &reply.body)
                    {
                        let boot = self.stream(*stream).boot;
                        self.observe_write(Owner { turn, epoch, boot }, written);
                    }
                }
                Action::Answer(id, Ok(Answer::Done)) => {
                    match requests.operations.iter().find(|(request, _)| request == id) {
                        Some((_, Operation::DropDelivery(row))) => self.excuse(*row),
                        Some((_, Operation::RetryDelivery(row))) => {
                            let tries = 1 + usize::from(self.observer.warnings.contains(row));
                            self.owed(*row).into_iter().for_each(|owed| owed.repeats += tries);
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    fn observe_write(&mut self, writer: Owner, written: &Written) {
        self.ledger.ownership.push(Ownership::Wrote(writer));
        let goes_on =
            self.store.turns.get(&TurnId(writer.turn)).is_some_and(|it| it.owner().is_some());
        if written.released && !written.entries.is_empty() && goes_on {
            self.reach("a turn was handed over");
        }
    }

    fn observe_dispatch(&mut self, stream: StreamId, dispatch: &Dispatch) {
        let Dispatch { turn, epoch, .. } = *dispatch;
        if !self.observer.dispatches.insert((turn, epoch)) {
            return self.reach("a dispatch was offered again");
        }
        let boot = self.stream(stream).boot;
        self.ledger.ownership.push(Ownership::Dispatched(Owner { turn, epoch, boot }));
        let Some(stored) = self.store.turns.get(&TurnId(turn)) else { return };
        if let TurnState::Owned { trial: Some(trial), .. } = stored.state {
            self.ledger.attempts.push(Attempt {
                turn,
                epoch,
                dispatch: dispatch.id,
                progress: self.store.journal(stored).filter(|entry| is_progress(entry)).count(),
                charged: stored.budget.cycle,
                limit: self.settings.max_attempts,
                refunded: false,
            });
            self.reach(&format!("an attempt went {trial:?}"));
        }
    }
}

/// The result with which recovery closes an unknown call is none of the turn's own doing.
fn is_progress(entry: &Entry) -> bool {
    match &entry.body {
        Some(Body::Result(result)) => {
            result.outcome() != CallOutcome::MayHaveRun || result.output == super::tools::OUTPUT
        }
        body => matches!(body, Some(Body::Response(_))),
    }
}
