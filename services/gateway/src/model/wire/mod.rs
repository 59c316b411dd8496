//! The providers' wire formats. Requests borrow from the journal and are written in one pass.

mod anthropic;
mod encoder;
mod gemini;
mod history;
mod ollama;
mod openai;

use resurgo_core::request::Message;
use resurgo_proto::Setup;
use resurgo_service::config::{ModelConfig, Provider};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(super) use self::encoder::Encoder;
use super::{draft::Draft, failure::Failure};

pub(super) fn of(provider: Provider) -> &'static dyn Wire {
    match provider {
        Provider::OpenAi => &openai::OpenAi,
        Provider::Anthropic => &anthropic::Anthropic,
        Provider::Gemini => &gemini::Gemini,
        Provider::Ollama => &ollama::Ollama,
    }
}

pub(super) trait Wire: Sync {
    fn api(&self, model: &str) -> Api;

    fn preamble(&self, setup: &Setup) -> serde_json::Result<Preamble>;

    fn write(&self, body: &mut Vec<u8>, call: &Call<'_>) -> serde_json::Result<()>;

    fn reader(&self) -> Box<dyn Reader>;
}

/// Reads the events of one answer.
pub(super) trait Reader: Send {
    fn read(&mut self, event: &str, draft: &mut Draft) -> Result<(), Failure>;

    /// What the model will want back with this answer, if anything.
    fn blocks(self: Box<Self>, draft: &Draft) -> serde_json::Result<Option<Blocks>>;
}

/// Where and how a provider is called.
pub(super) struct Api {
    /// The provider's name in OpenTelemetry's conventions.
    pub(super) provider: &'static str,
    pub(super) default_base: &'static str,
    /// Goes between the base URL and each path, unless the base URL ends in it.
    pub(super) prefix: &'static str,
    pub(super) chat_path: String,
    /// Free to get, and needs the key.
    pub(super) probe_path: String,
    pub(super) key_header: &'static str,
    pub(super) headers: &'static [(&'static str, &'static str)],
    pub(super) framing: Framing,
}

#[derive(Clone, Copy)]
pub(super) enum Framing {
    /// Server-sent events.
    Events,
    /// A JSON value a line.
    Lines,
}

/// The system prompt and the tool list, encoded. Each is `None` if it is empty.
pub(super) struct Preamble {
    prompt: Option<Box<RawValue>>,
    tools: Option<Box<RawValue>>,
}

/// All that goes into one request.
pub(super) struct Call<'a> {
    model: &'a ModelConfig,
    preamble: &'a Preamble,
    messages: &'a [Message<'a>],
}

/// The content of `ModelResponse::provider_blocks`. It is stored, so its JSON must stay readable.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Blocks {
    /// The unsigned reasoning that led to tool calls.
    Reasoning(String),
    /// Every content block in order, with `None` in the place of each call.
    Anthropic(Vec<Option<Box<RawValue>>>),
    /// The thought signatures of the text and of each call.
    Gemini { text: Option<String>, calls: Vec<Option<String>> },
}

impl Blocks {
    /// Reasoning models need their thoughts back only to go on after a call.
    fn reasoning(thoughts: String, draft: &Draft) -> Option<Self> {
        (!thoughts.is_empty() && !draft.calls().is_empty()).then_some(Self::Reasoning(thoughts))
    }

    fn into_reasoning(self) -> Option<String> {
        if let Self::Reasoning(thoughts) = self { Some(thoughts) } else { None }
    }
}

/// A token count, which servers also leave out or set to null.
#[derive(Clone, Copy, Default, Deserialize)]
struct Tokens(Option<u32>);

impl Tokens {
    fn count(self) -> u64 {
        self.0.unwrap_or(0).into()
    }
}
