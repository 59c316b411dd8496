//! Authority: who may use a session, and what work inherits from its creator.

use resurgo_proto::{Claim, ReplyMode, Role, Source};

use crate::{ids::TaskId, refusal::Refused};

const SYSTEM_PREFIXES: [&str; 6] =
    ["telegram:", "slack:", "matrix:", "webhook:", "cron:", "subagent:"];

pub fn is_owner(claim: &Claim) -> bool {
    matches!(claim.role(), Role::Admin | Role::Owner)
}

pub fn is_from_a_person(claim: &Claim) -> bool {
    matches!(claim.source(), Source::Api | Source::Channel | Source::Acp | Source::Standalone)
}

pub fn speaks_by_tool(claim: &Claim) -> bool {
    claim.reply_mode() == ReplyMode::MessageTool
}

/// A subagent or cron run reports by its final text, whatever its creator's reply mode.
pub fn replies_by_tool(claim: &Claim) -> bool {
    speaks_by_tool(claim) && claim.run == 0
}

/// Whether only an owner reads the replies, so that the agent's private notes may be in its prompt.
pub fn is_private(claim: &Claim) -> bool {
    is_owner(claim) && claim.direct
}

pub fn is_cron(claim: &Claim) -> bool {
    matches!(claim.source(), Source::Recurring | Source::OneShot)
}

pub fn is_system_session(key: &str) -> bool {
    SYSTEM_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// `open_to_chat` is `None` for a session that does not exist yet.
pub fn check_access(role: Role, key: &str, open_to_chat: Option<bool>) -> Result<(), Refused> {
    let allowed = match role {
        Role::Admin | Role::Owner | Role::Guest => true,
        Role::Chat => open_to_chat.unwrap_or_else(|| !is_system_session(key)),
        Role::Unspecified => false,
    };
    if allowed {
        return Ok(());
    }
    Err(Refused::forbidden(format!(
        "the session {key:?} needs the admin token; use that, or another session key"
    )))
}

/// The `active_work_kind` of logs and metrics.
pub fn work_kind(claim: &Claim) -> &'static str {
    match claim.source() {
        Source::Subagent => "subagent",
        Source::Recurring | Source::OneShot => "cron",
        Source::Acp => "acp",
        Source::Standalone => "standalone",
        _ => "main",
    }
}

/// For a turn that the system starts in the session of the creator's own person.
pub(crate) fn at_home(creator: &Claim, source: Source) -> Claim {
    Claim {
        source: source.into(),
        run: 0,
        origin: String::new(),
        pinned_boot: 0,
        ..creator.clone()
    }
}

/// For the turn that brings a task's result to its creator. It stays part of the creator's run.
pub(crate) fn for_result(creator: &Claim) -> Claim {
    if creator.run == 0 { at_home(creator, Source::TaskResult) } else { creator.clone() }
}

/// For the first turn of a subagent or cron run, which works for the person in `origin`.
pub(crate) fn for_run(creator: &Claim, source: Source, run: TaskId, origin: &str) -> Claim {
    Claim {
        run: run.0,
        origin: origin.to_owned(),
        depth: creator.depth + u32::from(source == Source::Subagent),
        ..at_home(creator, source)
    }
}
