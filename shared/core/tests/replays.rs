//! Which open calls may run without an intent, and so again after a crash.

use resurgo_core::{
    journal::Progress,
    policy::{Authority, Policy, Server},
    step::{self, Step, next_step},
};
use resurgo_proto::{
    CallOutcome, Claim, Entry, Intent, ModelResponse, Role, ToolCall, entry::Body, write,
};

const TOOL: &str = "shop__find";

/// The step for a call that was stored as replay-safe or not, under a config that says so or not.
fn step_of(stored_safe: bool, listed_safe: bool) -> Step {
    let (id, name, arguments) = ("call".to_owned(), TOOL.to_owned(), "{}".to_owned());
    let call = ToolCall { id, name, arguments, replay_safe: stored_safe, ..ToolCall::default() };
    let body = Some(Body::Response(ModelResponse { calls: vec![call], ..Default::default() }));
    let mut progress = Progress::after_input(1);
    progress.record(&Entry { number: 2, body, ..Entry::default() });

    let replay_safe = Vec::from_iter(listed_safe.then(|| TOOL.to_owned()));
    let server = Server { prefix: "shop__".to_owned(), allow: vec![TOOL.to_owned()], replay_safe };
    let policy = Policy { servers: vec![server], ..Policy::default() };
    let claim = Claim { role: Role::Admin.into(), ..Claim::default() };
    next_step(&progress, Authority { policy: &policy, claim: &claim, restart_safe: false }, false)
}

#[test]
fn a_call_is_replayed_only_if_it_was_stored_as_safe_and_is_still_listed() {
    assert!(matches!(step_of(true, true), Step::RunTool(_)));

    let intent = Body::Intent(Intent { call_id: "call".to_owned() });
    assert_eq!(step_of(false, true), Step::Commit(step::append(intent)));

    let step = step_of(true, false);
    let Step::Commit(write::Step::Append(Entry { body: Some(Body::Result(result)), .. })) = step
    else {
        panic!("{step:?}")
    };
    assert_eq!(result.outcome(), CallOutcome::MayHaveRun);
}
