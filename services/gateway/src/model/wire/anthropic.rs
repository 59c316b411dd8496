//! Anthropic's Messages API.

use resurgo_core::request::Message;
use resurgo_proto::{ModelResponse, Setup, ToolCall, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{
    Map, Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    Api, Blocks, Call, Framing, Preamble, Reader, Tokens, Wire,
    encoder::schema,
    history::{Encoded, arguments, failed, output, said},
};
use crate::model::{
    draft::{Draft, Finish},
    failure::{Failure, Kind},
};

/// The API needs a limit, and every model since Claude 4 allows this one.
const OUTPUT_TOKENS: u32 = 32_000;

pub(super) struct Anthropic;

impl Wire for Anthropic {
    fn api(&self, model: &str) -> Api {
        Api {
            provider: "anthropic",
            default_base: "https://api.anthropic.com",
            prefix: "/v1",
            chat_path: "/messages".to_owned(),
            probe_path: format!("/models/{model}"),
            key_header: "x-api-key",
            headers: &[("anthropic-version", "2023-06-01")],
            framing: Framing::Events,
        }
    }

    fn preamble(&self, setup: &Setup) -> serde_json::Result<Preamble> {
        // This breakpoint lets all sessions share the cached tools and prompt.
        let prompt = json!([{ "type": "text", "text": setup.prompt, "cache_control": Cache {} }]);
        let tools = setup.tools.iter().map(|tool| {
            Ok(Tool {
                name: &tool.name,
                description: &tool.description,
                input_schema: schema(tool)?,
                eager_input_streaming: true,
            })
        });
        Preamble::new(setup, prompt, tools.collect::<serde_json::Result<Vec<_>>>()?)
    }

    fn write(&self, body: &mut Vec<u8>, call: &Call<'_>) -> serde_json::Result<()> {
        let mut messages: Vec<Turn<'_>> = Vec::new();
        for message in call.history() {
            let (role, content) = match message {
                Message::User { text, images } => {
                    let images = images.iter().map(|image| Block::Image {
                        source: Source {
                            media_type: &image.media_type,
                            data: Encoded::Base64(image),
                        },
                    });
                    ("user", images.chain(said(text).map(|text| Block::Text { text })).collect())
                }
                Message::Assistant { response, replay_blocks } => {
                    ("assistant", answer(response, call.blocks(response, *replay_blocks))?)
                }
                Message::Result { call, result } => {
                    let (content, is_error) = (output(result), failed(result));
                    let tool_use_id = &call.provider_id;
                    ("user", vec![Block::ToolResult { tool_use_id, content, is_error }])
                }
            };
            match messages.last_mut() {
                Some(last) if last.role == role => last.content.extend(content),
                _ => messages.push(Turn { role, content }),
            }
        }
        let request = Body {
            model: &call.model.name,
            max_tokens: call.model.max_output_tokens.unwrap_or(OUTPUT_TOKENS),
            stream: true,
            cache_control: Cache {},
            system: call.preamble.prompt.as_deref(),
            tools: call.preamble.tools.as_deref(),
            messages,
        };
        serde_json::to_writer(body, &request)
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Events>::default()
    }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    max_tokens: u32,
    stream: bool,
    /// Caches up to the last message, which the next request extends.
    cache_control: Cache,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<&'a RawValue>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
struct Cache {}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
    /// Otherwise each argument is held back until it is whole, and a long one looks like a stall.
    eager_input_streaming: bool,
}

#[derive(Serialize)]
struct Turn<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
    },
    Image {
        source: Source<'a>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: &'a str,
        is_error: bool,
    },
    #[serde(untagged)]
    Kept(Box<RawValue>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: Encoded<'a>,
}

fn answer(response: &ModelResponse, blocks: Option<Blocks>) -> serde_json::Result<Vec<Block<'_>>> {
    let mut calls = response.calls.iter().map(tool_use);
    let start: Vec<_> = if let Some(Blocks::Anthropic(kept)) = blocks {
        let blocks = kept.into_iter().map(|block| block.map(|block| Ok(Block::Kept(block))));
        blocks.filter_map(|block| block.or_else(|| calls.next())).collect()
    } else {
        said(&response.text).map(|text| Ok(Block::Text { text })).into_iter().collect()
    };
    start.into_iter().chain(calls).collect()
}

fn tool_use(call: &ToolCall) -> serde_json::Result<Block<'_>> {
    Ok(Block::ToolUse { id: &call.provider_id, name: &call.name, input: arguments(call)? })
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    MessageStart {
        message: Start,
    },
    ContentBlockStart {
        content_block: Map<String, Value>,
    },
    ContentBlockDelta {
        index: usize,
        delta: Delta,
    },
    MessageDelta {
        delta: Stop,
        #[serde(default)]
        usage: Counts,
    },
    MessageStop,
    Error {
        error: Value,
    },
    /// Pings, the ends of blocks, and whatever the API adds.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Start {
    #[serde(default)]
    usage: Counts,
}

#[derive(Deserialize)]
struct Stop {
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Delta {
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "input_json_delta")]
    Input { partial_json: String },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: String },
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: Tokens,
    cache_creation_input_tokens: Tokens,
    cache_read_input_tokens: Tokens,
    output_tokens: Tokens,
}

impl Counts {
    /// Counts are cumulative, and a later event may leave some out.
    fn raise(self, usage: &mut Usage) {
        let cached = self.cache_read_input_tokens.count();
        let input = self.input_tokens.count() + self.cache_creation_input_tokens.count() + cached;
        usage.input_tokens = usage.input_tokens.max(input);
        usage.output_tokens = usage.output_tokens.max(self.output_tokens.count());
        usage.cached_tokens = usage.cached_tokens.max(cached);
    }
}

enum Open {
    /// Its position in the draft.
    Call(usize),
    /// Text, thinking or anything else, with every field that it came with.
    Content(Map<String, Value>),
}

#[derive(Default)]
struct Events {
    blocks: Vec<Open>,
    stop_reason: Option<String>,
}

impl Reader for Events {
    fn read(&mut self, event: &str, draft: &mut Draft) -> Result<(), Failure> {
        match serde_json::from_str(event)? {
            Event::MessageStart { message } => message.usage.raise(&mut draft.usage),
            Event::ContentBlockStart { content_block } => {
                draft.count(event);
                self.open(content_block, draft);
            }
            Event::ContentBlockDelta { index, delta } => self.extend(index, delta, draft)?,
            Event::MessageDelta { delta, usage } => {
                usage.raise(&mut draft.usage);
                self.stop_reason = delta.stop_reason.or(self.stop_reason.take());
            }
            Event::MessageStop => {
                draft.finish = Some(match self.stop_reason.as_deref() {
                    None | Some("end_turn" | "tool_use" | "stop_sequence") => Finish::Whole,
                    Some("max_tokens" | "model_context_window_exceeded") => Finish::TokenLimit,
                    Some(why) => Finish::Withheld(why.to_owned()),
                });
            }
            Event::Error { error } => return Err(Failure::from_event(&error)),
            Event::Other => {}
        }
        Ok(())
    }

    fn blocks(self: Box<Self>, _draft: &Draft) -> serde_json::Result<Option<Blocks>> {
        let mut kept = Vec::new();
        let mut signed = false;
        for block in &self.blocks {
            match block {
                Open::Call(_) => kept.push(None),
                Open::Content(block) => {
                    let is_text = field(block, "type") == "text";
                    signed |= !is_text;
                    if !is_text || said(field(block, "text")).is_some() {
                        kept.push(Some(to_raw_value(block)?));
                    }
                }
            }
        }
        Ok(signed.then_some(Blocks::Anthropic(kept)))
    }
}

impl Events {
    fn open(&mut self, block: Map<String, Value>, draft: &mut Draft) {
        self.blocks.push(if field(&block, "type") == "tool_use" {
            Open::Call(draft.open_call(field(&block, "id").into(), field(&block, "name").into()))
        } else {
            draft.push_text(field(&block, "text"));
            Open::Content(block)
        });
    }

    fn extend(&mut self, index: usize, delta: Delta, draft: &mut Draft) -> Result<(), Failure> {
        match (self.blocks.get_mut(index), delta) {
            (Some(Open::Call(call)), Delta::Input { partial_json }) => {
                draft.push_arguments(*call, &partial_json);
            }
            (Some(Open::Content(block)), Delta::Text { text }) => {
                draft.push_text(&text);
                append(block, "text", &text);
            }
            (Some(Open::Content(block)), Delta::Thinking { thinking }) => {
                draft.count(&thinking);
                append(block, "thinking", &thinking);
            }
            (Some(Open::Content(block)), Delta::Signature { signature }) => {
                draft.count(&signature);
                block.insert("signature".to_owned(), signature.into());
            }
            (_, Delta::Other) => {}
            _ => return Err(Failure::new(Kind::Unusable, "it sent a delta that fits no block")),
        }
        Ok(())
    }
}

fn field<'a>(block: &'a Map<String, Value>, name: &str) -> &'a str {
    block.get(name).and_then(Value::as_str).unwrap_or_default()
}

fn append(block: &mut Map<String, Value>, name: &str, more: &str) {
    if let Value::String(text) = block.entry(name).or_insert_with(|| "".into()) {
        text.push_str(more);
    }
}
