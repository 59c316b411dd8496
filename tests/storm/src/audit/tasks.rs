//! The input that Resurgo owes once the agent has been told that something was started.

use std::collections::HashMap;

use resurgo_proto::{ScheduleInfo, entry::Body};
use resurgo_sim::{Ledger, ledger::Expected};

use super::bodies_of;
use crate::{Errand, world::JOB_INTERVAL_MS};

pub(super) const COMMAND_STARTED: &str = "Started as task ";
pub(super) const RESTART_REQUESTED: &str = "The restart is requested.";
const SUBAGENT_STARTED: &str = "Started subagent ";
const JOB_SCHEDULED: &str = "Scheduled ";

pub(super) fn record(ledger: &mut Ledger) {
    for transcript in &ledger.transcripts {
        let mut orders = HashMap::new();
        for (entry, body) in bodies_of(transcript) {
            match body {
                Body::Input(input) => {
                    orders.extend(Errand::parse(&input.text).map(|it| (&entry.turn_id, it.1)));
                }
                Body::Result(result) => {
                    let order = orders.get(&entry.turn_id).copied().unwrap_or_default();
                    ledger.expected.extend(promise(&transcript.session, order, &result.output));
                }
                _ => {}
            }
        }
    }
}

/// A run serves the latest slot that was due when it began.
pub(super) fn record_slots(jobs: &[ScheduleInfo], ledger: &mut Ledger) {
    for (number, job) in (0..).zip(jobs) {
        let session = format!("cron:{}", job.schedule_id);
        let runs = ledger.transcripts.iter().filter(|it| it.session == session).flat_map(bodies_of);
        let starts = runs.filter(|(_, body)| matches!(body, Body::Input(_)));
        let slots = starts.map(|(start, _)| (start.time_ms - job.next_ms) / JOB_INTERVAL_MS);
        ledger.slots.extend(slots.map(|slot| (number, slot)));
    }
}

fn promise(session: &str, order: &str, output: &str) -> Option<Expected> {
    let id_after = |words| output.strip_prefix(words)?.split(|c: char| !c.is_alphanumeric()).next();
    let (session, prefix) = if let Some(task) = id_after(COMMAND_STARTED) {
        (session.to_owned(), format!("Background command {task}"))
    } else if let Some(task) = id_after(SUBAGENT_STARTED) {
        (session.to_owned(), format!("Subagent {task}"))
    } else if let Some(job) = id_after(JOB_SCHEDULED) {
        (format!("cron:{job}"), String::new())
    } else if output == RESTART_REQUESTED {
        (session.to_owned(), Errand::Talk.message(order))
    } else {
        return None;
    };
    Some(Expected { session, prefix })
}
