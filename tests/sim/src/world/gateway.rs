//! A gateway's link: it connects, repeats what has no reply, and obeys what comes down.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::{Rc, Weak},
};

use resurgo_core::{
    coordinator::StreamId,
    holdings::{Holdings, Phase, Response},
    refusal::Refused,
    transcript::Transcript,
};
use resurgo_proto::{Command, Hello, LinkRequest, Reply, command, directive::Body, reply};

use super::{Millis, Pid, SECOND, World, chats::Poll, trace};

const HEARTBEAT: Millis = SECOND;
/// A stream is given up after this many heartbeats without an answer.
const UNANSWERED_BEATS: u32 = 3;

pub(super) type Outcome = Result<Option<reply::Body>, Refused>;
type Caller = Box<dyn FnOnce(&mut World, Outcome)>;

/// Lets a piece of work see whether its gateway still holds it.
#[derive(Clone)]
pub(super) struct Hold(Weak<()>);

impl Hold {
    pub(super) fn is_lost(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// Leaves `work` in `started` with its hold, and returns the handle that keeps that hold.
fn hold<T>(started: &mut Option<(T, Hold)>, work: T) -> Rc<()> {
    let handle = Rc::new(());
    *started = Some((work, Hold(Rc::downgrade(&handle))));
    handle
}

#[derive(Default)]
pub(super) struct Gateway {
    pub(super) host: usize,
    pub(super) hello: Hello,
    pub(super) held: Holdings<Rc<()>, Rc<()>>,
    pub(super) stream: Option<StreamId>,
    pub(super) welcomed: bool,
    unanswered_beats: u32,
    pub(super) commands: BTreeMap<u64, (command::Body, Caller)>,
    last_command: u64,
    /// The clients who wait for a turn to settle, with its id.
    pub(super) waiters: Vec<(usize, String)>,
    /// The last entry of each watched session that has come down this stream.
    pub(super) watched_through: BTreeMap<String, u64>,
    pub(super) transcripts: BTreeMap<u64, Transcript>,
    /// By account.
    pub(super) polls: BTreeMap<String, Poll>,
    pub(super) breaker_tripped: bool,
    pub(super) restart_orders: BTreeSet<u64>,
}

impl Gateway {
    pub(super) fn new(host: usize, hello: Hello) -> Self {
        Self { host, hello, ..Self::default() }
    }
}

impl World {
    pub(super) fn gateway(&mut self, pid: Pid) -> &mut Gateway {
        self.gateways.get_mut(&pid).expect("a gateway's jobs end with it")
    }

    pub(super) fn name(&self, pid: Pid) -> &str {
        &self.gateways[&pid].hello.name
    }

    /// The leader, if the gateway can reach it.
    pub(super) fn reachable_leader(&self, pid: Pid) -> Option<Pid> {
        let host = &self.hosts[self.gateways[&pid].host];
        self.leader.filter(|_| host.cut_off_until <= self.agenda.now())
    }

    pub(super) fn connect(&mut self, pid: Pid) {
        let Some(leader) = self.reachable_leader(pid) else { return self.connect_later(pid) };
        let gateway = self.gateway(pid);
        gateway.hello.stream += 1;
        let (holdings, draining) = (Some(gateway.held.list()), gateway.held.phase > Phase::Serving);
        let hello = Hello { holdings, draining, ..gateway.hello.clone() };
        note!(self, "{} connects as boot {:x}", hello.name, hello.boot);
        let stream = self.open_stream(pid, hello.boot, leader);
        let gateway = self.gateway(pid);
        (gateway.stream, gateway.unanswered_beats) = (Some(stream), 0);
        self.send_up(stream, Some(LinkRequest { hello: Some(hello), ..LinkRequest::default() }));
    }

    fn connect_later(&mut self, pid: Pid) {
        self.within(2..=600, pid, move |world| world.connect(pid));
    }

    fn reconnect(&mut self, pid: Pid) {
        let gateway = self.gateway(pid);
        gateway.welcomed = false;
        if let Some(stream) = gateway.stream.take() {
            note!(self, "{} has lost its stream", self.name(pid));
            self.send_up(stream, None);
            self.connect_later(pid);
        }
    }

    pub(super) fn beat(&mut self, pid: Pid) {
        self.after(HEARTBEAT, pid, move |world| world.beat(pid));
        let gateway = self.gateway(pid);
        gateway.unanswered_beats += 1;
        if gateway.unanswered_beats > UNANSWERED_BEATS {
            self.reconnect(pid);
        } else {
            self.send_commands(pid, Vec::new());
        }
    }

    fn send_commands(&mut self, pid: Pid, commands: Vec<Command>) {
        let gateway = self.gateway(pid);
        if let Some(stream) = gateway.stream.filter(|_| gateway.welcomed) {
            self.send_up(stream, Some(LinkRequest { commands, ..LinkRequest::default() }));
        }
    }

    /// Sends a command, again on each new stream, until `then` gets its reply. Returns its id.
    pub(super) fn call(
        &mut self,
        pid: Pid,
        body: command::Body,
        then: impl FnOnce(&mut Self, Outcome) + 'static,
    ) -> u64 {
        note!(self, "{} > {}", self.name(pid), trace::command(&body));
        let gateway = self.gateway(pid);
        gateway.last_command += 1;
        let id = gateway.last_command;
        gateway.commands.insert(id, (body.clone(), Box::new(then)));
        self.send_commands(pid, vec![Command { id, body: Some(body) }]);
        self.tempt_fate(pid);
        id
    }

    pub(super) fn tell(&mut self, pid: Pid, body: command::Body) {
        self.call(pid, body, |_, _| {});
    }

    pub(super) fn receive(&mut self, pid: Pid, stream: StreamId, frame: Option<Vec<Body>>) {
        let gateway = self.gateway(pid);
        if gateway.stream != Some(stream) {
            return;
        }
        gateway.unanswered_beats = 0;
        let Some(directives) = frame else { return self.reconnect(pid) };
        for directive in directives {
            note!(self, "{} < {}", self.name(pid), trace::directive(&directive));
            self.obey(pid, directive);
        }
    }

    fn obey(&mut self, pid: Pid, directive: Body) {
        let gateway = self.gateway(pid);
        match directive {
            Body::Welcome(_) => self.on_welcome(pid),
            Body::Rejection(rejection) if rejection.boot_over => self.on_boot_over(pid),
            Body::Rejection(_) => self.reconnect(pid),
            Body::Reply(reply) => self.on_reply(pid, reply),
            Body::Settled(report) => self.on_settled(pid, report),
            Body::Dispatch(dispatch) => {
                let capacity = gateway.hello.abilities.as_ref().map_or(0, |it| it.capacity);
                let mut started = None;
                gateway.held.offer_turn(dispatch, capacity as usize, |it| hold(&mut started, it));
                match started {
                    Some((Response::Run(dispatch), hold)) => self.start_run(pid, dispatch, hold),
                    Some((Response::Decline(write), _)) => {
                        self.tell(pid, command::Body::Write(write))
                    }
                    None => {}
                }
            }
            Body::Cancel(held) => gateway.held.cancel(held),
            Body::Send(send) => {
                let mut started = None;
                gateway.held.offer_send(send, |send| hold(&mut started, send));
                started.into_iter().for_each(|(send, hold)| self.start_send(pid, send, hold));
            }
            Body::RunTask(task) => {
                let mut started = None;
                gateway.held.offer_task(task, |task| hold(&mut started, task));
                started.into_iter().for_each(|(task, hold)| self.watch_task(pid, task, hold));
            }
            Body::Lease(lease) => self.on_lease(pid, lease),
            Body::Restart(order) => self.on_restart_order(pid, order),
            Body::Breaker(breaker) => self.on_breaker(pid, breaker.tripped),
            Body::Event(event) => self.on_event(pid, event),
            Body::WatchedElsewhere(_) => {}
        }
    }

    fn on_welcome(&mut self, pid: Pid) {
        let gateway = self.gateway(pid);
        (gateway.welcomed, gateway.hello.returning) = (true, true);
        let commands = gateway.commands.iter();
        let commands = commands.map(|(&id, (body, _))| Command { id, body: Some(body.clone()) });
        let commands = commands.collect();
        self.send_commands(pid, commands);
        self.await_turns_again(pid);
        self.watch_again(pid);
    }

    fn on_boot_over(&mut self, pid: Pid) {
        if self.gateway(pid).held.phase == Phase::Leaving {
            return self.exit(pid);
        }
        assert!(self.faults.has_silenced_a_gateway, "a gateway that did nothing wrong was fenced");
        self.reach("a boot was fenced");
        let boot = self.dice.id();
        let gateway = self.gateway(pid);
        (gateway.hello.boot, gateway.hello.returning) = (boot, false);
        gateway.held.abandon();
        gateway.polls.clear();
        gateway.transcripts.clear();
        self.reconnect(pid);
    }

    fn on_reply(&mut self, pid: Pid, reply: Reply) {
        let gateway = self.gateway(pid);
        let Some((command, caller)) = gateway.commands.remove(&reply.command) else { return };
        let outcome = match reply.body {
            Some(reply::Body::Refusal(refusal)) => Err(refusal.into()),
            body => Ok(body),
        };
        gateway.held.on_reply(&command, &outcome);
        // The caller is a task of its own, which runs only after the rest of the frame.
        self.after(0, pid, move |world| caller(world, outcome));
    }
}
