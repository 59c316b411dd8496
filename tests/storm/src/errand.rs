//! What users ask for, and how the model goes about it.
//!
//! A message names an errand and an order, as in `Pay order-000012`. Whatever the errand does
//! carries that order, so each effect can be traced to the one call that should have caused it.

use std::time::Duration;

use resurgo_core::compaction::SUMMARY_PROMPT;
use resurgo_test_support::model::{Answer, ModelRequest};
use serde_json::json;

const ORDER: &str = "order-";
const ORDER_DIGITS: usize = 6;
/// Why the model refuses [`Errand::Fail`].
pub(crate) const SCRIPTED_FAILURE: &str = "the script says so";
/// Each command adds its order to this file in the workspace.
pub(crate) const COMMAND_LOG: &str = "commands";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Talk,
    /// The model answers only once it is released.
    Linger,
    /// The model refuses.
    Fail,
    /// The context overflows in mid-turn.
    Overflow,
    /// A replay-safe file tool.
    List,
    /// Adds an `x` to the order's file.
    Edit,
    Command,
    Background,
    /// A replay-safe MCP tool.
    Quote,
    /// An unsafe MCP tool.
    Pay,
    /// An unsafe MCP tool that needs approval.
    Refund,
    /// Someone with no right to it asks for a payment.
    Trespass,
    /// A Code Mode script that pays.
    Script,
    SafeScript,
    /// A progress message, with `send_message`.
    Speak,
    /// A subagent pays.
    Delegate,
    /// A one-shot job pays.
    Schedule,
    /// An update, a restart and a continuation.
    Restart,
}

impl Errand {
    pub(crate) const ALL: [Self; 18] = [
        Self::Talk,
        Self::Linger,
        Self::Fail,
        Self::Overflow,
        Self::List,
        Self::Edit,
        Self::Command,
        Self::Background,
        Self::Quote,
        Self::Pay,
        Self::Refund,
        Self::Trespass,
        Self::Script,
        Self::SafeScript,
        Self::Speak,
        Self::Delegate,
        Self::Schedule,
        Self::Restart,
    ];

    pub(crate) fn message(self, order: &str) -> String {
        format!("{self:?} {order}")
    }

    /// The errand and the order with which `text` ends.
    pub(crate) fn parse(text: &str) -> Option<(Self, &str)> {
        let mut words = text.split_whitespace().rev();
        let (order, name) = (order_in(words.next()?)?, words.next()?);
        Some((Self::ALL.into_iter().find(|errand| format!("{errand:?}") == name)?, order))
    }

    /// Commands need one too, where the kernel cannot confine them.
    pub(crate) fn may_need_approval(self) -> bool {
        matches!(self, Self::Refund | Self::Restart | Self::Command | Self::Background)
    }

    fn first_step(self, order: &str) -> Answer {
        let of_order = json!({ "order": order });
        let command = format!("echo {order} >> {COMMAND_LOG}; sleep 0.05");
        let payment = Self::Pay.message(order);
        let (tool, arguments) = match self {
            Self::Talk => return done(order),
            Self::Linger => return done(order).held(),
            Self::Fail => return Answer::error(400, SCRIPTED_FAILURE),
            Self::List | Self::Overflow => ("list_dir", json!({ "path": "empty" })),
            Self::Edit => ("edit_file", json!({ "path": order, "old": "|", "new": "x|" })),
            Self::Command => ("exec", json!({ "command": command })),
            Self::Background => ("exec", json!({ "command": command, "background": true })),
            Self::Quote => ("shop__quote", of_order),
            Self::Pay | Self::Trespass => ("shop__pay", of_order),
            Self::Refund => ("shop__refund", of_order),
            Self::Script => {
                ("code_exec", json!({ "code": format!("await tools.shop__pay({of_order})") }))
            }
            Self::SafeScript => {
                let code = format!("await tools.shop__quote({of_order})");
                ("code_exec", json!({ "code": code, "restart_safe": true }))
            }
            Self::Speak => {
                ("send_message", json!({ "text": format!("Busy with {order}"), "final": false }))
            }
            Self::Delegate => ("spawn_subagent", json!({ "task": payment })),
            Self::Schedule => ("schedule", json!({ "message": payment, "at": "in 200ms" })),
            Self::Restart => {
                let continuation = Self::Talk.message(order);
                let request =
                    json!({ "reason": "asked", "update": true, "continuation": continuation });
                ("restart_gateway", request)
            }
        };
        Answer::call(tool, arguments)
    }
}

pub(crate) fn order(number: u32) -> String {
    format!("{ORDER}{number:0ORDER_DIGITS$}")
}

pub(crate) fn order_in(text: &str) -> Option<&str> {
    text[text.find(ORDER)?..].get(..ORDER.len() + ORDER_DIGITS)
}

/// The model's script. Each answer takes up to `slowest`.
pub(crate) fn answer(request: &ModelRequest, slowest: Duration) -> Answer {
    let answer = match (Errand::parse(request.user_text()), &request.results()[..]) {
        // Unique, since a summary is what the conversation starts with from then on.
        _ if request.system == SUMMARY_PROMPT => Answer::text(rand::random::<u64>().to_string()),
        (None, _) => Answer::text("Noted"),
        (Some((errand, order)), []) => errand.first_step(order),
        (Some((Errand::Overflow, _)), _) => Answer::overflow(),
        (Some((_, order)), [.., last]) => match last.split_once("run_id \"") {
            Some((_, rest)) => {
                Answer::call("code_wait", json!({ "run_id": rest.split('"').next() }))
            }
            None => done(order),
        },
    };
    answer.after(slowest.mul_f64(rand::random()))
}

fn done(order: &str) -> Answer {
    Answer::text(format!("Done with {order}"))
}
