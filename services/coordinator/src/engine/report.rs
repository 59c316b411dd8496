//! What a commit adds to the logs and to the traces of its turns.

use resurgo_core::state::{Changes, Delivery, Recovery};
use resurgo_service::span_in;
use tracing::Span;

use super::metrics::{METRICS, label};

/// One span in the trace of each turn that the commit changes.
pub(super) fn spans(changes: &Changes) -> Vec<Span> {
    let spans = changes.turns.iter().map(|turn| {
        let status = label(turn.status().as_str_name());
        span_in!(&turn.claim.traceparent, "commit", turn = %turn.id, status)
    });
    spans.collect()
}

pub(super) fn delivery(delivery: &Delivery) {
    if !delivery.state.is_live() {
        let Delivery { id, session, detail, .. } = delivery;
        let session = &**session;
        tracing::warn!(%id, session, detail, "a delivery is held; see `resurgo deliveries --dead`");
    }
}

pub(super) fn recovery(recovery: &Recovery) {
    let Recovery { event, session, traceparent, .. } = recovery;
    METRICS.count_recovery(event);

    let _span = span_in!(traceparent, "recovery").entered();
    // A target is part of the call site, so each needs its own.
    macro_rules! log {
        ($target:literal) => {
            tracing::info!(
                target: $target,
                session = &**session,
                turn = event.turn_id,
                state = event.state,
                action = event.action,
                status = event.status,
                attempt = event.attempt,
                gateway = Some(&event.gateway).filter(|name| !name.is_empty()),
                "{}", event.reason
            )
        };
    }
    if event.work_kind == "subagent" {
        log!("subagent-interrupted-resume");
    } else {
        log!("main-session-restart-recovery");
    }
}
