//! Metrics, traces and logs, as the programs that take them in see them.

mod metrics;
mod traces;

use resurgo_test_support::model::{Answer, ModelRequest};
use serde_json::json;

/// Reads `notes.txt`, and then holds its answer.
fn read_then_hold(request: &ModelRequest) -> Answer {
    match request.results()[..] {
        [] => Answer::call("read_file", json!({ "path": "notes.txt" })),
        [content, ..] => Answer::text(format!("It says {content}")).held(),
    }
}
