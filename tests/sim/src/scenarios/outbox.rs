//! Sends that fail, expire or are in doubt.

use resurgo_core::{coordinator::Operation, notices::REPLY_MAY_BE_MISSING, state::Sending};
use resurgo_proto::{ReplyMode, Settlement, TurnStatus};

use super::*;
use crate::world::Fault;

impl World {
    fn with_chat(settlement: Settlement, reply_mode: ReplyMode) -> Self {
        let mut world = Self::without_gateway();
        world.add_platform(settlement, reply_mode);
        world.and_gateway(Host::default())
    }

    fn chat(&mut self, plan: impl Into<Vec<Act>>) {
        self.write_in_chat(0, "owner", None, plan.into());
    }

    /// The first word of each message in the chat.
    fn shown(&self) -> Vec<&str> {
        let texts = self.platforms[0].posts.iter().map(|post| post.text.as_str());
        let short = texts.map(|text| if text == REPLY_MAY_BE_MISSING { "Warning" } else { text });
        short.filter_map(|text| text.split([' ', '.']).next()).collect()
    }

    fn rows(&self) -> Vec<Sending> {
        self.store.deliveries.values().map(|row| row.state).collect()
    }
}

#[test]
fn a_reply_is_retried_for_twelve_hours_and_then_held_until_an_operator_retries_it() {
    for (outage, is_held) in [(12 * HOUR - 5 * MINUTE, false), (12 * HOUR, true)] {
        let mut world = World::with_chat(Settlement::None, ReplyMode::Auto);
        world.faults.lasting.push(Fault::PlatformDown);
        world.chat([]);
        world.run_for(MINUTE);
        world.skip(outage);
        world.faults.lasting.clear();
        world.rest();
        if is_held {
            assert_eq!((world.shown(), world.rows()), (vec![], vec![Sending::Dead]));
            world.operate(Operation::RetryDelivery(*world.store.deliveries.keys().next().unwrap()));
            world.rest();
        }
        assert_eq!((world.shown(), world.rows()), (vec!["Reply"], vec![]));
        world.finish();
    }
}

#[test]
fn the_pauses_between_failed_sends_grow_to_a_minute() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::Auto);
    world.faults.lasting.push(Fault::PlatformDown);
    world.chat([]);
    let tries = |world: &World| world.store.deliveries.values().next().unwrap().epoch.0;
    world.run_for(2 * MINUTE);
    let early = tries(&world);
    world.run_for(10 * MINUTE);
    assert_eq!((early, tries(&world) - early), (9, 10));
    world.faults.lasting.clear();
    world.run_for(MINUTE + SECOND);
    assert_eq!(world.shown(), ["Reply"]);
    world.finish();
}

#[test]
fn a_hundred_expired_replies_are_held_and_none_goes_out() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::Auto);
    world.faults.lasting.push(Fault::PlatformDown);
    (0..100).for_each(|_| world.write_in_chat(0, "owner", Some("/help"), Vec::new()));
    world.wait_for(|world| world.rows() == [Sending::Pending; 100] && world.clock().0 % 1000 > 500);
    world.be_down_for(15 * HOUR);
    world.faults.lasting.clear();
    world.rest();
    assert_eq!((world.shown(), world.rows()), (vec![], vec![Sending::Dead; 100]));
    world.finish();
}

#[test]
fn a_send_in_doubt_is_settled_in_its_platforms_own_way() {
    for (settlement, fault, shown, rows) in [
        (Settlement::ByKey, Fault::SendUnanswered, vec!["Reply"], vec![]),
        (Settlement::ByKey, Fault::SendLost, vec!["Reply"], vec![]),
        (Settlement::ByHistory, Fault::SendUnanswered, vec!["Reply"], vec![]),
        (Settlement::ByHistory, Fault::SendLost, vec!["Warning"], vec![Sending::Unknown]),
        (Settlement::None, Fault::SendUnanswered, vec!["Reply", "Warning"], vec![Sending::Unknown]),
        (Settlement::None, Fault::SendLost, vec!["Warning"], vec![Sending::Unknown]),
    ] {
        let mut world = World::with_chat(settlement, ReplyMode::Auto);
        world.faults.next.push(fault);
        world.chat([]);
        world.rest();
        assert_eq!((world.shown(), world.rows()), (shown, rows), "{settlement:?}, {fault:?}");
        world.finish();
    }
}

#[test]
fn a_key_is_not_trusted_outside_its_window() {
    let mut world = World::with_chat(Settlement::ByKey, ReplyMode::Auto);
    world.chat([]);
    world.wait_for(|world| world.shown().len() == 1);
    world.be_down_for(HOUR);
    world.rest();
    assert_eq!((world.shown(), world.rows()), (vec!["Reply", "Warning"], vec![Sending::Unknown]));
    world.finish();
}

#[test]
fn a_warning_that_is_itself_in_doubt_is_tried_once_more() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::Auto);
    world.faults.lasting.push(Fault::SendUnanswered);
    world.chat([]);
    world.rest();
    assert_eq!(world.shown(), ["Reply", "Warning", "Warning"]);
    world.finish();
}

#[test]
fn a_late_receipt_settles_a_send_that_was_given_up() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::Auto);
    world.chat([]);
    world.wait_for(|world| world.shown().len() == 1);
    world.cut_off(world.gateways()[0], MINUTE);
    world.add_host(Host::default());
    world.wait_for(|world| world.rows() == [Sending::Unknown]);
    world.rest();
    assert_eq!(world.rows(), []);
    world.finish();
}

#[test]
fn a_terminal_message_completes_its_turn_only_with_a_receipt() {
    for (faults, shown, status) in [
        (vec![], vec!["News"], TurnStatus::Completed),
        (vec![Fault::SendUnanswered], vec!["News", "This"], TurnStatus::NeedsResend),
        (vec![Fault::SendRefused], vec!["The"], TurnStatus::Completed),
    ] {
        let mut world = World::with_chat(Settlement::None, ReplyMode::MessageTool);
        world.faults.next = faults;
        world.chat([Act::Say { terminal: true }]);
        world.rest();
        assert_eq!((world.shown(), world.turn("telegram").status()), (shown, status));
        world.finish();
    }
}

#[test]
fn a_progress_message_does_not_complete_an_interrupted_turn() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::MessageTool);
    world.chat([Act::Say { terminal: false }, Act::Crash(1), Act::Say { terminal: true }]);
    world.rest();
    assert_eq!(world.decisions(world.turn("telegram").id), ["resume"]);
    assert_eq!(world.shown(), ["News", "News"]);
    world.finish();
}

#[test]
fn the_host_sends_the_final_text_of_a_restart_safe_turn_that_may_not_use_the_message_tool() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::MessageTool);
    let script = Act::Script { restart_safe: true, lasts: MINUTE };
    world.chat([script, Act::Crash(1), Act::Say { terminal: true }]);
    world.rest();
    assert_eq!(world.decisions(world.turn("telegram").id), ["resume_restart_safe"]);
    assert_eq!(world.shown(), ["Reply"]);
    world.finish();
}

#[test]
fn a_delivered_message_is_progress_and_renews_the_budget() {
    let mut world = World::with_chat(Settlement::None, ReplyMode::Auto);
    world.chat([Act::Say { terminal: false }, Act::Crash(3)]);
    world
        .wait_for(|world| world.find_turn("telegram").is_some_and(|it| it.progress.responses == 1));
    world.crash();
    world.rest();
    let turn = world.turn("telegram");
    assert_eq!((turn.budget.total, turn.status()), (4, TurnStatus::Completed));
    world.finish();
}

#[test]
fn a_clock_that_goes_back_over_a_restart_does_not_give_two_messages_one_key() {
    let mut world = World::with_chat(Settlement::ByKey, ReplyMode::Auto);
    let earlier = world.clock() - Duration::from_mins(1);
    world.chat([]);
    world.run_for(SECOND);
    world.set_clock(earlier);
    world.chat([Act::Say { terminal: false }]);
    world.wait_for(|world| world.shown().len() == 2 && world.rows().is_empty());
    world.crash_coordinator(SECOND);
    world.rest();
    assert_eq!(world.shown(), ["Reply", "News", "Reply"]);
    world.finish();
}
