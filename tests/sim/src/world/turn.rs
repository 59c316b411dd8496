//! Runs one dispatch: ask the core for the next step, take it, commit it, and again.

use std::sync::Arc;

use resurgo_core::{
    ids::TurnId,
    journal::Progress,
    policy::Authority,
    step::{self, Step, next_step},
    transcript::{self, Transcript},
};
use resurgo_proto::{Claim, Dispatch, Entry, Evidence, Write, command, entry::Body, reply, write};

use super::{Pid, World, gateway::Hold, tools::Script};
use crate::ledger;

pub(super) struct Run {
    pub(super) gateway: Pid,
    pub(super) hold: Hold,
    pub(super) dispatch: Dispatch,
    pub(super) claim: Arc<Claim>,
    pub(super) turn_id: String,
    pub(super) transcript: Transcript,
    pub(super) progress: Progress,
    pub(super) script: Option<Script>,
    /// The result of an effect, for as long as the journal is not known to have it.
    pub(super) evidence: Option<Evidence>,
}

impl Run {
    pub(super) fn input(&self) -> &str {
        let own = self.transcript.entries().iter().find(|entry| entry.turn_id == self.turn_id);
        match own.and_then(|entry| entry.body.as_ref()) {
            Some(Body::Input(input)) => &input.text,
            _ => "",
        }
    }
}

impl World {
    pub(super) fn start_run(&mut self, pid: Pid, mut dispatch: Dispatch, hold: Hold) {
        self.ledger.starts.push((dispatch.turn, dispatch.epoch));
        self.soon(pid, move |world| {
            let cached = world.gateway(pid).transcripts.remove(&dispatch.session_id);
            let mut transcript = cached.unwrap_or_default();
            transcript.adopt(&mut dispatch);
            let claim = Arc::new(dispatch.claim.take().unwrap_or_default());
            let (turn_id, newest) = (TurnId(dispatch.turn).to_string(), dispatch.newest);
            let (progress, script, evidence) = Default::default();
            let run = Run {
                gateway: pid,
                hold,
                dispatch,
                claim,
                turn_id,
                transcript,
                progress,
                script,
                evidence,
            };
            world.catch_up(Box::new(run), newest);
        });
    }

    pub(super) fn authority<'a>(&'a self, run: &'a Run) -> Authority<'a> {
        Authority::of_turn(&self.policy, &run.claim, &run.dispatch, &run.progress)
    }

    /// Reads whatever the transcript lacks up to the entry `number`, and takes the next step.
    fn catch_up(&mut self, mut run: Box<Run>, number: u64) {
        let after = run.transcript.through();
        if after >= number {
            let is_new = run.progress.last == 0;
            run.transcript.catch_up(&run.turn_id, &mut run.progress);
            if let Some(granted) = self.granted_to(run.input()).filter(|_| is_new) {
                self.ledger.authority.push(ledger::Authority { granted, used: run.claim.clone() });
            }
            return self.take_step(run);
        }
        self.read(
            run.gateway,
            run.dispatch.session.clone(),
            after,
            move |world, session_id, entries| {
                if run.hold.is_lost() {
                    return world.end_run(run);
                }
                run.transcript.fill(session_id, entries, number);
                if run.transcript.through() == after {
                    return world
                        .commit_step(run, write::Step::Fail("its history is gone".to_owned()));
                }
                world.catch_up(run, number);
            },
        );
    }

    /// Reads go beside the stream, and are tried until a coordinator answers.
    fn read(
        &mut self,
        pid: Pid,
        session: String,
        after: u64,
        then: impl FnOnce(&mut Self, u64, Vec<Entry>) + 'static,
    ) {
        if !self.reachable_leader(pid).is_some_and(|leader| self.agenda.is_running(leader)) {
            return self.after(500, pid, move |world| world.read(pid, session, after, then));
        }
        let entries = self.store.transcript(&session).iter().skip(after as usize);
        let page = entries.take(self.dice.pick([4, 1000])).cloned().collect();
        let session_id = self.store.sessions.get(&*session).map_or(0, |session| session.id.0);
        self.soon(pid, move |world| then(world, session_id, page));
    }

    fn take_step(&mut self, run: Box<Run>) {
        let hooked = self.hook_of(run.gateway).is_some();
        match next_step(&run.progress, self.authority(&run), hooked) {
            Step::Commit(step) => self.commit_step(run, step),
            _ if run.hold.is_lost() => self.end_run(run),
            Step::AskModel => self.ask_model(run),
            Step::RunHook => self.run_hook(run),
            Step::RunTool(call) => self.run_tool(run, &call),
        }
    }

    pub(super) fn append(&mut self, run: Box<Run>, body: Body) {
        self.commit_step(run, step::append(body));
    }

    pub(super) fn commit_step(&mut self, mut run: Box<Run>, step: write::Step) {
        let Dispatch { turn, epoch, .. } = run.dispatch;
        let write = Write { turn, epoch, after: run.progress.last, step: Some(step), setup: None };
        self.call(run.gateway, command::Body::Write(write), move |world, outcome| {
            let Ok(Some(reply::Body::Written(written))) = outcome else {
                return world.end_run(run);
            };
            run.transcript.extend(written.entries);
            run.evidence = None;
            if written.released { world.end_run(run) } else { world.catch_up(run, written.last) }
        });
    }

    /// Goes on with `then` after `delay`, unless the turn has been lost by then.
    pub(super) fn while_owned(
        &mut self,
        run: Box<Run>,
        delay: u64,
        then: impl FnOnce(&mut Self, Box<Run>) + 'static,
    ) {
        self.tempt_fate(run.gateway);
        self.after(delay, run.gateway, move |world| {
            if run.hold.is_lost() { world.end_run(run) } else { then(world, run) }
        });
    }

    fn end_run(&mut self, run: Box<Run>) {
        let Run { gateway: pid, dispatch, transcript, progress, evidence, .. } = *run;
        self.gateway(pid).transcripts.insert(dispatch.session_id, transcript);
        let Some(evidence) = evidence else { return };
        self.read(pid, dispatch.session, progress.last, move |world, _, entries| {
            let result = evidence.result.as_ref();
            if result.is_some_and(|result| transcript::gave_up_on(&entries, &result.call_id)) {
                world.tell(pid, command::Body::Evidence(evidence));
            }
        });
    }
}
