//! A whole installation on a virtual clock. The rules are the product's own; only what carries them
//! out (sockets, the database, the model, tools and chat platforms) is played here.

/// Adds a line to the trace. Its arguments are evaluated only if a trace is kept.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!($($text)*);
            $world.add_line(&line);
        }
    };
}

mod agenda;
mod chats;
mod clients;
mod coordinator;
mod dice;
mod faults;
mod gateway;
mod keepers;
mod lifecycle;
mod model;
mod network;
mod observer;
mod store;
mod tools;
mod trace;
mod turn;
mod verdict;
mod watchers;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use resurgo_core::{
    coordinator::{Answer, RequestId},
    policy::Policy,
    refusal::Refused,
    settings::Settings,
    time::Time,
};

#[cfg(test)]
pub(crate) use self::clients::claim;
use self::{
    agenda::{Agenda, Pid},
    chats::ChatPlatform,
    clients::Client,
    coordinator::Term,
    dice::Dice,
    faults::Faults,
    gateway::Gateway,
    keepers::Keeper,
    model::Errand,
    network::Stream,
    observer::Observer,
    store::Store,
};
pub(crate) use self::{
    agenda::{Millis, SECOND},
    faults::Fault,
    lifecycle::Host,
    model::Act,
};
use crate::Ledger;

/// 2027-01-01 00:00 UTC.
const START: Time = Time(1_798_761_600_000);

pub(crate) struct World {
    agenda: Agenda,
    dice: Dice,
    pub(crate) faults: Faults,
    /// What the wall clock showed when the agenda began, had it always run as it does now.
    clock_origin: Time,

    pub(crate) settings: Settings,
    pub(crate) store: Store,
    /// Besides the leader's, those of coordinators that have yet to learn that they were replaced.
    terms: BTreeMap<Pid, Term>,
    leader: Option<Pid>,
    streams: Vec<Stream>,

    pub(crate) hosts: Vec<Host>,
    gateways: BTreeMap<Pid, Gateway>,
    policy: Policy,
    /// By folder and call id.
    keepers: BTreeMap<(String, String), Keeper>,
    errands: Vec<Errand>,
    context_tokens: usize,

    pub(crate) clients: Vec<Client>,
    pub(crate) platforms: Vec<ChatPlatform>,
    /// Owners answer requests for approval, and hooks answer turns, by chance. Else neither does.
    improvises: bool,
    watched: &'static [&'static str],
    pub(crate) answers: BTreeMap<RequestId, Result<Answer, Refused>>,

    pub(crate) ledger: Ledger,
    observer: Observer,
    /// The kinds of fault, and the reasons of the recovery decisions, that have occurred.
    pub(crate) reached: BTreeSet<String>,
    pub(crate) trace: Option<String>,
}

impl World {
    /// A coordinator, and nothing else yet.
    pub(crate) fn new(seed: u64, settings: Settings, traced: bool) -> Self {
        let mut world = Self {
            agenda: Agenda::default(),
            dice: Dice::new(seed),
            faults: Faults::default(),
            clock_origin: START,
            settings,
            store: Store::default(),
            terms: BTreeMap::new(),
            leader: None,
            streams: Vec::new(),
            hosts: Vec::new(),
            gateways: BTreeMap::new(),
            policy: tools::policy(),
            keepers: BTreeMap::new(),
            errands: Vec::new(),
            context_tokens: 100_000,
            clients: Vec::new(),
            platforms: Vec::new(),
            improvises: false,
            watched: &[],
            answers: BTreeMap::new(),
            ledger: Ledger::default(),
            observer: Observer::default(),
            reached: BTreeSet::new(),
            trace: traced.then(String::new),
        };
        world.soon(Pid::WORLD, Self::take_lead);
        world
    }

    pub(crate) fn clock(&self) -> Time {
        Time(self.clock_origin.0 + self.agenda.now().cast_signed())
    }

    pub(crate) fn set_clock(&mut self, time: Time) {
        self.clock_origin.0 += time.0 - self.clock().0;
        note!(self, "the clock is set to {time}");
    }

    fn reach(&mut self, what: &str) {
        if !self.reached.contains(what) {
            self.reached.insert(what.to_owned());
        }
    }
}
