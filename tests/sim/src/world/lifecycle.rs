//! A gateway's process from start to exit: its supervisor, its drain, and restart orders.

use resurgo_core::{PROTOCOL, holdings::Phase, state};
use resurgo_proto::{
    Abilities, Drain, Goodbye, Hello, Hook, RestartOrder, RestartReport, RestartStep, command::Body,
};

use super::{Millis, Pid, SECOND, World, gateway::Gateway};
use crate::ledger::Effect;

const SEND_PATIENCE: Millis = 3 * SECOND;
const GOODBYE_PATIENCE: Millis = 10 * SECOND;
const LOOK_EVERY: Millis = 200;

/// Where a named gateway runs, under a supervisor.
#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) capacity: u32,
    /// The fingerprint of its hook, if it has one.
    pub(crate) hook: Option<&'static str>,
    /// Names the folder of keeper records that it sees.
    pub(crate) records: u64,
    pub(crate) drain_timeout: Millis,
    /// The supervisor starts it again when it exits.
    pub(crate) supervised: bool,
    pub(crate) standalone: bool,
    pub(crate) cut_off_until: Millis,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            capacity: 10_000,
            hook: None,
            records: 0,
            drain_timeout: 300 * SECOND,
            supervised: true,
            standalone: false,
            cut_off_until: 0,
        }
    }
}

impl World {
    pub(crate) fn add_host(&mut self, host: Host) -> Pid {
        self.hosts.push(host);
        self.start_gateway(self.hosts.len() - 1)
    }

    pub(crate) fn start_gateway(&mut self, index: usize) -> Pid {
        let host = &self.hosts[index];
        let platforms = self.platforms.iter().filter(|_| !host.standalone);
        let abilities = Abilities {
            capacity: host.capacity,
            standalone: host.standalone,
            hook: host.hook.map(|fingerprint| Hook { fingerprint: fingerprint.to_owned() }),
            keeper_records: host.records.to_string(),
            timezone: "UTC".to_owned(),
            accounts: platforms.map(|platform| platform.account.clone()).collect(),
            ..Abilities::default()
        };
        let hello = Hello {
            protocol: PROTOCOL,
            name: format!("gateway-{index}"),
            boot: self.dice.id(),
            process: self.dice.id(),
            abilities: Some(abilities),
            ..Hello::default()
        };
        let pid = self.agenda.spawn();
        self.gateways.insert(pid, Gateway::new(index, hello));
        self.soon(pid, move |world| {
            world.connect(pid);
            world.beat(pid);
        });
        pid
    }

    /// The processes that are alive.
    pub(crate) fn gateways(&self) -> Vec<Pid> {
        self.gateways.keys().copied().collect()
    }

    /// What it has yet to get onto the wire is lost, or else all of it arrives.
    pub(crate) fn crash_gateway(&mut self, pid: Pid) {
        if let Some(stream) = self.gateway(pid).stream.filter(|_| self.dice.one_in(2)) {
            self.stream(stream).up.lose_frames();
        }
        self.exit(pid);
    }

    pub(super) fn exit(&mut self, pid: Pid) {
        note!(self, "{} exits", self.name(pid));
        self.agenda.kill(pid);
        let Some(Gateway { host, stream, .. }) = self.gateways.remove(&pid) else { return };
        stream.into_iter().for_each(|stream| self.send_up(stream, None));
        if self.hosts[host].supervised {
            let longest = self.dice.pick([100, 100, SECOND, 4 * SECOND]);
            self.within(10..=longest, Pid::WORLD, move |world| _ = world.start_gateway(host));
        }
    }

    pub(crate) fn drain(&mut self, pid: Pid, force: bool) {
        let gateway = self.gateway(pid);
        if gateway.held.phase != Phase::Serving {
            return;
        }
        gateway.held.phase = Phase::Draining;
        let host = gateway.host;
        let patience = if force { 0 } else { self.hosts[host].drain_timeout };
        self.tell(pid, Body::Drain(Drain {}));
        let drained = |it: &Gateway| it.held.is_empty() && (!it.welcomed || it.commands.is_empty());
        self.wait(pid, patience, drained, Self::leave);
    }

    pub(super) fn leave(&mut self, pid: Pid) {
        self.gateway(pid).held.phase = Phase::Leaving;
        self.wait(pid, SEND_PATIENCE, |gateway| !gateway.held.is_sending(), Self::say_goodbye);
    }

    fn say_goodbye(&mut self, pid: Pid) {
        let holdings = Some(self.gateway(pid).held.list());
        self.tell(pid, Body::Goodbye(Goodbye { holdings }));
        self.after(GOODBYE_PATIENCE, pid, move |world| world.exit(pid));
    }

    fn wait(
        &mut self,
        pid: Pid,
        patience: Millis,
        until: fn(&Gateway) -> bool,
        then: fn(&mut Self, Pid),
    ) {
        if patience == 0 || until(self.gateway(pid)) {
            return then(self, pid);
        }
        let delay = self.dice.within(1..=patience.min(LOOK_EVERY));
        self.after(delay, pid, move |world| world.wait(pid, patience - delay, until, then));
    }

    pub(super) fn on_restart_order(&mut self, pid: Pid, order: RestartOrder) {
        if self.gateway(pid).restart_orders.insert(order.sentinel) {
            self.report_restart(pid, order, RestartStep::Applying, Self::apply_restart);
        }
    }

    fn apply_restart(&mut self, pid: Pid, order: RestartOrder) {
        if order.update {
            let sentinel = self.store.sentinels.values().find(|it| it.id.0 == order.sentinel);
            let announced = sentinel.is_none_or(|it| it.phase != state::Phase::Requested);
            let id = format!("update {:x}", order.sentinel);
            self.take_effect(pid, Effect { id, announced, permitted: true });
        }
        self.within(1..=200, pid, move |world| {
            if order.update && world.dice.one_in(4) {
                return world.report_restart(pid, order, RestartStep::Failed, |_, _, _| {});
            }
            let drain = |world: &mut Self, pid, order: RestartOrder| world.drain(pid, order.force);
            world.report_restart(pid, order, RestartStep::Applied, drain);
        });
    }

    /// A gateway that has begun to drain for another reason drops the order.
    fn report_restart(
        &mut self,
        pid: Pid,
        order: RestartOrder,
        step: RestartStep,
        then: fn(&mut Self, Pid, RestartOrder),
    ) {
        let serves = move |world: &mut Self| world.gateway(pid).held.phase == Phase::Serving;
        if serves(self) {
            let RestartOrder { sentinel, .. } = order;
            let report = RestartReport { sentinel, step: step.into(), detail: String::new() };
            self.call(pid, Body::RestartReport(report), move |world, outcome| {
                if (outcome.is_ok() || step == RestartStep::Applied) && serves(world) {
                    then(world, pid, order);
                }
            });
        }
    }
}
