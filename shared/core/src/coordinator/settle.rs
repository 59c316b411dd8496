//! How a turn ends: in one commit its calls are closed, its reply is stored and queued for its
//! chat, and the next turn is readied.

use resurgo_proto::{CallOutcome, NoticeKind, Source, TaskState, TurnReport, TurnStatus};

use super::Coordinator;
use crate::{
    claim,
    ids::TurnId,
    journal::{self, CallPhase, Finish, Finisher},
    notices,
    state::{Purpose, Turn, TurnState},
};

/// What a cron run answers when it has nothing to report.
pub(super) const NO_REPLY: &str = "NO_REPLY";

/// An end in Resurgo's own words.
#[derive(Clone, Debug)]
pub(super) struct Ending {
    pub(super) status: TurnStatus,
    pub(super) kind: NoticeKind,
    pub(super) text: String,
    /// It is stored, but the chat learns of it in some other way.
    pub(super) quiet: bool,
}

impl Ending {
    pub(super) fn new(status: TurnStatus, kind: NoticeKind, text: impl Into<String>) -> Self {
        Self { status, kind, text: text.into(), quiet: false }
    }

    pub(super) fn quiet(status: TurnStatus, kind: NoticeKind, text: &str) -> Self {
        Self { quiet: true, ..Self::new(status, kind, text) }
    }

    pub(super) fn answer(text: impl Into<String>) -> Self {
        Self::new(TurnStatus::Completed, NoticeKind::Answer, text)
    }
}

impl Turn {
    /// Whether the model's own text stays out of the chat. It must have `send_message` instead.
    pub(super) fn is_muted(&self) -> bool {
        let has_the_tool = !self.restart_safe && !self.progress.uncertain;
        claim::replies_by_tool(&self.claim) && has_the_tool
    }
}

impl Coordinator {
    /// Ends a turn whose journal has its finish.
    pub(super) fn complete(&mut self, id: TurnId) {
        let turn = self.turn(id);
        let Some(Finish { by, text }) = turn.progress.finish.clone() else { return };
        let (muted, spoke) = (turn.is_muted(), turn.progress.spoke);
        let speak = match by {
            Finisher::Model if !spoke && text.trim().is_empty() => {
                return self.fail(id, "the model gave an empty answer");
            }
            Finisher::Model if !spoke && muted => {
                return self
                    .end_with(id, Ending::answer("The agent finished without sending a message."));
            }
            Finisher::Model => !muted,
            Finisher::Hook => true,
            Finisher::Receipt => false,
        };
        let reply_entry = turn.progress.last;
        self.close_calls(id);
        self.settle(id, TurnStatus::Completed, reply_entry, text, speak);
    }

    pub(super) fn fail(&mut self, id: TurnId, reason: &str) {
        self.end_with(
            id,
            Ending::new(TurnStatus::Failed, NoticeKind::Failure, notices::failure(reason)),
        );
    }

    pub(super) fn end_with(&mut self, id: TurnId, Ending { status, kind, text, quiet }: Ending) {
        self.close_calls(id);
        self.append(id, journal::notice(kind, text.clone()));
        self.settle(id, status, self.turn(id).progress.last, text, !quiet);
    }

    fn close_calls(&mut self, id: TurnId) {
        // First, while the journal still shows what the turn waits for.
        self.unindex_turn(id);
        self.detach_sends(id);
        let turn = self.turn(id);
        let was_running = matches!(turn.state, TurnState::Owned { .. } | TurnState::Interrupted);
        let was_running = was_running && turn.progress.finish.is_none();
        let results = turn.progress.open.iter().enumerate().map(|(index, open)| {
            // A replay-safe call starts without an intent.
            let unannounced = was_running && index == 0 && open.call.replay_safe;
            let (outcome, output) = if open.phase == CallPhase::Started || unannounced {
                (CallOutcome::MayHaveRun, notices::MAY_HAVE_RUN)
            } else {
                (CallOutcome::NeverStarted, notices::NEVER_STARTED)
            };
            turn.progress.result(&open.call, outcome, output.to_owned())
        });
        for result in Vec::from_iter(results) {
            self.append(id, result);
        }
    }

    fn settle(
        &mut self,
        id: TurnId,
        status: TurnStatus,
        reply_entry: u64,
        reply: String,
        speak: bool,
    ) {
        let turn = self.turn(id);
        if turn.interruption.is_some() && turn.budget.total > 0 {
            match status {
                TurnStatus::Completed => self.log_resumed(id, "completed", "the turn completed"),
                _ => self.log_resumed(id, "failed", "the turn ended without a reply"),
            }
        }
        let Some(mut turn) = self.turns.remove(&id) else { return };
        turn.state = TurnState::Settled { status, at: self.now, reply_entry };
        let queue = &mut self.session_in_memory(&turn.session).work.turns;
        let was_first = queue.pop_front_if(|first| *first == id).is_some();
        if let Some(next) = queue.front().copied().filter(|_| was_first) {
            self.set_state(next, TurnState::Ready);
        }

        if speak {
            self.speak(&turn, &reply);
        }
        self.end_run_if_over(&turn, &reply);
        self.announce_settled(&turn.session, id, TurnReport { reply, ..turn.report() });
        self.batch.changes.turns.push(turn);
    }

    fn speak(&mut self, turn: &Turn, text: &str) {
        match turn.claim.source() {
            // Its parent hears when the run ends.
            Source::Subagent => {}
            Source::Recurring | Source::OneShot if text.trim() == NO_REPLY => {}
            Source::Recurring | Source::OneShot if turn.status() == TurnStatus::Completed => {
                self.tell(&turn.home(), &turn.claim, text.to_owned());
            }
            Source::Recurring | Source::OneShot => {
                let text = format!("A scheduled run ({}) did not finish. {text}", turn.session);
                self.tell(&turn.home(), &turn.claim, text);
            }
            _ => drop(self.post(turn, text, Purpose::Reply)),
        }
    }

    /// A subagent or cron run lasts until one of its turns fails or it has nothing left to do, so
    /// that the results of its own children still reach whoever waits for it. What an operator
    /// sends to its session is no part of it, but can tombstone that session.
    fn end_run_if_over(&mut self, turn: &Turn, reply: &str) {
        let work = &self.session(&turn.session).work;
        let Some(run) = work.run else { return };
        let of_turns = work.turns.iter().map(|id| &self.turn(*id).claim);
        let of_tasks = work.tasks.iter().filter_map(|id| Some(&self.tasks.get(id)?.claim));
        let goes_on = of_turns.chain(of_tasks).any(|claim| claim.run == run.0);
        let (is_own, completed) = (turn.claim.run == run.0, turn.status() == TurnStatus::Completed);
        if goes_on && (completed || !is_own) {
            return;
        }
        self.session_in_memory(&turn.session).work.run = None;
        if goes_on {
            self.stop_session(&turn.session);
        }
        let state = if is_own && completed { TaskState::Succeeded } else { TaskState::Failed };
        self.end_task(run, state, reply.to_owned());
    }
}
