//! The coordinator's writer loop: take what is waiting, load, decide, commit, and only then act.

use std::collections::{BTreeMap, BTreeSet};

use resurgo_core::coordinator::{
    Action, Coordinator, Decided, Input, Operation, RequestId, StreamId,
};
use resurgo_proto::directive::Body;

use super::{Fault, Millis, Pid, SECOND, World, observer::Requests};

/// A coordinator that wakes itself this often in a row, at once and for nothing, is spinning.
const IDLE_WAKES: u32 = 100;

/// One term as the leader. It ends at its first fault.
pub(super) struct Term {
    pub(super) core: Coordinator,
    pub(super) streams: BTreeSet<StreamId>,
    inbox: Vec<Input>,
    /// A batch is under way, or about to be.
    busy: bool,
    wake_at: Millis,
    /// The earliest alarm that is on the agenda.
    alarm: Option<Millis>,
    idle_wakes: u32,
}

impl World {
    /// From now on the store refuses the commits of whoever led before.
    pub(super) fn take_lead(&mut self) {
        let pid = self.agenda.spawn();
        note!(self, "coordinator {} leads", pid.0);
        let core = Coordinator::restore(self.settings.clone(), self.store.snapshot(), self.clock());
        let (streams, inbox) = Default::default();
        let term =
            Term { core, streams, inbox, busy: true, wake_at: 0, alarm: None, idle_wakes: 0 };
        self.terms.insert(pid, term);
        self.leader = Some(pid);
        self.decide(pid);
    }

    pub(crate) fn crash_coordinator(&mut self, down_for: Millis) {
        if let Some(leader) = self.leader {
            self.end_term(leader, down_for);
        }
    }

    fn end_term(&mut self, pid: Pid, down_for: Millis) {
        note!(self, "coordinator {} ends", pid.0);
        self.agenda.kill(pid);
        for stream in self.terms.remove(&pid).into_iter().flat_map(|term| term.streams) {
            self.send_down(stream, None);
        }
        if self.leader.take_if(|leader| *leader == pid).is_some() {
            self.after(down_for, Pid::WORLD, Self::take_lead);
        }
    }

    pub(super) fn term(&mut self, pid: Pid) -> &mut Term {
        self.terms.get_mut(&pid).expect("a term's jobs end with it")
    }

    /// An operator's request. It is lost, as a failed call is, if no coordinator takes it.
    pub(crate) fn operate(&mut self, operation: Operation) -> RequestId {
        note!(self, "operator: {operation:?}");
        let request = RequestId(self.dice.id());
        if let Some(leader) = self.leader {
            self.feed(leader, Input::Operation(request, operation));
        }
        request
    }

    pub(super) fn feed(&mut self, pid: Pid, input: Input) {
        let term = self.term(pid);
        term.inbox.push(input);
        if !std::mem::replace(&mut term.busy, true) {
            self.soon(pid, move |world| world.decide(pid));
        }
    }

    fn decide(&mut self, pid: Pid) {
        let now = self.clock();
        let term = self.terms.get_mut(&pid).expect("a term's jobs end with it");
        let inputs = std::mem::take(&mut term.inbox);
        loop {
            let needs = term.core.needs(now, &inputs);
            if needs.is_empty() {
                break;
            }
            let loaded = self.store.load(&needs);
            term.core.supply(needs, loaded);
        }
        let requests = Requests::among(&inputs);
        let decided = term.core.decide(now, inputs);
        if decided.changes.is_empty() {
            let is_idle = decided.actions.is_empty() && term.core.next_wake() <= now;
            term.idle_wakes = if is_idle { term.idle_wakes + 1 } else { 0 };
            assert!(term.idle_wakes < IDLE_WAKES, "the coordinator spins");
            return self.commit(pid, &requests, decided);
        }
        self.tempt_fate(pid);
        let delays = if self.strikes(Fault::SlowCommit, 40) { 50..=4 * SECOND } else { 0..=3 };
        self.within(delays, pid, move |world| world.commit(pid, &requests, decided));
    }

    fn commit(&mut self, pid: Pid, requests: &Requests, Decided { changes, actions }: Decided) {
        let writes = !changes.is_empty();
        let restart = self.dice.within(1..=300);
        if self.leader != Some(pid) || (writes && self.strikes(Fault::CommitFails, 30)) {
            return self.end_term(pid, restart);
        }
        if writes {
            self.observe_changes(requests, &changes);
            self.store.commit(changes);
        }
        self.observe_actions(requests, &actions);
        if writes && self.strikes(Fault::CommitReplyLost, 30) {
            return self.end_term(pid, restart);
        }
        self.carry_out(pid, actions);
        self.await_batch(pid);
    }

    fn carry_out(&mut self, pid: Pid, actions: Vec<Action>) {
        let mut frames = BTreeMap::<StreamId, Vec<Body>>::new();
        let mut rejected = Vec::new();
        for action in actions {
            match action {
                Action::Answer(request, answer) => drop(self.answers.insert(request, answer)),
                Action::Direct(stream, _) if !self.term(pid).streams.contains(&stream) => {}
                Action::Direct(stream, body) => {
                    if matches!(body, Body::Rejection(_)) {
                        self.term(pid).streams.remove(&stream);
                        rejected.push(stream);
                    }
                    frames.entry(stream).or_default().push(body);
                }
            }
        }
        frames.into_iter().for_each(|(stream, frame)| self.send_down(stream, Some(frame)));
        for stream in rejected {
            self.send_down(stream, None);
            self.feed(pid, Input::Closed(stream));
        }
    }

    fn await_batch(&mut self, pid: Pid) {
        let (now, clock) = (self.agenda.now(), self.clock());
        let term = self.term(pid);
        term.wake_at = now + term.core.next_wake().since(clock).as_millis() as Millis;
        term.busy = !term.inbox.is_empty();
        if term.busy { self.soon(pid, move |world| world.decide(pid)) } else { self.set_alarm(pid) }
    }

    fn set_alarm(&mut self, pid: Pid) {
        let now = self.agenda.now();
        let term = self.term(pid);
        let at = term.wake_at;
        if term.alarm.is_some_and(|earlier| earlier <= at) {
            return;
        }
        term.alarm = Some(at);
        self.after(at - now, pid, move |world| {
            let now = world.agenda.now();
            let term = world.term(pid);
            if term.alarm.take_if(|alarm| *alarm == at).is_none() || term.busy {
                return;
            }
            term.busy = term.wake_at <= now;
            if term.busy { world.decide(pid) } else { world.set_alarm(pid) }
        });
    }
}
