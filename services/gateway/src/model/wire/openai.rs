//! Chat Completions, as OpenAI and the many compatible servers speak it.

use resurgo_core::request::Message;
use resurgo_proto::{Image, Setup, ToolCall, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    Api, Blocks, Call, Framing, Preamble, Reader, Tokens, Wire,
    encoder::schema,
    history::{Encoded, arguments, output, said},
};
use crate::model::{
    draft::{Draft, Finish},
    failure::Failure,
};

pub(super) struct OpenAi;

impl Wire for OpenAi {
    fn api(&self, _model: &str) -> Api {
        Api {
            provider: "openai",
            default_base: "https://api.openai.com/v1",
            prefix: "",
            chat_path: "/chat/completions".to_owned(),
            probe_path: "/models".to_owned(),
            key_header: "authorization",
            headers: &[],
            framing: Framing::Events,
        }
    }

    fn preamble(&self, setup: &Setup) -> serde_json::Result<Preamble> {
        let tools = setup.tools.iter().map(|tool| {
            let (name, description) = (&tool.name, &tool.description);
            Ok(Function { function: Declaration { name, description, parameters: schema(tool)? } })
        });
        Preamble::new(setup, &setup.prompt, tools.collect::<serde_json::Result<Vec<_>>>()?)
    }

    fn write(&self, body: &mut Vec<u8>, call: &Call<'_>) -> serde_json::Result<()> {
        let mut messages = Vec::with_capacity(call.messages.len() + 1);
        messages.extend(call.preamble.prompt.as_deref().map(|content| Turn::System { content }));
        for message in call.history() {
            messages.push(match message {
                Message::User { text, images } => Turn::User { content: content(text, images) },
                Message::Assistant { response, replay_blocks } => Turn::Assistant {
                    content: said(&response.text),
                    reasoning_content: call
                        .blocks(response, *replay_blocks)
                        .and_then(Blocks::into_reasoning),
                    tool_calls: response.calls.iter().map(made).collect::<Result<_, _>>()?,
                },
                Message::Result { call, result } => {
                    Turn::Tool { tool_call_id: &call.provider_id, content: output(result) }
                }
            });
        }
        let request = Body {
            model: &call.model.name,
            stream: true,
            stream_options: StreamOptions { include_usage: true },
            max_completion_tokens: call.model.max_output_tokens,
            tools: call.preamble.tools.as_deref(),
            messages,
        };
        serde_json::to_writer(body, &request)
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Chunks>::default()
    }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<&'a RawValue>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<'a> {
    function: Declaration<'a>,
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Turn<'a> {
    System {
        content: &'a RawValue,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<MadeCall<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<Part<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: ImageUrl<'a> },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: Encoded<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct MadeCall<'a> {
    id: &'a str,
    function: Invocation<'a>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

fn content<'a>(text: &'a str, images: &'a [Image]) -> Content<'a> {
    if images.is_empty() {
        return Content::Text(text);
    }
    let image = |image| Part::ImageUrl { image_url: ImageUrl { url: Encoded::DataUrl(image) } };
    let text = said(text).map(|text| Part::Text { text });
    Content::Parts(text.into_iter().chain(images.iter().map(image)).collect())
}

fn made(call: &ToolCall) -> serde_json::Result<MadeCall<'_>> {
    let function = Invocation { name: &call.name, arguments: arguments(call)?.get() };
    Ok(MadeCall { id: &call.provider_id, function })
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<u32>,
    id: Option<String>,
    function: Option<FunctionDelta>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    prompt_tokens: Tokens,
    completion_tokens: Tokens,
    prompt_tokens_details: Option<PromptCounts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PromptCounts {
    cached_tokens: Tokens,
}

#[derive(Default)]
struct Chunks {
    /// The server's index of each call in the draft.
    indexes: Vec<Option<u32>>,
    reasoning: String,
}

impl Reader for Chunks {
    fn read(&mut self, event: &str, draft: &mut Draft) -> Result<(), Failure> {
        // Not the end marker: a proxy sends it even when its upstream broke off.
        if event.trim() == "[DONE]" {
            return Ok(());
        }
        let chunk: Chunk = serde_json::from_str(event)?;
        if let Some(error) = chunk.error {
            return Err(Failure::from_event(&error));
        }
        if let Some(counts) = chunk.usage {
            draft.usage = Usage {
                input_tokens: counts.prompt_tokens.count(),
                output_tokens: counts.completion_tokens.count(),
                cached_tokens: counts
                    .prompt_tokens_details
                    .unwrap_or_default()
                    .cached_tokens
                    .count(),
            };
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        let delta = choice.delta.unwrap_or_default();
        [delta.content, delta.refusal].iter().flatten().for_each(|text| draft.push_text(text));
        delta.reasoning_content.iter().chain(&delta.reasoning).for_each(|text| draft.count(text));
        self.reasoning.extend(delta.reasoning_content);
        delta.tool_calls.into_iter().flatten().for_each(|call| self.read_call(call, draft));
        draft.finish = Some(match choice.finish_reason.as_deref() {
            None | Some("") => return Ok(()),
            Some("length" | "model_length") => Finish::TokenLimit,
            Some(why @ ("content_filter" | "error" | "abort")) => Finish::Withheld(why.to_owned()),
            // Compatible servers have many words for a normal end.
            Some(_) => Finish::Whole,
        });
        Ok(())
    }

    fn blocks(self: Box<Self>, draft: &Draft) -> serde_json::Result<Option<Blocks>> {
        Ok(Blocks::reasoning(self.reasoning, draft))
    }
}

impl Chunks {
    /// Some servers leave the index out or never raise it, so a name also opens a new call, unless
    /// it only repeats the open one's.
    fn read_call(&mut self, delta: CallDelta, draft: &mut Draft) {
        let FunctionDelta { name, arguments } = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.unwrap_or_default(), name.unwrap_or_default());
        let open = self.indexes.iter().rposition(|index| *index == delta.index).filter(|&call| {
            let open = &draft.calls()[call];
            let same_id =
                if id.is_empty() { delta.index.is_some() } else { id == open.provider_id };
            name.is_empty() || (same_id && name == open.name)
        });
        let call = open.unwrap_or_else(|| {
            self.indexes.push(delta.index);
            draft.open_call(id, name)
        });
        draft.push_arguments(call, &arguments.unwrap_or_default());
    }
}
