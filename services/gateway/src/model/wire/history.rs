//! Stored messages in the forms that every provider takes, whichever provider wrote them.

use std::fmt;

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use resurgo_core::request::Message;
use resurgo_proto::{CallOutcome, Image, ModelResponse, ToolCall, ToolResult};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Blocks, Call};

impl<'a> Call<'a> {
    /// The messages without the answers that said nothing, which providers refuse to take back.
    pub(super) fn history(&self) -> impl Iterator<Item = &'a Message<'a>> + use<'a> {
        self.messages.iter().filter(|message| match message {
            Message::Assistant { response, .. } => {
                !response.calls.is_empty() || said(&response.text).is_some()
            }
            Message::User { .. } | Message::Result { .. } => true,
        })
    }

    /// A response's blocks, if this model wrote them and they still hold. Unsigned reasoning always
    /// does, and some servers refuse a call that comes back without it.
    pub(super) fn blocks(&self, response: &ModelResponse, replay: bool) -> Option<Blocks> {
        let blocks = &response.provider_blocks;
        let own = !blocks.is_empty() && response.model == self.model.name;
        let blocks = own.then(|| serde_json::from_slice(blocks).ok())??;
        (replay || matches!(blocks, Blocks::Reasoning(_))).then_some(blocks)
    }
}

/// `None` for blank text.
pub(super) fn said(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.trim_start().is_empty())
}

/// A call's arguments if they are a JSON object, else an empty one: servers parse them, and the
/// call's result already says what was wrong.
pub(super) fn arguments(call: &ToolCall) -> serde_json::Result<&RawValue> {
    match serde_json::from_str::<&RawValue>(&call.arguments) {
        Ok(object) if object.get().starts_with('{') => Ok(object),
        _ => serde_json::from_str("{}"),
    }
}

pub(super) fn output(result: &ToolResult) -> &str {
    said(&result.output).unwrap_or("(no output)")
}

pub(super) fn failed(result: &ToolResult) -> bool {
    result.outcome() != CallOutcome::Done
}

/// An image that is encoded straight into the request.
pub(super) enum Encoded<'a> {
    Base64(&'a Image),
    DataUrl(&'a Image),
}

impl fmt::Display for Encoded<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Base64(image) => Base64Display::new(&image.data, &BASE64_STANDARD).fmt(formatter),
            Self::DataUrl(image) => {
                write!(formatter, "data:{};base64,{}", image.media_type, Self::Base64(image))
            }
        }
    }
}

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
