//! The steps that a turn's owner commits.

use resurgo_proto::{
    CallOutcome, Claim, Entry, Evidence, NoticeKind, Source, Write, Written, entry::Body,
    write::Step,
};

use super::{Coordinator, settle::Ending};
use crate::{
    ids::{BootId, Epoch, TurnId},
    limits::excerpt,
    refusal::Refused,
    state::{Key, Turn, TurnState},
};

impl Coordinator {
    /// The fence: the turn, if this boot owns it under this epoch.
    pub(super) fn owned(&self, boot: BootId, id: TurnId, epoch: Epoch) -> Option<&Turn> {
        self.turns.get(&id).filter(|turn| turn.owner() == Some(boot) && turn.epoch == epoch)
    }

    pub(super) fn write(&mut self, boot: BootId, write: Write) -> Result<Written, Refused> {
        let (id, epoch) = (TurnId(write.turn), Epoch(write.epoch));
        let turn = self.owned(boot, id, epoch).ok_or_else(Refused::fenced)?;
        let is_repeat = turn.progress.last != write.after;
        let (session, before) = (turn.session_id, self.session(&turn.session).last_entry);

        match write.step {
            Some(Step::Decline(_)) => self.take_back(id),
            Some(Step::Fail(reason)) => self.fail(id, &reason),
            _ if is_repeat => {}
            Some(Step::Append(Entry { body: Some(body), .. })) => {
                let setups = &mut self.batch.changes.setups;
                setups
                    .extend(write.setup.filter(|new| setups.iter().all(|it| it.hash != new.hash)));
                self.append_step(id, body);
            }
            Some(Step::AskApproval(call)) => self.ask_approval(id, &call),
            Some(Step::Delegate(call)) => self.carry_out(id, boot, &call),
            Some(Step::Append(_)) | None => self.fail(id, "the coordinator does not know its step"),
        }
        self.hand_over_if_draining(id, boot);

        let last = self.owned(boot, id, epoch).map(|turn| turn.progress.last);
        let entries = self.batch.entries_of(session, before);
        Ok(Written { released: last.is_none(), entries, last: last.unwrap_or_default() })
    }

    /// Appends what the turn has done, and draws the consequences.
    pub(super) fn append_step(&mut self, id: TurnId, mut body: Body) {
        if let Body::Response(response) = &mut body {
            response.unspoken = self.turn(id).is_muted();
        }
        // A mirror commits together with the result of its send.
        let is_progress = matches!(body, Body::Response(_) | Body::Result(_) | Body::Mirror(_));
        if let Body::Summary(summary) = &body {
            // The turn's whole journal stays above the floor, for whoever resumes it.
            let turn = self.turn(id);
            let (key, floor) = (turn.session.clone(), summary.floor.min(turn.first_entry));
            let session = self.session_mut(&key);
            session.floor = session.floor.max(floor);
        }
        self.append(id, body);
        if is_progress {
            self.end_cycle(id);
        }
        let turn = self.turn(id);
        if turn.progress.finish.is_some() {
            self.complete(id);
        } else if matches!(turn.state, TurnState::Waiting(_)) {
            self.set_state(id, TurnState::Ready);
        } else {
            self.write_due_note(id);
        }
    }

    /// Gives the current call its result.
    pub(super) fn finish_call(&mut self, id: TurnId, outcome: CallOutcome, output: String) {
        let progress = &self.turn(id).progress;
        if let Some(open) = progress.current() {
            let result = progress.result(&open.call, outcome, output);
            self.append_step(id, result);
        }
    }

    fn end_cycle(&mut self, id: TurnId) {
        let turn = self.turn_mut(id);
        if turn.budget.end_cycle()
            && let Some(boot) = turn.owner()
        {
            self.set_state(id, TurnState::Owned { boot, trial: None });
        }
    }

    fn hand_over_if_draining(&mut self, id: TurnId, boot: BootId) {
        if self.boots.get(&boot).is_some_and(|boot| boot.draining)
            && let Some(turn) = self.turns.get(&id).filter(|turn| turn.owner() == Some(boot))
            && turn.progress.is_at_step_boundary()
            && self.has_successor_for(turn)
        {
            self.set_state(id, TurnState::Ready);
        }
    }

    /// A result that comes after its call was given up restarts nothing, but is worth knowing.
    pub(super) fn record_evidence(&mut self, evidence: Evidence) {
        let Some(session) = self.sessions.get(evidence.session.as_str()) else { return };
        let key =
            Key { text: evidence_key(&evidence).into(), fingerprint: Default::default(), nonce: 0 };
        if self.batch.receipts.contains_key(&(session.id, key.text.clone())) {
            return;
        }
        let result = evidence.result.unwrap_or_default();
        let ended = if result.outcome() == CallOutcome::Done { "finished" } else { "failed" };
        let text = format!(
            "The call to `{}` whose outcome was unknown has {ended} after all: {}",
            excerpt(&evidence.tool),
            excerpt(&result.output)
        );
        let claim = Claim { source: Source::TaskResult.into(), ..Claim::default() };
        let id = self.open_turn(&session.key.clone(), Some(key), claim);
        self.end_with(id, Ending { kind: NoticeKind::Evidence, ..Ending::answer(text) });
    }
}

/// Evidence is stored under a key of its own, so that a repeat adds nothing.
pub(super) fn evidence_key(evidence: &Evidence) -> String {
    format!("evidence:{}", evidence.result.as_ref().map_or("", |result| &result.call_id))
}
