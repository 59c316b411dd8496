//! An answer while it streams in, and the checks that make it a response any provider takes back.

use std::collections::HashSet;

use rand::distr::{Alphanumeric, SampleString};
use resurgo_core::{
    limits::{MIB, RESPONSE_BYTES, clip},
    request::{Message, Request},
};
use resurgo_proto::{ModelResponse, ToolCall, Usage};

use super::{
    OnEvent, Streamed,
    failure::{Failure, Kind},
    wire::Blocks,
};

const MAX_CALLS: usize = 256;
/// OpenAI's limits, which are the tightest.
const ID_BYTES: usize = 40;
const NAME_BYTES: usize = 64;
const CUT_REMARK: &str = "\n\n[The answer was cut at the model's token limit.]";

/// What a stream's end marker says.
#[derive(Debug)]
pub(super) enum Finish {
    Whole,
    TokenLimit,
    /// Stopped for the given reason, such as a content filter.
    Withheld(String),
}

#[derive(Debug, Default)]
pub(super) struct Draft {
    text: String,
    calls: Vec<ToolCall>,
    /// All content so far, reasoning included. A stream makes progress when this grows.
    bytes: usize,
    /// How much of the text watchers have seen.
    shown: usize,
    pub(super) usage: Usage,
    pub(super) finish: Option<Finish>,
}

impl Draft {
    pub(super) fn calls(&self) -> &[ToolCall] {
        &self.calls
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push_text(&mut self, text: &str) {
        self.count(text);
        self.text.push_str(text);
    }

    /// Counts content that a reader keeps for itself.
    pub(super) fn count(&mut self, content: &str) {
        self.bytes += content.len();
    }

    /// Returns the call's position.
    pub(super) fn open_call(&mut self, provider_id: String, name: String) -> usize {
        self.bytes += provider_id.len() + name.len();
        self.calls.push(ToolCall { provider_id, name, ..ToolCall::default() });
        self.calls.len() - 1
    }

    pub(super) fn push_arguments(&mut self, call: usize, arguments: &str) {
        self.count(arguments);
        self.calls[call].arguments.push_str(arguments);
    }

    /// Passes on the text that watchers have not seen.
    pub(super) fn show(&mut self, on_event: &mut OnEvent<'_>) {
        if self.shown < self.text.len() {
            on_event(Streamed::Delta(&self.text[self.shown..]));
            self.shown = self.text.len();
        }
    }

    pub(super) fn discard(self, on_event: &mut OnEvent<'_>) {
        if self.shown > 0 {
            on_event(Streamed::Discard);
        }
    }

    pub(super) fn check_size(&self) -> Result<(), Failure> {
        if self.calls.len() > MAX_CALLS {
            let reason = format!("its answer has more than {MAX_CALLS} tool calls");
            return Err(Failure::new(Kind::Unusable, reason));
        }
        if self.bytes > RESPONSE_BYTES { Err(too_large()) } else { Ok(()) }
    }

    /// Takes the response out of a draft whose stream has ended.
    pub(super) fn settle(
        &mut self,
        mut blocks: Option<Blocks>,
        request: &Request<'_>,
        on_event: &mut OnEvent<'_>,
    ) -> Result<ModelResponse, Failure> {
        match &self.finish {
            Some(Finish::Whole) => {}
            Some(Finish::TokenLimit) if self.calls.is_empty() && !self.text.trim().is_empty() => {
                self.push_text(CUT_REMARK);
                self.show(on_event);
                blocks = None;
            }
            // Even a call that looks whole may depend on one that was cut.
            Some(Finish::TokenLimit) => {
                let reason = "it reached its token limit before its answer was whole, so no tool \
                              ran; ask for less at once, or raise max_output_tokens";
                return Err(Failure::new(Kind::Unusable, reason));
            }
            Some(Finish::Withheld(why)) => {
                return Err(Failure::new(Kind::Refused, format!("it withheld its answer ({why})")));
            }
            None => {
                return Err(Failure::new(Kind::Broken, "its stream was cut before the end marker"));
            }
        }
        let blocks = blocks.as_ref().map(serde_json::to_vec).transpose()?.unwrap_or_default();
        make_portable(&mut self.calls, request);
        let calls = self.calls.iter();
        let calls =
            calls.map(|call| call.provider_id.len() + call.name.len() + call.arguments.len());
        if self.text.len() + calls.sum::<usize>() + blocks.len() > RESPONSE_BYTES {
            return Err(too_large());
        }
        Ok(ModelResponse {
            text: std::mem::take(&mut self.text),
            calls: std::mem::take(&mut self.calls),
            usage: Some(self.usage),
            provider_blocks: blocks.into(),
            ..ModelResponse::default()
        })
    }
}

fn too_large() -> Failure {
    let reason = format!("its answer is over the limit of {} MiB", RESPONSE_BYTES / MIB);
    Failure::new(Kind::Unusable, reason)
}

/// Calls are sent back for as long as the session lives, perhaps to another provider, where a
/// repeated id or an odd character would fail every later request.
fn make_portable(calls: &mut [ToolCall], request: &Request<'_>) {
    if calls.is_empty() {
        return;
    }
    let mut taken: HashSet<&str> = HashSet::new();
    taken.extend(request.messages.iter().filter_map(|message| match message {
        Message::Result { call, .. } => Some(call.provider_id.as_str()),
        _ => None,
    }));
    for call in calls {
        if !is_plain(&call.provider_id, ID_BYTES) || taken.contains(call.provider_id.as_str()) {
            // Nine letters and digits is the only shape that Mistral's templates take.
            call.provider_id = Alphanumeric.sample_string(&mut rand::rng(), 9);
        }
        let offered = || request.setup.tools.iter().any(|tool| tool.name == call.name);
        if !is_plain(&call.name, NAME_BYTES) && !offered() {
            let name = format!("unknown_{}", call.name.replace(|c| !is_plain_char(c), "_"));
            call.name = clip(&name, NAME_BYTES).to_owned();
        }
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".to_owned();
        }
        taken.insert(&call.provider_id);
    }
}

fn is_plain(text: &str, limit: usize) -> bool {
    (1..=limit).contains(&text.len()) && text.chars().all(is_plain_char)
}

fn is_plain_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}
