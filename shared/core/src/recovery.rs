//! The recovery table: what becomes of an interrupted turn.

use resurgo_proto::{Abilities, Hook, Source};

use crate::{
    catalog::Builtin,
    claim,
    journal::{CallPhase, HookPhase, Progress},
    settings::Settings,
    state::{Turn, TurnState},
    time::Time,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interruption {
    /// The owner's last sign of life.
    pub at: Time,
    pub tail: Tail,
}

/// What an interrupted turn's journal ended in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    Input,
    ToolResult,
    OpenCall,
    UnknownEffect,
    Approval,
    Reply,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing resumes.
    Hold,
    Complete,
    /// Settle it as failed, for this reason.
    Fail(Failure),
    Resend(Resend),
    KeepWaiting,
    /// The rest of the table depends on the gateway that would run it.
    AwaitGateway,
    Tombstone,
    Resume {
        restart_safe: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    OtherOwner,
    SubagentTooOld,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resend {
    /// Names the effect.
    UnknownEffect(String),
    NoMessageAuthority,
    StaleApproval,
    HookGate,
}

/// The first row that fits decides.
pub fn decide(
    turn: &Turn,
    tombstoned: bool,
    gateway: Option<&Abilities>,
    settings: &Settings,
    now: Time,
) -> Decision {
    let Turn { claim, progress, .. } = turn;
    let waits = matches!(turn.state, TurnState::Waiting(_));
    // While a turn waits, its task or its send is still in someone's care.
    let unknown = unknown_effect(progress).filter(|_| !waits);
    let stale = progress.approval().is_some_and(|(_, expires)| expires <= now);
    let age = now.since(turn.interruption.map_or(now, |interruption| interruption.at));

    if tombstoned {
        return Decision::Hold;
    }
    if progress.finish.is_some() {
        return Decision::Complete;
    }
    if !waits && matches!(claim.source(), Source::Acp | Source::Recurring | Source::Standalone) {
        return Decision::Fail(Failure::OtherOwner);
    }
    if let Some(effect) = unknown.clone().filter(|_| !settings.inspect_unknown_effects) {
        return Decision::Resend(Resend::UnknownEffect(effect));
    }
    if claim::speaks_by_tool(claim) && claim.route.is_none() {
        return Decision::Resend(Resend::NoMessageAuthority);
    }
    if waits {
        return if stale { Decision::Resend(Resend::StaleApproval) } else { Decision::KeepWaiting };
    }
    if claim.source() == Source::Subagent && age > settings.subagent_max_age {
        return Decision::Fail(Failure::SubagentTooOld);
    }
    let Some(gateway) = gateway else { return Decision::AwaitGateway };
    if gateway.hook.as_ref().is_some_and(|hook| !passes_gate(turn, hook)) {
        return Decision::Resend(unknown.map_or(Resend::HookGate, Resend::UnknownEffect));
    }
    if turn.budget.is_spent(settings.max_attempts) {
        return Decision::Tombstone;
    }
    let restart_safe = turn.restart_safe || unknown.is_some() || in_restart_safe_run(progress);
    Decision::Resume { restart_safe }
}

/// The effect that may or may not have happened, in words.
pub(crate) fn unknown_effect(progress: &Progress) -> Option<String> {
    if progress.hook == HookPhase::Calling {
        return Some("the `before_agent_reply` hook".to_owned());
    }
    if let Some(open) = progress.current().filter(|open| open.phase == CallPhase::Started) {
        return Some(crate::notices::describe_call(&open.call));
    }
    let unsafe_run = progress.live_run.as_ref().is_some_and(|run| !run.restart_safe);
    unsafe_run.then(|| "a `code_exec` script".to_owned())
}

fn in_restart_safe_run(progress: &Progress) -> bool {
    let starting = progress.current().is_some_and(|open| {
        open.call.replay_safe && Builtin::named(&open.call.name) == Some(Builtin::CodeExec)
    });
    starting || progress.live_run.as_ref().is_some_and(|run| run.restart_safe)
}

/// A checkpoint cannot prove that the same hook is loaded now, unless the operator vouches for it.
fn passes_gate(turn: &Turn, installed: &Hook) -> bool {
    if turn.claim.source() == Source::Unspecified {
        return false;
    }
    if !claim::is_from_a_person(&turn.claim) {
        return true;
    }
    match &turn.progress.hook {
        HookPhase::NotCalled => turn.hooked && turn.progress.responses == 0,
        HookPhase::Passed { fingerprint } => {
            !fingerprint.is_empty() && *fingerprint == installed.fingerprint
        }
        HookPhase::Calling | HookPhase::Answered => false,
    }
}

impl Tail {
    pub(crate) fn of(progress: &Progress) -> Self {
        match progress.current() {
            _ if progress.finish.is_some() => Self::Reply,
            _ if unknown_effect(progress).is_some() => Self::UnknownEffect,
            _ if progress.approval().is_some() => Self::Approval,
            Some(_) => Self::OpenCall,
            None if progress.responses > 0 => Self::ToolResult,
            None => Self::Input,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::ToolResult => "tool_result",
            Self::OpenCall => "open_call",
            Self::UnknownEffect => "unknown_effect",
            Self::Approval => "approval",
            Self::Reply => "reply",
        }
    }
}

impl Decision {
    /// The `action` of logs, metrics and `explain`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Complete => "complete",
            Self::Fail(_) => "fail",
            Self::Resend(_) => "resend_notice",
            Self::KeepWaiting | Self::AwaitGateway => "wait",
            Self::Tombstone => "tombstone",
            Self::Resume { restart_safe: false } => "resume",
            Self::Resume { restart_safe: true } => "resume_restart_safe",
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Hold => "it was stopped, or its session is tombstoned",
            Self::Complete => "the reply was already stored",
            Self::Fail(Failure::OtherOwner) => "another owner decides whether it runs again",
            Self::Fail(Failure::SubagentTooOld) => "the subagent was interrupted too long ago",
            Self::Resend(Resend::UnknownEffect(_)) => "an effect may or may not have happened",
            Self::Resend(Resend::NoMessageAuthority) => "no channel claim lets it send its reply",
            Self::Resend(Resend::StaleApproval) => "its approval went stale",
            Self::Resend(Resend::HookGate) => {
                "the installed hook may differ from the one it passed"
            }
            Self::KeepWaiting => "it waits for an approval, a task or a send",
            Self::AwaitGateway => "no gateway has room",
            Self::Tombstone => "every attempt was interrupted too",
            Self::Resume { restart_safe: false } => {
                "every step so far is finished or safe to repeat"
            }
            Self::Resume { restart_safe: true } => "it can go on with replay-safe tools only",
        }
    }
}
