//! What a turn does next. Fresh, resumed and handed-over turns all ask this one function.

use std::sync::Arc;

use resurgo_proto::{
    Bytes, CallOutcome, Entry, HookCall, Intent, ModelResponse, ToolCall, entry::Body, write,
};

use crate::{
    claim,
    journal::{CallPhase, HookPhase, OpenCall, Progress},
    limits::MODEL_STEPS,
    policy::{Authority, Runner},
};

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a step is taken at once, and never kept")]
pub enum Step {
    /// Nothing to do but this write.
    Commit(write::Step),
    /// The hook's intent is committed: call it, and append its result.
    RunHook,
    /// Ask the model, and append its response.
    AskModel,
    /// The call is cleared and, unless it is replay-safe, its intent is committed: run it, and
    /// append its result.
    RunTool(Arc<ToolCall>),
}

/// The coordinator never dispatches a turn with an intent that lacks its outcome, so an intent in
/// `progress` is one that this very owner has just committed.
pub fn next_step(progress: &Progress, authority: Authority<'_>, hook_installed: bool) -> Step {
    if let Some(open) = progress.current() {
        return step_of_call(open, progress, authority);
    }
    if hook_installed && progress.responses == 0 && claim::is_from_a_person(authority.claim) {
        match progress.hook {
            HookPhase::NotCalled => return Step::Commit(append(Body::HookCall(HookCall {}))),
            HookPhase::Calling => return Step::RunHook,
            HookPhase::Passed { .. } | HookPhase::Answered => {}
        }
    }
    if progress.responses >= MODEL_STEPS {
        let reason = format!("it reached the limit of {MODEL_STEPS} model steps; ask it to go on");
        return Step::Commit(write::Step::Fail(reason));
    }
    Step::AskModel
}

fn step_of_call(open: &OpenCall, progress: &Progress, authority: Authority<'_>) -> Step {
    let call = &open.call;
    let refuse = |reason| Step::Commit(refusal(progress, call, reason));
    let verdict = match authority.judge(&call.name, &call.arguments) {
        Ok(verdict) => verdict,
        Err(reason) => return refuse(reason),
    };
    let must_ask = verdict.needs_approval && open.phase == CallPhase::Proposed;
    // A turn that waits gives up its gateway, and a script cannot move with it.
    if progress.live_run.is_some() && (must_ask || verdict.runner == Runner::Durable) {
        return refuse("A script is still running. Call `code_wait` first.".to_owned());
    }

    if must_ask {
        Step::Commit(write::Step::AskApproval(call.id.clone()))
    } else if verdict.runner != Runner::Gateway {
        Step::Commit(write::Step::Delegate(call.id.clone()))
    } else if open.phase == CallPhase::Started || (call.replay_safe && verdict.replay_safe) {
        Step::RunTool(call.clone())
    } else if call.replay_safe {
        // It may have run before, under a config that still called it safe.
        let reason = "The tool is no longer listed as replay-safe, so it was not run again.";
        Step::Commit(append(progress.result(call, CallOutcome::MayHaveRun, reason.to_owned())))
    } else {
        Step::Commit(append(Body::Intent(Intent { call_id: call.id.clone() })))
    }
}

/// Readies a model's response for the journal: each call gets its id, and the record of whether
/// recovery may run it again.
pub fn stamp(
    mut response: ModelResponse,
    setup_hash: Bytes,
    authority: Authority<'_>,
    mut unique_id: impl FnMut() -> String,
) -> Body {
    response.setup_hash = setup_hash;
    for call in &mut response.calls {
        call.id = unique_id();
        let verdict = authority.judge(&call.name, &call.arguments);
        call.replay_safe = verdict.is_ok_and(|verdict| verdict.replay_safe);
    }
    Body::Response(response)
}

/// The write that refuses a call before it starts.
pub fn refusal(progress: &Progress, call: &ToolCall, reason: String) -> write::Step {
    append(progress.result(call, CallOutcome::Failed, reason))
}

pub fn append(body: Body) -> write::Step {
    write::Step::Append(Entry { body: Some(body), ..Entry::default() })
}
