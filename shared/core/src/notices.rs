//! What Resurgo says when a turn cannot end in a reply.

use resurgo_proto::{ApprovalRequest, ToolCall};

use crate::{
    limits::{clip, excerpt},
    recovery::{Failure, Resend},
};

pub const RESTART_NOTE: &str = "[System] Your turn was interrupted by a restart. Continue from the \
    transcript. Steps that have a result are finished; do not repeat them.";

pub const REPLY_MAY_BE_MISSING: &str = "A reply may be missing here. Send /last to see it.";

/// Slack's client keeps a message that starts with a slash for itself.
pub const SLACK_COMMAND_HINT: &str =
    "In Slack, mention me before a command. In a direct chat, a space before it is enough.";

pub(crate) const NEVER_STARTED: &str = "This call never started.";
pub(crate) const MAY_HAVE_RUN: &str = "This call may have run: its outcome is unknown. Do not \
    repeat it without checking, or asking the user.";

pub(crate) const STOPPED: &str = "This turn was stopped.";
pub(crate) const TOMBSTONE_REMEDY: &str = "This session is closed, because one of its turns was \
    interrupted again and again. Send /new to start a new conversation.";

/// Whether `text` names one of the commands that notices ask their reader to send.
pub fn names_a_command(text: &str) -> bool {
    let mut words = text.split_whitespace().map(|word| word.trim_matches(['`', '.', ',']));
    words.any(|word| matches!(word, "/approve" | "/last" | "/new" | "/stop"))
}

pub(crate) fn describe_call(call: &ToolCall) -> String {
    format!("`{}` with {}", clip(&call.name, 80), code_span(&excerpt(&call.arguments)))
}

pub(crate) fn resend(why: &Resend) -> String {
    let what_happened = match why {
        Resend::UnknownEffect(effect) => {
            return format!(
                "This turn was interrupted during {effect}, which may have run and was not \
                 repeated. Please check, then send your request again if it is still needed."
            );
        }
        Resend::NoMessageAuthority => "A restart interrupted this turn, and it cannot reply here.",
        Resend::StaleApproval => "The request for approval expired, and that call never started.",
        Resend::HookGate => "A restart interrupted this turn, and its hook may have changed since.",
    };
    format!("{what_happened} Earlier steps stay done. Please send your request again.")
}

pub(crate) fn interrupted_for_good(why: Failure) -> &'static str {
    match why {
        Failure::OtherOwner => "a restart interrupted it, and turns of its kind are not resumed",
        Failure::SubagentTooOld => "it was interrupted too long ago to be resumed",
    }
}

pub(crate) fn failure(reason: &str) -> String {
    format!("This turn failed: {}.", clip(reason, 4000).trim_end_matches('.'))
}

pub(crate) fn tombstone(attempts: u32, declined: usize) -> String {
    let declined = match declined {
        0 => String::new(),
        1 => " The message queued behind it was declined.".to_owned(),
        count => format!(" The {count} messages queued behind it were declined."),
    };
    format!(
        "This turn was abandoned: it was still wedged after {attempts} attempts to resume it.\
         {declined} Send /new to start a new conversation."
    )
}

pub(crate) fn approval(request: &ApprovalRequest) -> String {
    let ApprovalRequest { approval_id: id, tool, arguments, .. } = request;
    let fence = backticks_around(arguments, 3);
    format!(
        "The agent asks to run `{tool}` with:\n{fence}\n{arguments}\n{fence}\n\
         An owner can answer `/approve {id}` or `/deny {id}`."
    )
}

/// Text from a model, set in Markdown so that it stays text.
fn code_span(text: &str) -> String {
    let ticks = backticks_around(text, 1);
    format!("{ticks} {} {ticks}", text.replace(['\n', '\r'], " "))
}

fn backticks_around(text: &str, at_least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::HELP;

    #[test]
    fn every_notice_that_asks_for_a_command_is_recognised() {
        let (approval, tombstone) = (approval(&ApprovalRequest::default()), tombstone(3, 0));
        for notice in [REPLY_MAY_BE_MISSING, TOMBSTONE_REMEDY, HELP, &approval, &tombstone] {
            assert!(names_a_command(notice), "{notice}");
        }
        assert!(!names_a_command("See /news, /new/file and https://x.test/last."));
    }
}
