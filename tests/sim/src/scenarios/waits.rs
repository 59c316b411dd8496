//! What is kept, and for how long: approvals, subagents, tasks, keys and restarts.

use resurgo_core::{
    coordinator::Operation,
    limits::QUEUED_TURNS,
    state::{Phase, TurnState, Wait},
};
use resurgo_proto::{TaskState, TurnStatus};

use super::*;

#[test]
fn an_approval_survives_restarts_for_thirty_minutes_and_no_longer() {
    for (waited, status, effects) in
        [(29 * MINUTE, TurnStatus::Completed, 1), (30 * MINUTE, TurnStatus::NeedsResend, 0)]
    {
        let mut world = World::with_gateway();
        world.ask([Act::Pay]);
        world.run_for(SECOND);
        let turn = world.turn("main");
        assert_eq!(turn.state, TurnState::Waiting(Wait::Approval));
        let (approval, _) = turn.progress.approval().unwrap();
        world.crash_coordinator(SECOND);
        world.be_down_for(waited);

        let requests =
            [(); 2].map(|()| world.operate(Operation::DecideApproval { approval, approve: true }));
        world.rest();
        let taken = requests.iter().filter(|request| world.answers[request].is_ok()).count();
        assert_eq!(
            (world.turn("main").status(), world.ledger.effects.len(), taken),
            (status, effects, effects)
        );
        world.finish();
    }
}

#[test]
fn a_subagent_resumes_within_two_hours_of_its_interruption_and_is_finalised_after() {
    for (down_for, ended) in
        [(2 * HOUR - MINUTE, "has finished"), (2 * HOUR + MINUTE, "has failed")]
    {
        let mut world = World::with_gateway();
        world.ask([Act::Spawn(vec![Act::Think(MINUTE)])]);
        world.run_for(5 * SECOND);
        world.be_down_for(down_for);
        world.rest();
        let [_, result] = world.inputs("main")[..] else { panic!("the parent hears once") };
        assert!(result.contains(ended), "{result}");
        world.finish();
    }
}

#[test]
fn an_interruption_dates_from_the_last_sign_of_life_even_if_everything_was_down() {
    let mut world = World::with_gateway();
    world.ask([Act::Spawn(vec![Act::Think(HOUR)])]);
    world.run_for(5 * MINUTE);
    let died = world.clock();
    world.crash_coordinator(10 * SECOND);
    world.be_down_for(3 * HOUR);
    world.rest();

    let event = &world.store.recoveries[0].event;
    assert_eq!(event.action, "fail");
    assert!((0..60_000).contains(&(died.0 - event.interrupted_ms)), "{event:?}");
    world.finish();
}

#[test]
fn a_subagent_that_spends_its_budget_is_reported_to_its_parent_as_wedged() {
    let mut world = World::with_gateway();
    world.ask([Act::Spawn(vec![Act::Think(SECOND), Act::Crash(u32::MAX)])]);
    world.rest();
    assert!(world.inputs("main")[1].contains("wedged"));
    assert!(!world.store.sessions["main"].tombstoned);
    world.finish();
}

#[test]
fn a_subagents_resend_notice_goes_to_its_parent() {
    let mut world = World::with_gateway();
    world.ask([Act::Spawn(vec![Act::Write])]);
    world.wait_for(|world| world.ledger.effects.len() == 1);
    world.crash();
    world.rest();
    let [_, result] = world.inputs("main")[..] else { panic!("the parent hears once") };
    assert!(result.contains("`write_file`") && result.contains("may have run"), "{result}");
    world.finish();
}

#[test]
fn a_subagents_result_joins_a_queue_that_is_full() {
    let mut world = World::with_gateway();
    world.ask([Act::Spawn(vec![Act::Think(30 * SECOND)]), Act::Think(MINUTE)]);
    world.run_for(SECOND);
    (0..=QUEUED_TURNS).for_each(|_| _ = world.ask([]));
    world.rest();
    let refused = world.clients.iter().filter(|client| matches!(client.answer, Some(Err(_))));
    assert_eq!(refused.count(), 1);
    assert!(world.inputs("main").last().unwrap().starts_with("Subagent"));
    assert!(world.store.turns.values().all(|turn| turn.status() == TurnStatus::Completed));
    world.finish();
}

#[test]
fn a_result_for_a_tombstoned_session_is_recorded_and_starts_no_turn() {
    let mut world = World::with_gateway();
    world.ask([Act::Exec { background: true, lasts: 2 * MINUTE }, Act::Crash(u32::MAX)]);
    world.wait_for(|world| world.store.sessions.values().any(|session| session.tombstoned));
    let requests = world.ledger.requests.len();
    world.rest();
    assert!(world.inputs("main")[1].starts_with("Background command"));
    assert_eq!(world.ledger.requests.len(), requests);
    world.finish();
}

#[test]
fn a_continuation_for_a_replaced_session_is_recorded_and_starts_no_turn() {
    let mut world =
        World::without_gateway().and_gateway(Host { supervised: false, ..Host::default() });
    world.ask([Act::Restart { update: false }]);
    world.wait_for(|world| world.gateways().is_empty());
    let (session, keep_history, only_tombstoned) = ("main".into(), false, false);
    world.operate(Operation::ResetSession { session, keep_history, only_tombstoned });
    world.run_for(SECOND);
    world.start_gateway(0);
    world.rest();
    assert_eq!((world.inputs("main").len(), world.ledger.requests.len()), (2, 1));
    world.finish();
}

#[test]
fn new_ends_the_running_turn_its_queue_and_its_children() {
    let mut world = World::with_gateway();
    let command = Act::Exec { background: true, lasts: HOUR };
    world.ask([command, Act::Spawn(vec![Act::Think(HOUR)]), Act::Think(HOUR)]);
    world.run_for(SECOND);
    world.ask([]);
    world.run_for(5 * SECOND);
    world.send_text("main", admin(), "/new".to_owned());
    world.rest();
    let stopped = world.store.turns.values().filter(|turn| turn.status() == TurnStatus::Stopped);
    assert_eq!((stopped.count(), world.store.turns.len()), (3, 4));
    let tasks = world.store.tasks.values().map(|task| task.state);
    assert_eq!(Vec::from_iter(tasks), [TaskState::Cancelled; 2]);
    world.finish();
}

#[test]
fn a_message_queued_in_a_subagents_session_does_not_keep_its_result_from_the_parent() {
    let mut world = World::with_gateway();
    world.ask([Act::Spawn(vec![Act::Think(5 * SECOND)])]);
    world.run_for(2 * SECOND);
    world.send_plan(&world.turn("subagent").session, admin(), Vec::new());
    world.rest();
    assert!(world.inputs("main")[1].ends_with(&world.report("subagent").reply));
    assert!(world.store.turns.values().all(|turn| turn.status() == TurnStatus::Completed));
    world.finish();
}

#[test]
fn a_command_that_no_gateway_can_see_is_lost_after_five_minutes_and_not_run_again() {
    let mut world = World::with_gateway();
    world.ask([Act::Exec { background: false, lasts: HOUR }]);
    world.run_for(SECOND);
    world.hosts[0].records += 1;
    world.crash();

    let state = |world: &World| world.store.tasks.values().next().unwrap().state;
    world.run_for(5 * MINUTE - SECOND);
    assert_eq!(state(&world), TaskState::Running);
    world.run_for(10 * SECOND);
    assert_eq!(
        (state(&world), world.turn("main").status()),
        (TaskState::Lost, TurnStatus::NeedsResend)
    );
    world.finish();
}

#[test]
fn gateways_that_come_and_go_do_not_put_off_the_loss_of_a_command() {
    let mut world = World::with_gateway();
    world.ask([Act::Exec { background: true, lasts: HOUR }]);
    world.run_for(5 * SECOND);
    world.hosts[0].records += 1;
    for _ in 0..3 {
        world.crash();
        world.run_for(2 * MINUTE);
    }
    assert!(world.inputs("main").last().unwrap().contains("was lost"));
    world.finish();
}

#[test]
fn a_command_is_not_given_up_while_no_gateway_could_look_for_it() {
    let mut world =
        World::without_gateway().and_gateway(Host { supervised: false, ..Host::default() });
    world.ask([Act::Exec { background: false, lasts: MINUTE }]);
    world.run_for(SECOND);
    world.crash();
    world.run_for(9 * MINUTE);
    world.add_host(Host { records: 1, ..Host::default() });
    world.run_for(4 * MINUTE);
    world.start_gateway(0);
    world.rest();
    assert_eq!(
        (world.turn("main").status(), world.ledger.effects.len()),
        (TurnStatus::Completed, 1)
    );
    world.finish();
}

#[test]
fn a_grace_that_ends_while_every_gateway_is_down_loses_no_command() {
    let mut world = World::with_gateway();
    world.ask([Act::Exec { background: false, lasts: MINUTE }]);
    world.run_for(SECOND);
    world.hosts[0].records = 1;
    world.be_down_for(10 * SECOND);
    world.hosts[0].records = 0;
    world.be_down_for(10 * MINUTE);
    world.rest();
    assert_eq!(world.turn("main").status(), TurnStatus::Completed);
    world.finish();
}

#[test]
fn a_subagent_whose_turn_is_gone_is_lost_at_start_and_its_parent_hears() {
    let mut world = World::with_gateway();
    world.ask([Act::Spawn(vec![Act::Think(HOUR)])]);
    world.run_for(5 * SECOND);
    world.crash_coordinator(SECOND);
    world.store.turns.remove(&world.turn("subagent").id);
    world.rest();
    assert!(world.inputs("main")[1].contains("was lost"));
}

#[test]
fn an_ended_task_is_kept_for_seven_days() {
    let mut world = World::with_gateway();
    world.ask([Act::Exec { background: false, lasts: 5 }]);
    world.rest();
    world.skip(7 * DAY - HOUR);
    assert_eq!(world.store.tasks.len(), 1);
    world.skip(2 * HOUR);
    assert_eq!(world.store.tasks.len(), 0);
    world.finish();
}

#[test]
fn a_key_returns_its_first_reply_after_seven_days_a_restart_and_new() {
    let mut world = World::with_gateway();
    let first = world.ask([]);
    world.rest();
    world.send_text("main", admin(), "/new".to_owned());
    world.rest();
    world.be_down_for(7 * DAY + HOUR);
    world.crash_coordinator(SECOND);

    let again = world.repeat_client(first);
    world.rest();
    assert_eq!(world.clients[again].answer, Some(Ok(world.report("main"))));
    assert_eq!((world.store.turns.len(), world.ledger.requests.len()), (2, 1));
    world.finish();
}

#[test]
fn a_restart_is_reported_and_continued_once() {
    let mut world = World::with_gateway();
    world.ask([Act::Restart { update: false }]);
    world.rest();
    world.be_down_for(20 * MINUTE);
    assert_eq!(world.notices("main", NoticeKind::Report), ["The gateway has restarted."]);
    assert_eq!(world.inputs("main").len(), 2);
    world.finish();
}

#[test]
fn a_gateway_that_is_not_back_in_ten_minutes_is_reported_once() {
    let mut world =
        World::without_gateway().and_gateway(Host { supervised: false, ..Host::default() });
    world.ask([Act::Restart { update: false }]);
    world.run_for(10 * MINUTE - SECOND);
    assert_eq!(world.store.sentinels.values().next().unwrap().phase, Phase::Applied);

    world.run_for(3 * SECOND);
    world.start_gateway(0);
    world.rest();
    let [report] = world.notices("main", NoticeKind::Report)[..] else { panic!("it is told once") };
    assert!(report.contains("did not come back"), "{report}");
    world.finish();
}

#[test]
fn the_agent_gets_three_restarts_in_ten_minutes() {
    let mut world = World::with_gateway();
    let restart = |world: &mut World| {
        world.ask([Act::Restart { update: false }]);
        world.rest();
        world.store.sentinels.len()
    };
    assert_eq!([(); 4].map(|()| restart(&mut world)), [1, 2, 3, 3]);
    world.skip(10 * MINUTE);
    assert_eq!(restart(&mut world), 4);
    world.finish();
}
