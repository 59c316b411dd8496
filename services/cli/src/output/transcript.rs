//! A transcript's entries, in words.

use resurgo_proto::{
    ApprovalRequest, CallOutcome, Entry, HookOutcome, Input, InputKind, ToolCall, entry::Body,
};
use serde_json::{Map, Value};

use super::{
    text::{brief, exact, hang},
    words::{count, name},
};

/// Who speaks in a line of the transcript.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Voice {
    User,
    Agent,
    Tool,
    System,
}

/// What `entry` has to say to a reader. Pure bookkeeping says nothing.
pub(crate) fn lines(entry: &Entry) -> Vec<(Voice, String)> {
    let line = match &entry.body {
        Some(Body::Response(response)) => {
            let text = (!response.text.is_empty()).then(|| (Voice::Agent, response.text.clone()));
            let calls = response.calls.iter().map(|call| (Voice::Tool, call_title(call)));
            return text.into_iter().chain(calls).collect();
        }
        Some(Body::Input(input)) => input_line(input),
        Some(Body::Result(result)) => {
            let outcome = match result.outcome() {
                CallOutcome::MayHaveRun => "MAY HAVE RUN".to_owned(),
                outcome => name(outcome),
            };
            (Voice::Tool, format!("{outcome}: {}", brief(&result.output)))
        }
        Some(Body::Note(_)) => (Voice::System, "Resumed after a restart.".to_owned()),
        Some(Body::Notice(notice)) => (Voice::System, notice.text.clone()),
        Some(Body::ApprovalRequest(request)) => (Voice::System, approval(request)),
        Some(Body::ApprovalDecision(decision)) => {
            let verdict = if decision.approved { "Approved" } else { "Denied" };
            (Voice::System, format!("{verdict} by {}.", decision.decided_by))
        }
        Some(Body::HookResult(hook)) if hook.outcome() == HookOutcome::Reply => {
            (Voice::Agent, hook.text.clone())
        }
        Some(Body::Mirror(mirror)) => (Voice::Agent, mirror.text.clone()),
        Some(Body::Summary(_)) => (Voice::System, "Older history was condensed.".to_owned()),
        Some(Body::Intent(_) | Body::HookCall(_) | Body::HookResult(_)) | None => {
            return Vec::new();
        }
    };
    vec![line]
}

/// A call on one line, such as `read_file {"path":"notes.md"}`.
pub(crate) fn call_title(call: &ToolCall) -> String {
    format!("{} {}", call.name, brief(&call.arguments))
}

/// Every argument that an approval would let run, whole, with nothing hidden.
pub(crate) fn approval(request: &ApprovalRequest) -> String {
    let field =
        |key: &str, value: &str| format!("\n  {}", hang(&format!("{key}: {value}"), "  | "));
    let arguments = match serde_json::from_str::<Map<String, Value>>(&request.arguments) {
        Ok(arguments) => arguments
            .iter()
            .map(|(key, value)| match value {
                Value::String(text) => field(key, text),
                other => field(key, &other.to_string()),
            })
            .collect(),
        Err(_) => field("arguments", &request.arguments),
    };
    exact(&format!("Approval {} asks to run {}{arguments}", request.approval_id, request.tool))
}

fn input_line(input: &Input) -> (Voice, String) {
    let mut text = match input.sender.as_str() {
        "" => input.text.clone(),
        sender => format!("[{sender}] {}", input.text),
    };
    if !input.images.is_empty() {
        text += &format!(" [{}]", count(input.images.len() as u64, "image"));
    }
    (if input.kind() == InputKind::System { Voice::System } else { Voice::User }, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_shows_every_line_of_the_command_and_hides_none() {
        let request = ApprovalRequest {
            approval_id: "a1".into(),
            tool: "exec".into(),
            arguments: r#"{"background": true, "command": "rm x\rls\ntimeout: 1"}"#.into(),
            ..Default::default()
        };
        assert_eq!(
            approval(&request).lines().collect::<Vec<_>>(),
            [
                "Approval a1 asks to run exec",
                "  background: true",
                r"  command: rm x\rls",
                "  | timeout: 1",
            ]
        );
    }
}
