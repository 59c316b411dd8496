//! The lives of gateways: hello, lease, drain, goodbye and the crash-loop breaker.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use resurgo_proto::{
    Abilities, Breaker, Held, Hello, Holdings, Rejection, Welcome, directive::Body,
};

use super::{Coordinator, StreamId};
use crate::{
    PROTOCOL,
    budget::Trial,
    ids::{BootId, Epoch, TaskId, TurnId},
    settings::Settings,
    state::{Gateway, Life},
    time::Time,
};

const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(30);
/// Names that have been gone for this long leave the status.
const REMEMBER_GATEWAYS: Duration = Duration::from_hours(24);

/// A boot that is not over.
#[derive(Debug)]
pub(super) struct Boot {
    pub(super) name: String,
    pub(super) process: u64,
    pub(super) stream: Option<StreamId>,
    /// `Hello::stream` of the latest stream.
    stream_count: u64,
    pub(super) abilities: Abilities,
    pub(super) draining: bool,
    pub(super) breaker_tripped: bool,
    pub(super) heard_at: Time,
    pub(super) deadline: Time,
    pub(super) turns: BTreeSet<TurnId>,
    /// Those of `turns` that are recoveries under suspicion.
    pub(super) trials: BTreeMap<TurnId, Trial>,
    /// The commands whose keepers it watches.
    pub(super) tasks: BTreeSet<TaskId>,
}

impl Boot {
    pub(super) fn new(gateway: &Gateway, deadline: Time) -> Self {
        Self {
            name: gateway.name.clone(),
            process: gateway.process,
            stream: None,
            stream_count: 0,
            abilities: Abilities::default(),
            draining: false,
            breaker_tripped: false,
            heard_at: gateway.last_seen,
            deadline,
            turns: BTreeSet::new(),
            trials: BTreeMap::new(),
            tasks: BTreeSet::new(),
        }
    }

    /// Whether it may be given any work that needs a gateway.
    pub(super) fn is_serving(&self) -> bool {
        self.stream.is_some() && !self.draining && !self.abilities.standalone
    }
}

impl Gateway {
    pub(super) fn recent_deaths(&self, settings: &Settings, now: Time) -> u32 {
        self.deaths.iter().filter(|death| now.since(**death) < settings.breaker_window).count()
            as u32
    }
}

fn rejection(boot_over: bool, reason: impl Into<String>) -> Rejection {
    Rejection { boot_over, reason: reason.into() }
}

impl Coordinator {
    pub(super) fn on_hello(&mut self, stream: StreamId, hello: Hello) {
        if let Err(rejection) = self.check_hello(&hello) {
            return self.batch.direct(stream, Body::Rejection(rejection));
        }
        let id = BootId(hello.boot);
        if self.boots.contains_key(&id) {
            self.close_stream(id, rejection(false, "a newer stream has replaced this one"));
        } else {
            self.begin_boot(&hello);
        }
        let Some(boot) = self.boots.get_mut(&id) else { return };
        boot.stream = Some(stream);
        boot.stream_count = hello.stream;
        boot.abilities = hello.abilities.unwrap_or_default();
        boot.draining |= hello.draining;
        self.streams.insert(stream, id);

        self.batch.direct(stream, Body::Welcome(Welcome {}));
        self.announce_breaker(id);
        self.list_watched_sessions(stream);
        let holdings = hello.holdings.unwrap_or_default();
        self.reconcile_turns(id, &holdings.turns);
        self.reconcile_outbox(id, &holdings.sends);
        self.reconcile_commands(id);
        self.reconcile_sentinels(id);
    }

    fn check_hello(&self, hello: &Hello) -> Result<(), Rejection> {
        let Hello { name, protocol, .. } = hello;
        if *protocol != PROTOCOL {
            let reason = format!(
                "the gateway speaks protocol {protocol} and the coordinator {PROTOCOL}; run \
                 releases of Resurgo that match"
            );
            return Err(rejection(false, reason));
        }
        let id = BootId(hello.boot);
        let latest = self.gateways.get(name).map(|gateway| gateway.boot);
        if !self.boots.contains_key(&id) && (hello.returning || latest == Some(id)) {
            return Err(rejection(true, "its lease has run out"));
        }
        if let Some(live) = latest.and_then(|latest| self.boots.get(&latest)) {
            if live.process == hello.process && hello.stream <= live.stream_count {
                return Err(rejection(false, "a newer stream has replaced this one"));
            }
            if live.process != hello.process && live.stream.is_some() {
                let reason = format!(
                    "another gateway named {name:?} is connected; stop it, or set `gateway.name`"
                );
                return Err(rejection(false, reason));
            }
        }
        let workspace = hello.abilities.as_ref().map_or("", |abilities| &abilities.workspace);
        let differs = |peer: &&Boot| {
            let theirs = peer.abilities.workspace.as_str();
            peer.stream.is_some()
                && peer.name != *name
                && ![workspace, theirs].contains(&"")
                && theirs != workspace
        };
        match self.boots.values().find(differs) {
            None => Ok(()),
            Some(Boot { name: peer, .. }) => Err(rejection(
                false,
                format!(
                    "its workspace is not that of the gateway {peer:?}; share one `tools.workspace`"
                ),
            )),
        }
    }

    fn begin_boot(&mut self, hello: &Hello) {
        let (id, now) = (BootId(hello.boot), self.now);
        let mut deaths = Vec::new();
        if let Some(previous) = self.gateways.get(&hello.name).cloned() {
            self.end_boot(previous.boot, Life::Lost);
            deaths = previous.deaths;
            deaths.retain(|death| now.since(*death) < self.settings.breaker_window);
            if previous.life != Life::Left && previous.process != hello.process {
                deaths.push(now);
            }
            deaths.drain(..deaths.len().saturating_sub(self.settings.breaker_boots as usize));
        }
        let gateway = Gateway {
            name: hello.name.clone(),
            boot: id,
            process: hello.process,
            life: Life::Live,
            started_at: now,
            last_seen: now,
            deaths,
        };
        self.boots.insert(id, Boot::new(&gateway, now + self.settings.lease));
        self.gateways.insert(gateway.name.clone(), gateway);
        self.update_gateway(&hello.name, |_| {});
    }

    fn update_gateway(&mut self, name: &str, change: impl FnOnce(&mut Gateway)) {
        if let Some(gateway) = self.gateways.get_mut(name) {
            change(gateway);
            self.batch.changes.gateways.insert(name.to_owned(), Some(gateway.clone()));
        }
    }

    /// What the boot owns but does not list is offered again, uncharged; the reverse is cancelled.
    fn reconcile_turns(&mut self, boot: BootId, held: &[Held]) {
        let (listed, stale): (Vec<&Held>, _) = held
            .iter()
            .partition(|held| self.owned(boot, TurnId(held.id), Epoch(held.epoch)).is_some());
        for held in stale {
            self.direct(boot, Body::Cancel(*held));
        }
        for turn in self.unlisted_turns(boot, listed) {
            self.offer(turn);
        }
    }

    fn unlisted_turns<'a>(
        &self,
        boot: BootId,
        held: impl IntoIterator<Item = &'a Held>,
    ) -> Vec<TurnId> {
        let held: BTreeSet<_> =
            held.into_iter().map(|it| (TurnId(it.id), Epoch(it.epoch))).collect();
        let owned = self.boots.get(&boot).into_iter().flat_map(|boot| &boot.turns).copied();
        owned.filter(|id| !held.contains(&(*id, self.turn(*id).epoch))).collect()
    }

    pub(super) fn heard_from(&mut self, id: BootId) {
        let now = self.now;
        let Some(boot) = self.boots.get_mut(&id) else { return };
        boot.heard_at = now;
        boot.deadline = now + self.settings.lease;
        if self
            .gateways
            .get(&boot.name)
            .is_some_and(|it| now.since(it.last_seen) >= SIGN_OF_LIFE_INTERVAL)
        {
            let name = boot.name.clone();
            self.update_gateway(&name, |gateway| gateway.last_seen = now);
        }
    }

    pub(super) fn on_closed(&mut self, stream: StreamId) {
        let Some(id) = self.streams.remove(&stream) else { return };
        self.forget_watches_of(stream);
        if let Some(boot) = self.boots.get_mut(&id) {
            boot.stream = None;
            boot.deadline = boot.deadline.min(self.now + self.settings.reconnect_grace);
        }
    }

    fn close_stream(&mut self, boot: BootId, rejection: Rejection) {
        if let Some(stream) = self.boots.get(&boot).and_then(|boot| boot.stream) {
            self.batch.direct(stream, Body::Rejection(rejection));
            self.on_closed(stream);
        }
    }

    pub(super) fn on_drain(&mut self, boot: BootId) {
        if let Some(boot) = self.boots.get_mut(&boot) {
            boot.draining = true;
        }
    }

    /// What the boot does not list it never began, so that is no interruption. The rejection that
    /// ends its stream tells the gateway that the rest is marked.
    pub(super) fn on_goodbye(&mut self, boot: BootId, holdings: &Holdings) {
        for turn in self.unlisted_turns(boot, &holdings.turns) {
            self.take_back(turn);
        }
        self.take_back_sends(boot, &holdings.sends);
        self.end_boot(boot, Life::Left);
    }

    pub(super) fn expire_boots(&mut self) {
        let expired = self.boots.iter().filter(|(_, boot)| boot.deadline <= self.now);
        for id in Vec::from_iter(expired.map(|(id, _)| *id)) {
            self.end_boot(id, Life::Lost);
        }
    }

    fn end_boot(&mut self, id: BootId, life: Life) {
        let reason = if life == Life::Left { "it said goodbye" } else { "its lease has run out" };
        self.close_stream(id, rejection(true, reason));
        let Some(boot) = self.boots.remove(&id) else { return };
        self.update_gateway(&boot.name, |gateway| {
            gateway.life = life;
            gateway.last_seen = boot.heard_at;
        });
        if boot.abilities.standalone {
            self.gateways.remove(&boot.name);
            self.batch.changes.gateways.insert(boot.name, None);
        }
        if life == Life::Lost {
            self.log_waits(boot.heard_at);
        }
        self.release_outbox(id);
        for turn in boot.turns {
            // Settling one turn can stop another, its subagent's for example.
            if self.turns.contains_key(&turn) {
                self.interrupt(turn, boot.heard_at);
            }
        }
        for task in boot.tasks {
            self.offer_task(task, None);
        }
    }

    fn is_tripped(&self, boot: &Boot) -> bool {
        let gateway = self.gateways.get(&boot.name);
        gateway.is_some_and(|it| {
            it.recent_deaths(&self.settings, self.now) >= self.settings.breaker_boots
        })
    }

    pub(super) fn update_breakers(&mut self) {
        let changed =
            self.boots.iter().filter(|(_, boot)| boot.breaker_tripped != self.is_tripped(boot));
        for id in Vec::from_iter(changed.map(|(id, _)| *id)) {
            self.announce_breaker(id);
        }
    }

    fn announce_breaker(&mut self, id: BootId) {
        let tripped = self.boots.get(&id).is_some_and(|boot| self.is_tripped(boot));
        self.boots.entry(id).and_modify(|boot| boot.breaker_tripped = tripped);
        self.direct(id, Body::Breaker(Breaker { tripped }));
    }

    /// An empty name stands for every gateway. Says whether there was such a gateway.
    pub(super) fn clear_breaker(&mut self, name: &str) -> bool {
        let names = Vec::from_iter(
            self.gateways.keys().filter(|it| name.is_empty() || *it == name).cloned(),
        );
        for name in &names {
            self.update_gateway(name, |gateway| gateway.deaths.clear());
        }
        name.is_empty() || !names.is_empty()
    }

    pub(super) fn forget_old_gateways(&mut self) {
        let old = |_: &String, gateway: &mut Gateway| {
            gateway.life != Life::Live && self.now.since(gateway.last_seen) > REMEMBER_GATEWAYS
        };
        let forgotten = self.gateways.extract_if(.., old).map(|(name, _)| (name, None));
        self.batch.changes.gateways.extend(forgotten);
    }
}
