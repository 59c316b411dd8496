//! Every failpoint, with the least that a user must do to reach it.

use std::{collections::BTreeSet, fmt, fs, path::Path};

use anyhow::Result;
use resurgo_storm::Errand;
use resurgo_test_support::platforms::{Fault, Kind};

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) point: String,
    pub(super) action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Run(Errand),
    Say(Kind, Errand),
    /// Talks to an agent that has a hook.
    Hook,
    FailUpdate,
    FailSend(Fault),
    KillGateway,
    StopGateway,
    DeleteSession,
}

const GATEWAY: &[(&str, Action)] = &[
    ("gateway.before_admit", Action::Run(Errand::Talk)),
    ("gateway.before_answer", Action::Run(Errand::Talk)),
    ("gateway.before_accept", Action::Run(Errand::Talk)),
    ("gateway.after_accept", Action::Run(Errand::Talk)),
    ("gateway.before_hook", Action::Hook),
    ("gateway.after_hook", Action::Hook),
    ("gateway.before_model", Action::Run(Errand::Talk)),
    ("gateway.after_model", Action::Run(Errand::Delegate)),
    ("gateway.before_safe_tool", Action::Run(Errand::List)),
    ("gateway.after_safe_tool", Action::Run(Errand::Quote)),
    ("gateway.after_safe_tool", Action::Run(Errand::SafeScript)),
    ("gateway.before_unsafe_tool", Action::Run(Errand::Refund)),
    ("gateway.after_unsafe_tool", Action::Run(Errand::Edit)),
    ("gateway.after_unsafe_tool", Action::Run(Errand::Script)),
    ("gateway.after_unsafe_tool", Action::Run(Errand::Delegate)),
    ("gateway.after_unsafe_tool", Action::Run(Errand::Schedule)),
    ("gateway.restart_requested", Action::Run(Errand::Restart)),
    ("gateway.restart_applying", Action::Run(Errand::Restart)),
    ("gateway.restart_changed", Action::Run(Errand::Restart)),
    ("gateway.restart_applied", Action::Run(Errand::Restart)),
    ("gateway.before_drain", Action::StopGateway),
    ("gateway.before_goodbye", Action::StopGateway),
    ("gateway.after_goodbye", Action::StopGateway),
    ("file-before-rename", Action::Run(Errand::Edit)),
    ("task-before-job", Action::Run(Errand::Command)),
    ("task-after-job", Action::Run(Errand::Command)),
    ("task-before-report", Action::Run(Errand::Background)),
    ("keeper-before-record", Action::Run(Errand::Command)),
    ("keeper-after-record", Action::Run(Errand::Background)),
    ("keeper-before-outcome", Action::Run(Errand::Command)),
    ("channel-after-send", Action::Say(Kind::Telegram, Errand::Speak)),
];

/// Each is swept on every platform that has it.
const CHANNELS: &[(&str, &[Kind])] = &[
    ("channel-before-store", &[Kind::Telegram, Kind::Slack, Kind::Matrix, Kind::Webhook]),
    ("channel-after-store", &[Kind::Telegram, Kind::Slack, Kind::Matrix, Kind::Webhook]),
    ("channel-before-ack", &[Kind::Telegram, Kind::Slack, Kind::Matrix, Kind::Webhook]),
    ("channel-after-ack", &Kind::CHATS),
    ("channel-before-send", &Kind::ALL),
    ("channel-after-send", &Kind::ALL),
];

/// What a commit can hold. Each is swept before the commit and after it.
const COMMITS: &[(&str, Action)] = &[
    ("input", Action::Run(Errand::Talk)),
    ("response", Action::Run(Errand::Trespass)),
    ("intent", Action::Run(Errand::Pay)),
    ("result", Action::Run(Errand::Pay)),
    ("result", Action::Run(Errand::Command)),
    ("notice", Action::Run(Errand::Fail)),
    ("summary", Action::Run(Errand::Overflow)),
    ("approval_request", Action::Run(Errand::Refund)),
    ("approval_decision", Action::Run(Errand::Refund)),
    ("hook_call", Action::Hook),
    ("hook_result", Action::Hook),
    ("task", Action::Run(Errand::Background)),
    ("task", Action::Run(Errand::Delegate)),
    ("schedule", Action::Run(Errand::Schedule)),
    ("note", Action::KillGateway),
    ("recovery", Action::KillGateway),
    ("erase", Action::DeleteSession),
    ("cursor", Action::Say(Kind::Telegram, Errand::Talk)),
    ("pending", Action::FailSend(Fault::RateLimit(0))),
    ("sending", Action::Say(Kind::Telegram, Errand::Talk)),
    ("receipt", Action::Say(Kind::Telegram, Errand::Talk)),
    ("mirror", Action::Say(Kind::Telegram, Errand::Speak)),
    ("dead_letter", Action::FailSend(Fault::Refuse)),
    ("sentinel_requested", Action::Run(Errand::Restart)),
    ("sentinel_applying", Action::Run(Errand::Restart)),
    ("sentinel_applied", Action::Run(Errand::Restart)),
    ("sentinel_done", Action::Run(Errand::Restart)),
    ("sentinel_failed", Action::FailUpdate),
];

pub(super) fn cases() -> Vec<Case> {
    let gateway = GATEWAY.iter().map(|&(point, action)| Case { point: point.into(), action });
    let channels = CHANNELS.iter().flat_map(|&(point, kinds)| {
        let case =
            move |kind| Case { point: point.into(), action: Action::Say(kind, Errand::Talk) };
        kinds.iter().copied().map(case)
    });
    let commits = COMMITS
        .iter()
        .flat_map(|&(kind, action)| around_commit(kind).map(|point| Case { point, action }));
    gateway.chain(channels).chain(commits).collect()
}

fn around_commit(kind: &str) -> [String; 2] {
    ["before", "after"].map(|moment| format!("coordinator.{moment}_commit.{kind}"))
}

impl Case {
    pub(super) fn kills_coordinator(&self) -> bool {
        self.point.starts_with("coordinator.")
    }

    pub(super) fn kills_keeper(&self) -> bool {
        self.point.starts_with("keeper-")
    }

    /// Whether the crash can leave the outcome of an effect unknown.
    pub(super) fn may_leave_doubt(&self) -> bool {
        let within_effects = ["_hook", "_unsafe_tool", "file-", "keeper-before-outcome"];
        let within_effect = within_effects.iter().any(|part| self.point.contains(part));
        // A send may be in flight, and a subagent may be paying, while another turn hits the point.
        let beside_effect =
            matches!(self.action, Action::Say(_, Errand::Speak) | Action::Run(Errand::Delegate));
        !self.kills_coordinator() && (within_effect || beside_effect)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} with {:?}", self.point, self.action)
    }
}

/// The names that the source in `folder` gives to failpoints.
fn named_in(folder: &Path, points: &mut BTreeSet<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            named_in(&path, points)?;
        } else if path.ends_with("engine/failpoints.rs") {
            // Its one call takes its name from the file's other strings.
            let source = fs::read_to_string(path)?;
            let kinds = source.split('"').skip(1).step_by(2).filter(|text| !text.contains('{'));
            points.extend(kinds.flat_map(around_commit));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("failpoint.rs") {
            for call in fs::read_to_string(path)?.split("failpoint!(").skip(1) {
                let name = call.split(')').next().unwrap_or(call).trim().trim_matches('"');
                points.extend(["safe", "unsafe"].map(|kind| name.replace("{kind}", kind)));
            }
        }
    }
    Ok(())
}

#[test]
fn the_sweep_knows_every_failpoint_in_the_source() -> Result<()> {
    let (root, mut in_source) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), BTreeSet::new());
    for folder in ["services", "shared"] {
        named_in(&root.join(folder), &mut in_source)?;
    }
    let swept = BTreeSet::from_iter(cases().into_iter().map(|case| case.point));
    let differing = Vec::from_iter(in_source.symmetric_difference(&swept));
    assert!(differing.is_empty(), "only in the source, or only in the sweep: {differing:?}");
    Ok(())
}
