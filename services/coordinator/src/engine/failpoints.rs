//! The places around a commit at which a test can kill a debug build, named by what it holds.

use std::collections::BTreeSet;

use resurgo_core::state::{Changes, Phase, Sending};
use resurgo_proto::entry::Body;
use resurgo_service::failpoint;

/// Passes `coordinator.MOMENT.KIND` once for each kind of thing in `changes`.
pub(super) fn pass(moment: &str, changes: &Changes) {
    if cfg!(debug_assertions) {
        for kind in kinds(changes) {
            failpoint!("coordinator.{moment}.{kind}");
        }
    }
}

fn kinds(changes: &Changes) -> BTreeSet<&'static str> {
    let entries = changes.entries.iter().filter_map(|(_, entry)| entry.body.as_ref());
    let sentinels = changes.sentinels.values().flatten().map(|sentinel| match sentinel.phase {
        Phase::Requested => "sentinel_requested",
        Phase::Applying => "sentinel_applying",
        Phase::Applied => "sentinel_applied",
        Phase::Done => "sentinel_done",
        Phase::Failed => "sentinel_failed",
    });
    let deliveries = changes.deliveries.values().map(|row| match row.as_ref().map(|it| it.state) {
        None => "receipt",
        Some(Sending::Pending) => "pending",
        Some(Sending::By { .. }) => "sending",
        Some(Sending::Dead | Sending::Unknown) => "dead_letter",
    });
    let others = [
        ("cursor", changes.accounts.values().any(|account| account.cursor.is_some())),
        ("task", !changes.tasks.is_empty()),
        ("schedule", !changes.schedules.is_empty()),
        ("recovery", !changes.recoveries.is_empty()),
        ("erase", !changes.erased.is_empty()),
    ];
    let others = others.into_iter().filter_map(|(kind, held)| held.then_some(kind));
    entries.map(entry_kind).chain(sentinels).chain(deliveries).chain(others).collect()
}

fn entry_kind(body: &Body) -> &'static str {
    match body {
        Body::Input(_) => "input",
        Body::Response(_) => "response",
        Body::Intent(_) => "intent",
        Body::Result(_) => "result",
        Body::Note(_) => "note",
        Body::Notice(_) => "notice",
        Body::ApprovalRequest(_) => "approval_request",
        Body::ApprovalDecision(_) => "approval_decision",
        Body::HookCall(_) => "hook_call",
        Body::HookResult(_) => "hook_result",
        Body::Mirror(_) => "mirror",
        Body::Summary(_) => "summary",
    }
}
