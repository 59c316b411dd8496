//! Every row of the recovery table, in its order.

use resurgo_core::{
    journal::{Finish, Finisher},
    recovery::{self, Decision, Resend},
    state::{TurnState, Wait},
};
use resurgo_proto::{Abilities, CallOutcome, Hook, ReplyMode, TurnStatus};

use super::*;

const SLOW: Act = Act::Think(5 * SECOND);

fn has_responses(count: u32) -> impl Fn(&World) -> bool {
    move |world| world.find_turn("main").is_some_and(|turn| turn.progress.responses == count)
}

fn has_effects(count: usize) -> impl Fn(&World) -> bool {
    move |world| world.ledger.effects.len() == count
}

impl World {
    /// Kills the gateway at that very point, and returns the decisions and how the turn ended.
    fn crash_when(&mut self, point: impl Fn(&Self) -> bool) -> (Vec<&str>, TurnStatus) {
        self.wait_for(point);
        self.crash();
        self.rest();
        let turn = self.turn("main");
        (self.decisions(turn.id), turn.status())
    }
}

#[test]
fn a_stopped_turn_does_not_resume() {
    let mut world = World::with_gateway();
    world.ask([SLOW]);
    world.run_for(SECOND);
    world.send_text("main", admin(), "/stop".to_owned());
    let stopped = |world: &World| world.store.turns.len() == 2;
    assert_eq!(world.crash_when(stopped), (vec![], TurnStatus::Stopped));
    assert_eq!(world.ledger.requests.len(), 1);
    world.finish();
}

#[test]
fn a_turn_that_is_stopped_while_it_is_interrupted_is_held_and_that_is_recorded() {
    let mut world =
        World::without_gateway().and_gateway(Host { supervised: false, ..Host::default() });
    world.ask([SLOW]);
    world.run_for(SECOND);
    world.add_host(Host { capacity: 0, ..Host::default() });
    world.crash_gateway(world.gateways()[0]);
    world.wait_for(|world| world.turn("main").status() == TurnStatus::Interrupted);
    world.send_text("main", admin(), "/stop".to_owned());
    world.rest();
    world.start_gateway(0);
    world.rest();

    let turn = world.turn("main");
    assert_eq!((world.decisions(turn.id), turn.status()), (vec!["hold"], TurnStatus::Stopped));
    assert_eq!(world.ledger.requests.len(), 1);
    world.finish();
}

/// No commit leaves a turn in either state, so only a repaired or damaged store can.
#[test]
fn a_tombstone_holds_a_turn_and_a_stored_reply_completes_it_before_any_other_row() {
    let mut world = World::with_gateway();
    world.send_plan("main", claim(Role::Admin, Source::Acp), vec![Act::Write]);
    world.wait_for(has_effects(1));
    let mut turn = world.turn("main");
    turn.progress.finish = Some(Finish { by: Finisher::Receipt, text: "Sent.".to_owned() });

    let gateway = Abilities::default();
    let decide = |tombstoned| {
        recovery::decide(&turn, tombstoned, Some(&gateway), &world.settings, world.clock())
    };
    assert_eq!([decide(true), decide(false)], [Decision::Hold, Decision::Complete]);
}

#[test]
fn a_committed_reply_is_not_asked_for_again() {
    let mut world = World::with_gateway();
    world.ask([]);
    assert_eq!(world.crash_when(has_responses(1)), (vec![], TurnStatus::Completed));
    assert_eq!(world.ledger.requests.len(), 1);
    world.finish();
}

#[test]
fn a_turn_with_another_owner_fails_and_names_what_may_have_run() {
    for source in [Source::Acp, Source::Standalone] {
        let mut world = World::with_gateway();
        world.send_plan("main", claim(Role::Admin, source), vec![Act::Write]);
        assert_eq!(world.crash_when(has_effects(1)), (vec!["fail"], TurnStatus::Failed));
        assert!(world.report("main").reply.contains("`write_file`"));
        world.finish();
    }
}

#[test]
fn an_unknown_effect_gets_a_resend_notice_that_names_it() {
    let script = Act::Script { restart_safe: false, lasts: MINUTE };
    for (hook, act, name) in
        [(None, Act::Write, "write_file"), (None, script, "code_exec"), (Some("v1"), SLOW, "hook")]
    {
        let mut world = World::without_gateway().and_gateway(Host { hook, ..Host::default() });
        world.ask([act]);
        let ending = world.crash_when(has_effects(1));
        assert_eq!(ending, (vec!["resend_notice"], TurnStatus::NeedsResend));
        assert!(world.report("main").reply.contains(name), "{name}");
        assert_eq!(world.ledger.effects.len(), 1);
        world.finish();
    }
}

#[test]
fn with_inspect_an_unknown_effect_is_looked_into_and_no_other_is_caused() {
    let settings = Settings { inspect_unknown_effects: true, ..Settings::default() };
    let mut world = World::new(0, settings, false).and_gateway(Host::default());
    world.ask([Act::Write, Act::Read, Act::Write]);
    let ending = world.crash_when(has_effects(1));
    assert_eq!(ending, (vec!["resume_restart_safe"], TurnStatus::Completed));
    assert_eq!(world.ledger.effects.len(), 1);
    world.finish();
}

#[test]
fn a_turn_that_speaks_by_tool_without_a_channel_claim_gets_a_resend_notice() {
    let mut world = World::with_gateway();
    let claim = Claim { reply_mode: ReplyMode::MessageTool.into(), ..admin() };
    world.send_plan("main", claim, vec![SLOW]);
    let ending = world.crash_when(has_responses(0));
    assert_eq!(ending, (vec!["resend_notice"], TurnStatus::NeedsResend));
    world.finish();
}

#[test]
fn a_turn_that_waits_for_a_command_goes_on_waiting_uncharged() {
    let mut world = World::with_gateway();
    world.ask([Act::Exec { background: false, lasts: MINUTE }]);
    world.wait_for(has_effects(1));
    let turn = world.turn("main");
    assert_eq!(turn.state, TurnState::Waiting(Wait::Task));

    assert_eq!(world.crash_when(|_| true), (vec!["wait"], TurnStatus::Completed));
    assert_eq!(world.store.recoveries[0].event.state, "open_call");
    assert_eq!((world.ledger.effects.len(), world.turn("main").budget.total), (1, 0));
    world.finish();
}

#[test]
fn a_wait_is_recorded_when_its_own_gateway_dies_and_not_when_another_does() {
    let mut world = World::with_gateway();
    let own = world.gateways()[0];
    world.ask([Act::Pay]);
    world.run_for(SECOND);
    let (turn, other) = (world.turn("main").id, world.add_host(Host::default()));
    for (gateway, decisions) in [(other, &[][..]), (own, &["wait"])] {
        world.run_for(SECOND);
        world.crash_gateway(gateway);
        world.run_for(15 * SECOND);
        assert_eq!(world.decisions(turn), decisions);
    }
    assert_eq!(world.turn("main").state, TurnState::Waiting(Wait::Approval));
}

#[test]
fn a_turn_that_passed_a_hook_resumes_only_under_the_same_version_or_none() {
    for (before, after, decision) in [
        (Some("v1"), Some("v1"), "resume"),
        (Some("v1"), None, "resume"),
        (Some("v1"), Some("v2"), "resend_notice"),
        (Some(""), Some(""), "resend_notice"),
        (None, Some("v1"), "resend_notice"),
    ] {
        let mut world =
            World::without_gateway().and_gateway(Host { hook: before, ..Host::default() });
        world.ask([SLOW]);
        world.hosts[0].hook = after;
        let (decisions, _) = world.crash_when(|world| world.ledger.requests.len() == 1);
        assert_eq!(decisions, [decision], "{before:?} and then {after:?}");
        world.finish();
    }
}

#[test]
fn a_claim_with_no_source_fails_the_gate_even_of_the_same_hook() {
    let mut world =
        World::without_gateway().and_gateway(Host { hook: Some("v1"), ..Host::default() });
    world.ask([SLOW]);
    world.wait_for(|world| world.ledger.requests.len() == 1);
    let hook = Some(Hook { fingerprint: "v1".to_owned() });
    let (mut turn, gateway) = (world.turn("main"), Abilities { hook, ..Abilities::default() });
    for (source, decision) in [
        (Source::Api, Decision::Resume { restart_safe: false }),
        (Source::Unspecified, Decision::Resend(Resend::HookGate)),
    ] {
        turn.claim = claim(Role::Admin, source).into();
        let now = world.clock();
        assert_eq!(recovery::decide(&turn, false, Some(&gateway), &world.settings, now), decision);
    }
}

#[test]
fn a_restart_safe_script_leaves_its_turn_restart_safe_to_the_end() {
    let mut world = World::with_gateway();
    world.ask([Act::Script { restart_safe: true, lasts: MINUTE }, Act::AwaitScript, Act::Write]);
    let ending = world.crash_when(has_responses(2));
    assert_eq!(ending, (vec!["resume_restart_safe"], TurnStatus::Completed));
    assert!(world.ledger.effects.is_empty());
    world.finish();
}

#[test]
fn any_other_turn_resumes_with_one_note_and_repeats_no_finished_step() {
    let after_result = |world: &World| world.store.transcript("main").len() == 6;
    let points: [&dyn Fn(&World) -> bool; 4] =
        [&has_responses(0), &has_responses(1), &has_responses(2), &after_result];
    for point in points {
        let mut world = World::with_gateway();
        world.ask([Act::Read, Act::Write, SLOW]);
        assert_eq!(world.crash_when(point), (vec!["resume"], TurnStatus::Completed));
        let entries = world.store.transcript("main").iter();
        assert_eq!(entries.filter(|entry| matches!(entry.body, Some(Body::Note(_)))).count(), 1);
        assert_eq!(world.ledger.effects.len(), 1);
        world.finish();
    }
}

#[test]
fn of_the_calls_that_a_turn_leaves_open_only_the_first_may_have_run() {
    let has_begun: [&dyn Fn(&World) -> bool; 2] = [&has_effects(1), &has_responses(1)];
    for (first, has_begun) in [Act::Write, Act::Read].into_iter().zip(has_begun) {
        let mut world = World::with_gateway();
        let calls = Act::Together(vec![first, Act::Read, Act::Write]);
        world.send_plan("main", claim(Role::Admin, Source::Acp), vec![calls]);
        world.crash_when(has_begun);
        let outcomes =
            world.store.transcript("main").iter().filter_map(|entry| match &entry.body {
                Some(Body::Result(result)) => Some(result.outcome()),
                _ => None,
            });
        use CallOutcome::{MayHaveRun, NeverStarted};
        assert_eq!(Vec::from_iter(outcomes), [MayHaveRun, NeverStarted, NeverStarted]);
        world.finish();
    }
}

#[test]
fn the_scan_at_start_finds_a_running_turn_whose_owner_is_not_on_record() {
    let mut world = World::with_gateway();
    world.ask([SLOW]);
    world.run_for(SECOND);
    world.crash_coordinator(SECOND);
    world.store.gateways.clear();
    assert_eq!(world.crash_when(|_| true), (vec!["resume"], TurnStatus::Completed));
    world.finish();
}
