//! The one function that builds every model request from the journal.

use std::borrow::Cow;

use resurgo_proto::{Image, ModelResponse, Setup, ToolCall, ToolResult};

/// A model request in no provider's shape. It never ends in an assistant message, and each call is
/// followed by its result, in order, before any other message.
#[derive(Clone, Debug, PartialEq)]
pub struct Request<'a> {
    pub setup: &'a Setup,
    pub messages: Vec<Message<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message<'a> {
    /// Several may follow one another.
    User { text: Cow<'a, str>, images: &'a [Image] },
    /// `replay_blocks` is false once the prompt, the tools or the history before the response have
    /// changed, because providers bind signed reasoning to all three.
    Assistant { response: &'a ModelResponse, replay_blocks: bool },
    Result { call: &'a ToolCall, result: &'a ToolResult },
}
