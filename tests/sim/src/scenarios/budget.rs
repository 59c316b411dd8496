//! Attempts, waves and tombstones.

use resurgo_core::{budget::Trial, coordinator::Operation, state::TurnState};
use resurgo_proto::{ErrorReason, ScheduleChange, TurnStatus};

use super::*;

const FOR_EVER: u32 = u32::MAX;

#[test]
fn a_turn_that_kills_its_gateway_every_time_takes_none_of_200_others_with_it() {
    for (seed, gateways, place) in [(0, 1, 0), (1, 1, 100), (2, 1, 200), (3, 2, 50), (4, 3, 150)] {
        let mut world = World::new(seed, Settings::default(), false);
        (0..gateways).for_each(|_| _ = world.add_host(Host::default()));
        world.run_for(SECOND);
        for index in 0..=200 {
            let act = if index == place { Act::Crash(FOR_EVER) } else { Act::Think(5 * SECOND) };
            world.send_plan(&format!("s{index}"), admin(), vec![act]);
        }
        world.rest();

        let tombstoned = world.store.sessions.values().filter(|session| session.tombstoned);
        assert_eq!(Vec::from_iter(tombstoned.map(|it| &*it.key)), [format!("s{place}")]);
        let completed =
            world.store.turns.values().filter(|it| it.status() == TurnStatus::Completed);
        assert_eq!(completed.count(), 200);
        assert!(world.ledger.attempts.len() > 60, "the others were interrupted too");
        world.finish();
    }
}

#[test]
fn a_turn_that_makes_progress_or_waits_between_its_kills_takes_no_other_with_it() {
    let command = Act::Exec { background: false, lasts: 2 * SECOND };
    let plans = [
        vec![Act::Crash(3), Act::Crash(FOR_EVER)],
        vec![Act::Crash(3), command.clone(), Act::Crash(FOR_EVER)],
        vec![Act::Crash(3); 4],
        vec![Act::Crash(1); 10],
        Vec::from_iter((0..10).flat_map(|_| [Act::Crash(1), command.clone()])),
    ];
    // The others outlast every kill, and they too make progress and wait in between.
    let slow = [Act::Think(15 * SECOND), command, Act::Think(SECOND), Act::Think(15 * SECOND)];
    for (plan, seed) in plans.iter().flat_map(|plan| (0..30).map(move |seed| (plan, seed))) {
        let mut world = World::new(seed, Settings::default(), false);
        (0..=seed % 2).for_each(|_| _ = world.add_host(Host::default()));
        world.run_for(SECOND);
        for index in 0..10 {
            let plan = if index == seed % 10 { plan.clone() } else { slow.to_vec() };
            world.send_plan(&format!("s{index}"), admin(), plan);
        }
        world.rest();

        let tombstoned = world.store.sessions.values().filter(|session| session.tombstoned);
        let tombstoned = Vec::from_iter(tombstoned.map(|it| &*it.key));
        assert_eq!(tombstoned, [format!("s{}", seed % 10)], "seed {seed} of {plan:?}");
        world.finish();
    }
}

#[test]
fn first_attempts_go_together_second_ones_in_waves_and_third_ones_alone() {
    let mut world = World::with_gateway();
    for index in 0..100 {
        world.send_plan(&format!("s{index}"), admin(), vec![Act::Think(MINUTE)]);
    }
    let running = |world: &World, kind| {
        let is_kind =
            |turn: &&Turn| matches!(turn.state, TurnState::Owned { trial, .. } if trial == kind);
        world.store.turns.values().filter(is_kind).count()
    };
    world.wait_for(|world| running(world, None) == 100);

    world.crash();
    world.wait_for(|world| running(world, Some(Trial::Together)) > 0);
    assert_eq!(running(&world, Some(Trial::Together)), 100);
    world.run_for(SECOND);

    world.crash();
    world.wait_for(|world| running(world, Some(Trial::InWave)) > 0);
    world.run_for(9 * SECOND);
    assert_eq!(running(&world, Some(Trial::InWave)), 10);
    world.run_for(2 * SECOND);
    assert_eq!(running(&world, Some(Trial::InWave)), 20, "a place is freed after 10 s");

    world.crash();
    world.wait_for(|world| running(world, Some(Trial::Alone)) > 0);
    assert_eq!((running(&world, Some(Trial::Alone)), running(&world, Some(Trial::InWave))), (1, 0));
    assert!(
        world.store.turns.values().all(|turn| turn.budget.total >= 2),
        "third attempts go last"
    );
    world.run_for(10 * MINUTE);
    world.finish();
}

#[test]
fn progress_frees_a_place_in_the_wave_at_once() {
    let mut world = World::with_gateway();
    for index in 0..16 {
        let plan = vec![Act::Think(2 * SECOND), Act::Think(MINUTE)];
        world.send_plan(&format!("s{index}"), admin(), plan);
    }
    let charged = |world: &World, times| {
        world.store.turns.values().filter(|turn| turn.budget.total == times).count()
    };
    world.wait_for(|world| world.ledger.requests.len() == 16);
    world.crash();
    world.wait_for(|world| charged(world, 1) == 16);
    world.crash();
    world.wait_for(|world| charged(world, 2) > 0);
    assert_eq!(charged(&world, 2), 4);
    world.run_for(3 * SECOND);
    assert_eq!(charged(&world, 2), 8);
    world.finish();
}

#[test]
fn a_scheduled_run_stays_off_the_gateway_of_a_last_attempt_until_that_makes_progress() {
    // The breaker would hold the run back too.
    let settings = Settings { breaker_boots: 100, ..Settings::default() };
    let mut world = World::new(0, settings, false).and_gateway(Host::default());
    world.ask([Act::Think(MINUTE), Act::Think(MINUTE)]);
    for _ in 0..3 {
        world.run_for(5 * SECOND);
        world.crash();
    }
    world.wait_for(|world| world.turn("main").budget.cycle == 3);
    let mut job = world.schedule_request("other", Vec::new());
    job.every = "1h".to_owned();
    world.operate(Operation::AddSchedule(job));
    world.wait_for(|world| !world.store.schedules.is_empty());
    let job = *world.store.schedules.keys().next().unwrap();
    world.operate(Operation::ChangeSchedule(job, ScheduleChange::Run));

    world.run_for(50 * SECOND);
    assert_eq!(world.turn("cron:").status(), TurnStatus::Queued);
    world.run_for(20 * SECOND);
    assert_eq!(world.turn("cron:").status(), TurnStatus::Completed);
    world.operate(Operation::ChangeSchedule(job, ScheduleChange::Remove));
    world.finish();
}

#[test]
fn three_attempts_share_a_dispatch_id_and_end_in_one_tombstone_that_new_replaces() {
    let mut world = World::with_gateway();
    world.ask([Act::Crash(FOR_EVER)]);
    world.wait_for(|world| world.store.turns.len() == 1);
    world.ask([]);
    world.rest();

    let turn = world.turn("main");
    assert_eq!(world.decisions(turn.id), ["resume", "resume", "resume", "tombstone"]);
    assert!(world.ledger.attempts.iter().all(|attempt| attempt.dispatch == turn.dispatch.0));
    assert_eq!(world.notices("main", NoticeKind::Tombstone).len(), 1);
    assert!(world.store.turns.values().all(|turn| turn.status() == TurnStatus::Abandoned));

    let refused = world.ask([]);
    world.rest();
    let refusal = world.clients[refused].answer.clone().unwrap().unwrap_err();
    assert_eq!(refusal.reason, ErrorReason::SessionTombstoned);

    world.send_text("main", admin(), "/new".to_owned());
    world.rest();
    world.ask([]);
    world.rest();
    assert_eq!(world.store.turns.values().last().unwrap().status(), TurnStatus::Completed);
    world.finish();
}

#[test]
fn progress_renews_the_budget_up_to_nine_attempts_in_all() {
    for (crashes, status) in [(9, TurnStatus::Completed), (10, TurnStatus::Abandoned)] {
        let mut world = World::with_gateway();
        world.ask(vec![Act::Crash(1); crashes]);
        world.rest();
        let turn = world.turn("main");
        assert_eq!((turn.budget.total, turn.status()), (9, status));
        world.finish();
    }
}

#[test]
fn a_ninth_attempt_stays_alone_after_its_progress_since_that_renews_nothing() {
    let mut world = World::with_gateway();
    let command = Act::Exec { background: false, lasts: 2 * MINUTE };
    world.send_plan("other", admin(), vec![Act::Crash(3), command, Act::Crash(1)]);
    world.wait_for(|world| world.ledger.effects.len() == 1);
    world.ask([vec![Act::Crash(1); 9], vec![Act::Think(5 * MINUTE)]].concat());
    world.rest();
    assert!(world.store.turns.values().all(|turn| turn.status() == TurnStatus::Completed));
    world.finish();
}

#[test]
fn an_attempt_that_crosses_its_gateways_goodbye_is_refunded() {
    let mut world = World::with_gateway();
    world.ask([Act::Crash(1)]);
    world.wait_for(|world| world.find_turn("main").is_some_and(|turn| turn.budget.total == 1));
    world.drain(world.gateways()[0], true);
    world.rest();
    let statuses = world.store.recoveries.iter().map(|recovery| &recovery.event.status);
    assert_eq!(Vec::from_iter(statuses), ["started", "refunded", "started", "completed"]);
    assert_eq!(world.turn("main").budget.total, 1);
    world.finish();
}

#[test]
fn a_handover_and_a_coordinator_restart_are_no_interruption() {
    let mut world = World::with_gateway();
    let first = world.gateways()[0];
    world.ask([Act::Think(20 * SECOND), Act::Think(20 * SECOND)]);
    world.run_for(SECOND);
    world.crash_coordinator(15 * SECOND);
    world.add_host(Host::default());
    world.drain(first, false);
    world.rest();

    let turn = world.turn("main");
    assert_eq!((turn.status(), turn.epoch.0, turn.budget.total), (TurnStatus::Completed, 2, 0));
    assert_eq!(world.ledger.requests.len(), 3, "no model call is repeated");
    world.finish();
}

#[test]
fn three_deaths_trip_the_breaker_until_five_minutes_have_passed() {
    let mut world = World::without_gateway();
    world.add_platform(resurgo_proto::Settlement::None, resurgo_proto::ReplyMode::Auto);
    let mut world = world.and_gateway(Host::default());
    (0..3).for_each(|_| world.be_down_for(5 * SECOND));
    world.write_in_chat(0, "owner", None, Vec::new());
    world.ask([]);

    world.run_for(4 * MINUTE);
    assert_eq!(world.report("main").status(), TurnStatus::Completed);
    assert!(world.find_turn("telegram").is_none());
    world.run_for(MINUTE);
    assert_eq!(world.report("telegram").status(), TurnStatus::Completed);
    world.finish();
}
