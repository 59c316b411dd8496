//! When a gateway's boot is over, to the millisecond, on the default settings.

use resurgo_core::{
    PROTOCOL,
    coordinator::{Action, Coordinator, Input, StreamId},
    settings::Settings,
    state::Snapshot,
    time::Time,
};
use resurgo_proto::{
    Abilities, Account, Command, Cursor, GatewayState, Held, Hello, Holdings, Ingest, LinkRequest,
    Rejection, command, directive::Body,
};

const FIRST: StreamId = StreamId(1);
const ACCOUNT: &str = "telegram";

/// A coordinator that wakes as often as it asks to, with boot 1 connected at time 0.
struct Rig(Coordinator);

impl Rig {
    fn new() -> Self {
        let mut rig = Self(Coordinator::restore(Settings::default(), Snapshot::default(), Time(0)));
        assert_eq!(rig.hello(0, 1, 1), None);
        rig
    }

    fn feed(&mut self, at: i64, inputs: impl IntoIterator<Item = Input>) -> Vec<Action> {
        while self.0.next_wake() < Time(at) {
            drop(self.0.decide(self.0.next_wake(), []));
        }
        self.0.decide(Time(at), inputs).actions
    }

    /// Each boot is a process of its own. Returns the rejection of the new stream, if any.
    fn hello(&mut self, at: i64, boot: u64, stream: u64) -> Option<Rejection> {
        let name = "a".to_owned();
        let accounts = vec![Account { name: ACCOUNT.to_owned(), ..Account::default() }];
        let abilities = Some(Abilities { accounts, ..Abilities::default() });
        let hello = Hello {
            protocol: PROTOCOL,
            name,
            boot,
            process: boot,
            stream,
            abilities,
            ..Hello::default()
        };
        let frame = LinkRequest { hello: Some(hello), ..LinkRequest::default() };
        let actions = self.feed(at, [Input::Frame(StreamId(stream), Box::new(frame))]);
        actions.into_iter().find_map(|action| match action {
            Action::Direct(to, Body::Rejection(rejection)) if to.0 == stream => Some(rejection),
            _ => None,
        })
    }

    fn state_at(&mut self, at: i64) -> GatewayState {
        self.feed(at, []);
        self.0.status().gateways[0].state()
    }
}

#[test]
fn a_boot_is_over_ten_seconds_after_its_last_heartbeat_and_never_returns() {
    let mut rig = Rig::new();
    rig.feed(5_000, [Input::Frame(FIRST, Box::default())]);
    assert_eq!(rig.state_at(14_999), GatewayState::Connected);
    assert_eq!(rig.state_at(15_000), GatewayState::Lost);
    assert!(rig.hello(15_001, 1, 2).is_some_and(|rejection| rejection.boot_over));
}

#[test]
fn a_boot_is_over_two_seconds_after_its_stream_has_closed() {
    let mut rig = Rig::new();
    rig.feed(1_000, [Input::Closed(FIRST)]);
    assert_eq!(rig.state_at(2_999), GatewayState::Disconnected);
    assert_eq!(rig.state_at(3_000), GatewayState::Lost);
}

#[test]
fn a_new_stream_replaces_the_old_one_whose_end_then_means_nothing() {
    let mut rig = Rig::new();
    assert_eq!(rig.hello(1_000, 1, 2), None);
    rig.feed(1_001, [Input::Closed(FIRST)]);
    assert_eq!(rig.state_at(9_000), GatewayState::Connected);
}

#[test]
fn a_new_boot_ends_the_old_one_at_once_but_only_if_that_has_no_stream() {
    let mut rig = Rig::new();
    assert!(rig.hello(1, 2, 2).is_some_and(|rejection| !rejection.boot_over));
    rig.feed(2, [Input::Closed(FIRST)]);
    assert_eq!(rig.hello(3, 2, 3), None);
    assert_eq!(rig.0.status().gateways[0].started_ms, 3);
}

#[test]
fn a_full_lease_starts_again_after_the_coordinator_has_stalled() {
    let mut rig = Rig::new();
    drop(rig.0.decide(Time(60_000), []));
    assert_eq!(rig.state_at(69_999), GatewayState::Connected);
    assert_eq!(rig.state_at(70_000), GatewayState::Lost);
}

#[test]
fn a_cursor_moves_only_under_the_epoch_of_the_boot_that_holds_its_account() {
    let mut rig = Rig::new();
    rig.feed(1, [Input::Closed(FIRST)]);
    assert_eq!(rig.hello(2, 2, 2), None);
    for (epoch, moves) in [(1, false), (2, true)] {
        let cursor = Some(Cursor { position: "7".to_owned(), ..Cursor::default() });
        let ingest = Ingest { account: ACCOUNT.to_owned(), epoch, cursor, ..Ingest::default() };
        let commands = vec![Command { id: epoch, body: Some(command::Body::Ingest(ingest)) }];
        let frame = Box::new(LinkRequest { commands, ..LinkRequest::default() });
        let changes = rig.0.decide(Time(3), [Input::Frame(StreamId(2), frame)]).changes;
        assert_eq!(changes.accounts.contains_key(ACCOUNT), moves, "epoch {epoch}");
    }
}

#[test]
fn a_turn_that_a_boot_lists_but_does_not_own_is_cancelled() {
    let mut core = Coordinator::restore(Settings::default(), Snapshot::default(), Time(0));
    let held = Held { id: 7, epoch: 1 };
    let holdings = Some(Holdings { turns: vec![held], ..Holdings::default() });
    let hello = Hello { protocol: PROTOCOL, boot: 1, holdings, ..Hello::default() };
    let frame = LinkRequest { hello: Some(hello), ..LinkRequest::default() };
    let actions = core.decide(Time(1), [Input::Frame(FIRST, Box::new(frame))]).actions;
    let cancels =
        |it: &Action| matches!(it, Action::Direct(FIRST, Body::Cancel(it)) if *it == held);
    assert!(actions.iter().any(cancels));
}
