//! Where a turn stands, as a fold over its journal. Both services use this one fold.

use std::{collections::VecDeque, sync::Arc};

use resurgo_proto::{
    Bytes, CallOutcome, Entry, HookOutcome, LiveRun, Notice, NoticeKind, ToolCall, ToolResult,
    TurnStatus, Usage, entry::Body,
};

use crate::{
    catalog::{self, Builtin},
    ids::ApprovalId,
    time::Time,
};

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The number of the turn's last entry.
    pub last: u64,
    /// Calls without a result. They run one at a time, from the front.
    pub open: VecDeque<OpenCall>,
    pub hook: HookPhase,
    pub responses: u32,
    /// The prompt and tool list that the turn began with.
    pub setup_hash: Option<Bytes>,
    pub live_run: Option<LiveRun>,
    /// A call has ended without anyone knowing whether it took effect.
    pub uncertain: bool,
    /// Replay-safe MCP calls that have failed, perhaps after taking effect, and not succeeded since.
    pub failed: Vec<Arc<ToolCall>>,
    /// A message has been delivered with `send_message`.
    pub spoke: bool,
    pub ends_in_note: bool,
    /// Set once nothing is left to run.
    pub finish: Option<Finish>,
    pub usage: Usage,
}

#[derive(Clone, Debug)]
pub struct OpenCall {
    pub call: Arc<ToolCall>,
    pub phase: CallPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallPhase {
    Proposed,
    Asking {
        approval: ApprovalId,
        expires: Time,
    },
    Approved,
    /// Its intent is committed.
    Started,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HookPhase {
    #[default]
    NotCalled,
    Calling,
    Passed {
        fingerprint: String,
    },
    Answered,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finish {
    pub by: Finisher,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finisher {
    Model,
    Hook,
    /// A terminal `send_message` was delivered.
    Receipt,
}

impl Progress {
    /// A turn whose journal holds only its input.
    pub fn after_input(number: u64) -> Self {
        Self { last: number, ..Self::default() }
    }

    /// Takes in the turn's next entry.
    pub fn record(&mut self, entry: &Entry) {
        self.last = entry.number;
        self.ends_in_note = matches!(entry.body, Some(Body::Note(_)));
        let Some(body) = &entry.body else { return };
        if let Some((_, usage)) = usage_of(body) {
            add_usage(&mut self.usage, usage);
        }
        match body {
            Body::Response(response) => {
                self.responses += 1;
                self.setup_hash.get_or_insert_with(|| Bytes::copy_from_slice(&response.setup_hash));
                self.open.extend(response.calls.iter().map(|call| OpenCall {
                    call: Arc::new(call.clone()),
                    phase: CallPhase::Proposed,
                }));
                if response.calls.is_empty() {
                    self.finish(Finisher::Model, &response.text);
                }
            }
            Body::Intent(intent) => self.advance(&intent.call_id, CallPhase::Started),
            Body::ApprovalRequest(request) => {
                let approval = request.approval_id.parse().unwrap_or_default();
                let expires = Time(request.expires_ms);
                self.advance(&request.call_id, CallPhase::Asking { approval, expires });
            }
            Body::ApprovalDecision(decision) if decision.approved => {
                self.advance(&decision.call_id, CallPhase::Approved);
            }
            Body::Result(result) => {
                self.close(result);
                self.live_run.clone_from(&result.live_run);
                self.uncertain |= result.outcome() == CallOutcome::MayHaveRun;
            }
            // No run outlives the gateway that it ran in.
            Body::Note(_) => self.live_run = None,
            Body::HookCall(_) => self.hook = HookPhase::Calling,
            Body::HookResult(result) if result.outcome() == HookOutcome::Pass => {
                self.hook = HookPhase::Passed { fingerprint: result.fingerprint.clone() };
            }
            Body::HookResult(result) => {
                self.hook = HookPhase::Answered;
                self.finish(Finisher::Hook, &result.text);
            }
            Body::Mirror(mirror) => {
                self.spoke = true;
                if mirror.terminal {
                    self.finish(Finisher::Receipt, &mirror.text);
                }
            }
            Body::Input(_) | Body::Notice(_) | Body::Summary(_) | Body::ApprovalDecision(_) => {}
        }
    }

    fn advance(&mut self, call_id: &str, phase: CallPhase) {
        if let Some(open) = self.open.iter_mut().find(|open| open.call.id == call_id) {
            open.phase = phase;
        }
    }

    fn close(&mut self, result: &ToolResult) {
        let index = self.open.iter().position(|open| open.call.id == result.call_id);
        let Some(OpenCall { call, .. }) = index.and_then(|index| self.open.remove(index)) else {
            return;
        };
        if result.outcome() == CallOutcome::Done {
            self.failed.retain(|failed| !is_same_request(failed, &call));
        } else if call.replay_safe && Builtin::named(&call.name).is_none() {
            self.failed.push(call);
        }
    }

    fn finish(&mut self, by: Finisher, text: &str) {
        self.finish = Some(Finish { by, text: text.to_owned() });
    }

    /// The call whose turn it is.
    pub fn current(&self) -> Option<&OpenCall> {
        self.open.front()
    }

    /// The id by which a service tells a repeat of `call`. A tool may be replay-safe only under one
    /// id, so the model's own retry of a failed call goes under the id of its first try.
    pub fn effect_id<'a>(&'a self, call: &'a ToolCall) -> &'a str {
        let first_try = self.failed.iter().find(|failed| is_same_request(failed, call));
        first_try.map_or(&call.id, |first| &first.id)
    }

    /// The approval that the current call waits for, and when it goes stale.
    pub fn approval(&self) -> Option<(ApprovalId, Time)> {
        match self.current()?.phase {
            CallPhase::Asking { approval, expires } => Some((approval, expires)),
            _ => None,
        }
    }

    /// Whether nothing is under way that lives only in the owner's memory.
    pub fn is_at_step_boundary(&self) -> bool {
        let started = self.current().is_some_and(|open| open.phase == CallPhase::Started);
        !started && self.live_run.is_none() && self.hook != HookPhase::Calling
    }

    /// A result for `call` that Resurgo makes itself, and that leaves a Code Mode run as it is.
    pub fn result(&self, call: &ToolCall, outcome: CallOutcome, output: String) -> Body {
        Body::Result(ToolResult {
            call_id: call.id.clone(),
            outcome: outcome.into(),
            output: crate::limits::cut_output(output),
            live_run: self.live_run.clone(),
        })
    }
}

fn is_same_request(one: &ToolCall, other: &ToolCall) -> bool {
    let arguments = |call: &ToolCall| catalog::arguments::<serde_json::Value>(&call.arguments);
    one.name == other.name && arguments(one) == arguments(other)
}

/// The text of an entry that can stand as a turn's reply.
pub fn reply_text(entry: &Entry) -> Option<&str> {
    match entry.body.as_ref()? {
        Body::Response(response) if response.calls.is_empty() => Some(&response.text),
        Body::HookResult(result) if result.outcome() != HookOutcome::Pass => Some(&result.text),
        Body::Mirror(mirror) => Some(&mirror.text),
        Body::Notice(notice) => Some(&notice.text),
        _ => None,
    }
}

/// Whether `/last` would send this entry again.
pub fn is_reply(entry: &Entry) -> bool {
    let is_aside = match &entry.body {
        Some(Body::Notice(notice)) => notice.kind() == NoticeKind::Answer,
        Some(Body::Response(response)) => response.unspoken,
        _ => false,
    };
    !is_aside && reply_text(entry).is_some_and(|text| !text.is_empty())
}

pub fn is_settled(status: TurnStatus) -> bool {
    use TurnStatus::{Abandoned, Completed, Failed, NeedsResend, Stopped};
    matches!(status, Completed | Failed | Stopped | NeedsResend | Abandoned)
}

pub(crate) fn notice(kind: NoticeKind, text: String) -> Body {
    Body::Notice(Notice { kind: kind.into(), text })
}

/// The model and the tokens of the call that made an entry.
pub(crate) fn usage_of(body: &Body) -> Option<(&str, Usage)> {
    match body {
        Body::Response(response) => Some((&response.model, response.usage.unwrap_or_default())),
        Body::Summary(summary) => Some((&summary.model, summary.usage?)),
        _ => None,
    }
}

pub(crate) fn add_usage(sum: &mut Usage, usage: Usage) {
    // The counts come from providers, and must keep fitting the store's signed columns.
    let add = |sum: u64, count: u64| sum + count.min(u32::MAX.into());
    sum.input_tokens = add(sum.input_tokens, usage.input_tokens);
    sum.output_tokens = add(sum.output_tokens, usage.output_tokens);
    sum.cached_tokens = add(sum.cached_tokens, usage.cached_tokens);
}
