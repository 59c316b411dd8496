//! What a tool call comes to.

use resurgo_core::limits;
use resurgo_proto::{CallOutcome, ToolResult};
use resurgo_service::secrets::Redactor;

/// The outcome of a call, with the text that the model is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Done(String),
    /// An error for the model to read and act on.
    Failed(String),
    /// The call was started, and nobody knows whether it had its effect.
    MayHaveRun(String),
}

impl Output {
    /// The journal's record of this outcome, without secrets and cut to size.
    pub fn into_result(self, call_id: String, redactor: &Redactor) -> ToolResult {
        let (outcome, text) = match self {
            Self::Done(text) => (CallOutcome::Done, text),
            Self::Failed(text) => (CallOutcome::Failed, text),
            Self::MayHaveRun(text) => (CallOutcome::MayHaveRun, text),
        };
        let output = limits::cut_output(redactor.redact(text));
        ToolResult { call_id, outcome: outcome.into(), output, live_run: None }
    }
}
