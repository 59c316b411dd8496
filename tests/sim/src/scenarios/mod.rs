//! Rules that take hours or days, or one exact crash, on the default settings. Each scenario that
//! runs to its end is also judged by the invariants.

mod budget;
mod outbox;
mod schedules;
mod table;
mod waits;

use std::time::Duration;

use resurgo_core::{ids::TurnId, settings::Settings, state::Turn};
use resurgo_proto::{Claim, NoticeKind, Role, Source, TurnReport, entry::Body};

use crate::world::{Act, Host, Millis, SECOND, World, claim};

const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;
const DAY: Millis = 24 * HOUR;

fn admin() -> Claim {
    claim(Role::Admin, Source::Api)
}

impl World {
    fn without_gateway() -> Self {
        Self::new(0, Settings::default(), false)
    }

    fn with_gateway() -> Self {
        Self::without_gateway().and_gateway(Host::default())
    }

    fn and_gateway(mut self, host: Host) -> Self {
        self.add_host(host);
        self.run_for(SECOND);
        self
    }

    fn ask(&mut self, plan: impl Into<Vec<Act>>) -> usize {
        self.send_plan("main", admin(), plan.into())
    }

    #[track_caller]
    fn wait_for(&mut self, done: impl Fn(&Self) -> bool) {
        assert!(self.run_until(HOUR, done), "it did not happen within an hour");
    }

    /// Moves the clock on with nothing happening meanwhile, and lets a second pass.
    fn skip(&mut self, duration: Millis) {
        self.set_clock(self.clock() + Duration::from_millis(duration));
        self.run_for(SECOND);
    }

    fn crash(&mut self) {
        self.gateways().into_iter().for_each(|pid| self.crash_gateway(pid));
    }

    /// Kills the one gateway, and keeps it down for this long.
    fn be_down_for(&mut self, duration: Millis) {
        self.hosts[0].supervised = false;
        self.crash();
        self.run_for(3 * SECOND);
        self.skip(duration - 4 * SECOND);
        self.hosts[0].supervised = true;
        self.start_gateway(0);
        self.run_for(SECOND);
    }

    /// The session's first turn, with its journal folded in.
    #[track_caller]
    fn turn(&self, session: &str) -> Turn {
        self.find_turn(session).expect("the session has a turn")
    }

    fn find_turn(&self, session: &str) -> Option<Turn> {
        let turn = self.store.turns.values().find(|turn| turn.session.starts_with(session));
        turn.map(|turn| self.store.with_journal(turn))
    }

    #[track_caller]
    fn report(&self, session: &str) -> TurnReport {
        self.store.report(self.turn(session).id).unwrap()
    }

    fn notices(&self, session: &str, kind: NoticeKind) -> Vec<&str> {
        let bodies = self.store.transcript(session).iter().filter_map(|entry| entry.body.as_ref());
        let notices = bodies.filter_map(|body| match body {
            Body::Notice(notice) if notice.kind() == kind => Some(notice.text.as_str()),
            _ => None,
        });
        notices.collect()
    }

    fn inputs(&self, session: &str) -> Vec<&str> {
        let bodies = self.store.transcript(session).iter().filter_map(|entry| entry.body.as_ref());
        let inputs = bodies.filter_map(|body| match body {
            Body::Input(input) => Some(input.text.as_str()),
            _ => None,
        });
        inputs.collect()
    }

    /// The `action` of each recovery decision on a turn.
    fn decisions(&self, turn: TurnId) -> Vec<&str> {
        let events = self.store.recoveries.iter().map(|recovery| &recovery.event);
        let own = events.filter(|event| event.turn_id == turn.to_string());
        own.filter(|event| event.status != "completed").map(|event| event.action.as_str()).collect()
    }

    #[track_caller]
    fn rest(&mut self) {
        assert!(self.settle(), "{:?}", self.violations());
    }

    #[track_caller]
    fn finish(mut self) {
        self.rest();
        assert_eq!(self.violations(), []);
    }
}
