//! Marking an interruption, and carrying out what the recovery table decides.

use resurgo_proto::{
    CallOutcome, Discard, NoticeKind, RecoveryEvent, RestartNote, Source, TurnStatus, entry::Body,
    watch_session_response::Event,
};

use super::{Coordinator, settle::Ending};
use crate::{
    claim,
    ids::{BootId, DispatchId, EventId, TurnId},
    journal::CallPhase,
    notices,
    recovery::{self, Decision, Failure, Interruption, Tail},
    state::{Recovery, Turn, TurnState, Wait},
    time::Time,
};

impl Coordinator {
    /// `at` is the owner's last sign of life.
    pub(super) fn interrupt(&mut self, id: TurnId, at: Time) {
        let dispatch = DispatchId(self.new_id());
        let turn = self.turn_mut(id);
        turn.interruption = Some(Interruption { at, tail: Tail::of(&turn.progress) });
        if turn.budget.cycle == 0 {
            turn.dispatch = dispatch;
        }
        let session = turn.session.clone();
        self.publish(&session, id, || Event::Discard(Discard {}));
        self.set_state(id, TurnState::Interrupted);
        self.recover(id, None);
    }

    /// Consults the table: once when the turn is interrupted, and again when a gateway has room.
    pub(super) fn recover(&mut self, id: TurnId, boot: Option<BootId>) {
        let turn = self.turn(id);
        let gateway = boot.and_then(|boot| self.boots.get(&boot)).map(|boot| &boot.abilities);
        let tombstoned = self.session(&turn.session).tombstoned;
        let decision = recovery::decide(turn, tombstoned, gateway, &self.settings, self.now);

        match (&decision, boot) {
            (Decision::Resume { restart_safe }, Some(boot)) => {
                self.resume(id, boot, *restart_safe);
                self.log_recovery(id, &decision, "started", decision.reason());
            }
            (Decision::Resume { .. } | Decision::AwaitGateway | Decision::KeepWaiting, _) => {}
            (Decision::Hold, _) => self.unindex_turn(id),
            (Decision::Complete, _) => {
                self.log_last_decision(id, &decision, "completed");
                self.complete(id);
            }
            (Decision::Fail(why), _) => {
                self.log_last_decision(id, &decision, "failed");
                self.fail_interrupted(id, *why);
            }
            (Decision::Resend(why), _) => {
                self.log_last_decision(id, &decision, "failed");
                self.end_with(
                    id,
                    Ending::new(TurnStatus::NeedsResend, NoticeKind::Resend, notices::resend(why)),
                );
            }
            (Decision::Tombstone, _) => {
                self.log_last_decision(id, &decision, "failed");
                self.tombstone(id);
            }
        }
    }

    /// The charge commits with the dispatch, so a crash at any later instant cannot undo it.
    fn resume(&mut self, id: TurnId, boot: BootId, restart_safe: bool) {
        let max_attempts = self.settings.max_attempts;
        let turn = self.turn_mut(id);
        let trial = turn.budget.next_trial(max_attempts);
        turn.budget.charge();
        (turn.restart_safe, turn.owes_note) = (restart_safe, true);

        let progress = &turn.progress;
        if let Some(unknown) = progress.current().filter(|open| open.phase == CallPhase::Started) {
            let result = progress.result(
                &unknown.call,
                CallOutcome::MayHaveRun,
                notices::MAY_HAVE_RUN.to_owned(),
            );
            self.append(id, result);
        }
        self.dispatch(id, boot, Some(trial));
    }

    pub(super) fn write_due_note(&mut self, id: TurnId) {
        let turn = self.turn(id);
        if turn.owes_note && turn.progress.open.is_empty() {
            if !turn.progress.ends_in_note {
                self.append(id, Body::Note(RestartNote { text: notices::RESTART_NOTE.to_owned() }));
            }
            self.turn_mut(id).owes_note = false;
        }
    }

    fn fail_interrupted(&mut self, id: TurnId, why: Failure) {
        let turn = self.turn(id);
        let mut reason = notices::interrupted_for_good(why).to_owned();
        if let Some(effect) = recovery::unknown_effect(&turn.progress) {
            reason = format!("{reason}; {effect} may have run");
        }
        let recurring = (turn.claim.source() == Source::Recurring).then_some(turn.claim.run);
        let job = recurring.and_then(|run| self.schedule_of_run(run));
        let streak = job.map(|job| (job.id, job.interrupted_runs + 1));
        self.fail(id, &reason);
        if let Some((job, streak)) = streak {
            self.set_interrupted_runs(job, streak);
        }
    }

    fn tombstone(&mut self, id: TurnId) {
        let turn = self.turn(id);
        let (session, attempts) = (turn.session.clone(), turn.budget.total);
        self.session_mut(&session).tombstoned = true;
        self.session_in_memory(&session).work.turns.retain(|turn| *turn != id);

        let declined = self.session(&session).work.turns.len();
        self.abandon_turns(&session);
        let notice = notices::tombstone(attempts, declined);
        self.end_with(id, Ending::new(TurnStatus::Abandoned, NoticeKind::Tombstone, notice));
    }

    pub(super) fn abandon_turns(&mut self, session: &crate::ids::SessionKey) {
        // Without its run, so that the run ends with the tombstone's own words.
        let run = self.session_in_memory(session).work.run.take();
        self.end_turns(session, || {
            Ending::quiet(TurnStatus::Abandoned, NoticeKind::Answer, notices::TOMBSTONE_REMEDY)
        });
        self.session_in_memory(session).work.run = run;
    }

    /// A waiting turn holds no gateway, so a death does not interrupt it. Its user sees the death
    /// all the same, and so does the record of each that no live gateway has last run.
    pub(super) fn log_waits(&mut self, died_at: Time) {
        let outlived = |turn: &Turn| {
            let tail = match turn.state {
                _ if turn.last_boot.is_some_and(|boot| self.boots.contains_key(&boot)) => None,
                TurnState::Waiting(Wait::Approval) => Some(Tail::Approval),
                TurnState::Waiting(_) => Some(Tail::OpenCall),
                _ => None,
            };
            Some((turn.id, Interruption { at: died_at, tail: tail? }))
        };
        for (id, death) in Vec::from_iter(self.turns.values().filter_map(outlived)) {
            let decision = Decision::KeepWaiting;
            self.store_event(id, death, &decision, "waiting", decision.reason());
        }
    }

    pub(super) fn log_last_decision(&mut self, id: TurnId, decision: &Decision, status: &str) {
        self.log_recovery(id, decision, status, decision.reason());
        self.turn_mut(id).interruption = None;
    }

    /// Logs what became of the latest attempt at a turn.
    pub(super) fn log_resumed(&mut self, id: TurnId, status: &str, reason: &str) {
        let restart_safe = self.turn(id).restart_safe;
        self.log_recovery(id, &Decision::Resume { restart_safe }, status, reason);
    }

    fn log_recovery(&mut self, id: TurnId, decision: &Decision, status: &str, reason: &str) {
        let turn = self.turn(id);
        let waiting = Interruption { at: self.now, tail: Tail::of(&turn.progress) };
        let interruption =
            turn.interruption.filter(|_| waiting.tail != Tail::Approval).unwrap_or(waiting);
        self.store_event(id, interruption, decision, status, reason);
    }

    fn store_event(
        &mut self,
        id: TurnId,
        interruption: Interruption,
        decision: &Decision,
        status: &str,
        reason: &str,
    ) {
        let event_id = EventId(self.new_id());
        let turn = self.turn(id);
        let owner = turn.owner().and_then(|owner| self.boots.get(&owner));
        let recovery = Recovery {
            id: event_id,
            session_id: turn.session_id,
            session: turn.session.clone(),
            traceparent: turn.claim.traceparent.clone(),
            event: RecoveryEvent {
                turn_id: id.to_string(),
                time_ms: self.now.0,
                interrupted_ms: interruption.at.0,
                state: interruption.tail.label().to_owned(),
                action: decision.label().to_owned(),
                status: status.to_owned(),
                reason: reason.to_owned(),
                attempt: turn.budget.total,
                gateway: owner.map(|owner| owner.name.clone()).unwrap_or_default(),
                work_kind: claim::work_kind(&turn.claim).to_owned(),
            },
        };
        self.batch.changes.recoveries.push(recovery);
    }
}
