//! Commands, and the stopping, resetting and erasing of sessions.

use std::collections::BTreeSet;

use resurgo_proto::{Claim, Held, NoticeKind, TaskState, TurnStatus, directive};

use super::{Coordinator, settle::Ending};
use crate::{
    claim,
    control::{Control, HELP},
    ids::SessionKey,
    journal, notices,
    recovery::Decision,
    state::{Cancel, TurnState, Wait},
};

impl Coordinator {
    /// Carries out a command, and returns its answer.
    pub(super) fn obey(
        &mut self,
        session: &SessionKey,
        claim: &Claim,
        control: Control<'_>,
    ) -> String {
        match control {
            Control::Stop if self.is_busy(session) => {
                self.stop_session(session);
                "Stopped.".to_owned()
            }
            Control::Stop => "Nothing is running.".to_owned(),
            Control::New => {
                self.reset_session(session, false);
                "Started a new conversation.".to_owned()
            }
            Control::Status => self.describe_session(session),
            Control::Decide { .. } if !claim::is_owner(claim) => {
                "Only an owner can approve or deny a call.".to_owned()
            }
            Control::Decide { approve, id } => {
                let decided =
                    id.parse().and_then(|id| self.decide_approval(id, approve, &claim.requester));
                match decided {
                    Ok(()) if approve => "Approved.".to_owned(),
                    Ok(()) => "Denied.".to_owned(),
                    Err(refused) => format!("Nothing was done: {refused}."),
                }
            }
            Control::Last => {
                let session = self.session(session);
                let last = self.batch.last_replies.get(&session.id);
                let last = last.filter(|entry| entry.number > session.archived);
                last.and_then(journal::reply_text).unwrap_or("There is no reply yet.").to_owned()
            }
            Control::Help => HELP.to_owned(),
        }
    }

    fn describe_session(&self, key: &str) -> String {
        let session = self.session(key);
        if session.tombstoned {
            return notices::TOMBSTONE_REMEDY.to_owned();
        }
        let first = session.work.turns.front().map(|id| self.turn(*id));
        let approval = first.and_then(|turn| turn.progress.approval());
        let doing = match (first.map(|turn| turn.state), approval) {
            (None, _) => "Idle".to_owned(),
            (_, Some((id, _))) => format!("Waiting for `/approve {id}` or `/deny {id}`"),
            (Some(TurnState::Owned { .. }), _) => "Running a turn".to_owned(),
            (Some(TurnState::Waiting(Wait::Task)), _) => "Waiting for a command".to_owned(),
            (Some(TurnState::Waiting(_)), _) => "Waiting for a message to be sent".to_owned(),
            (Some(TurnState::Interrupted), _) => "Interrupted, and about to resume".to_owned(),
            (Some(_), _) => "Waiting for a gateway".to_owned(),
        };
        let (queued, tasks) =
            (session.work.turns.len().saturating_sub(1), session.work.tasks.len());
        format!("{doing}. Queued messages: {queued}. Running tasks: {tasks}.")
    }

    /// Ends a session's turns and their children for good.
    pub(super) fn stop_session(&mut self, key: &SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        // Taken first, so that the run ends once, and as cancelled.
        let run = session.work.run.take();
        self.end_turns(key, || {
            Ending::quiet(TurnStatus::Stopped, NoticeKind::Stopped, notices::STOPPED)
        });
        for task in self.session(key).work.tasks.clone() {
            self.cancel_task(task, Cancel::Quiet);
        }
        if let Some(run) = run {
            self.end_task(run, TaskState::Cancelled, "It was stopped.".to_owned());
        }
    }

    pub(super) fn end_turns(&mut self, key: &SessionKey, ending: impl Fn() -> Ending) {
        for id in std::mem::take(&mut self.session_in_memory(key).work.turns) {
            let turn = self.turn(id);
            if let Some(owner) = turn.owner() {
                self.direct(owner, directive::Body::Cancel(Held { id: id.0, epoch: turn.epoch.0 }));
            } else if turn.state == TurnState::Interrupted {
                self.log_last_decision(id, &Decision::Hold, "failed");
            }
            self.end_with(id, ending());
        }
    }

    pub(super) fn reset_session(&mut self, key: &SessionKey, keep_history: bool) {
        self.stop_session(key);
        let reset_id = self.new_id();
        let session = self.session_mut(key);
        (session.tombstoned, session.reminded, session.reset_id) = (false, false, reset_id);
        if !keep_history {
            (session.archived, session.floor) = (session.last_entry, session.last_entry + 1);
        }
    }

    /// A session and, of those in memory, the sessions of its subagents and schedules at any depth.
    pub(super) fn family(&self, key: &SessionKey) -> BTreeSet<SessionKey> {
        let mut family = BTreeSet::from([key.clone()]);
        loop {
            let newcomers = self.sessions.values().filter(|session| {
                let is_child = session.parent.as_ref().is_some_and(|it| family.contains(it));
                is_child && !family.contains(&session.key)
            });
            let newcomers = Vec::from_iter(newcomers.map(|session| session.key.clone()));
            if newcomers.is_empty() {
                return family;
            }
            family.extend(newcomers);
        }
    }

    pub(super) fn erase_family(&mut self, key: &SessionKey) {
        let family = self.family(key);
        // All work ends first, since the end of a run writes to the session that started it.
        for key in [key].into_iter().chain(&family) {
            self.stop_session(key);
        }
        for key in &family {
            self.erase_session(key);
        }
    }

    fn erase_session(&mut self, key: &SessionKey) {
        self.erase_schedules_of(key);
        self.erase_tasks_of(key);
        self.erase_deliveries_of(key);
        self.sentinels.retain(|_, sentinel| sentinel.session.as_ref() != Some(key));
        let sentinels = &mut self.batch.changes.sentinels;
        sentinels.retain(|_, row| row.as_ref().is_none_or(|it| it.session.as_ref() != Some(key)));
        if let Some(session) = self.sessions.remove(key) {
            self.batch.changes.erased.push((session.id, session.key));
        }
    }
}
