//! Ollama's own chat API, which unlike its OpenAI-compatible one can set the context size.

use std::borrow::Cow;

use resurgo_core::request::Message;
use resurgo_proto::{Setup, ToolCall, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    Api, Blocks, Call, Framing, Preamble, Reader, Tokens, Wire,
    history::{Encoded, arguments, output},
    openai::OpenAi,
};
use crate::model::{
    draft::{Draft, Finish},
    failure::Failure,
};

pub(super) struct Ollama;

impl Wire for Ollama {
    fn api(&self, _model: &str) -> Api {
        Api {
            provider: "ollama",
            default_base: "http://127.0.0.1:11434",
            prefix: "/api",
            chat_path: "/chat".to_owned(),
            probe_path: "/tags".to_owned(),
            key_header: "authorization",
            headers: &[],
            framing: Framing::Lines,
        }
    }

    fn preamble(&self, setup: &Setup) -> serde_json::Result<Preamble> {
        OpenAi.preamble(setup)
    }

    fn write(&self, body: &mut Vec<u8>, call: &Call<'_>) -> serde_json::Result<()> {
        let prompt = call.preamble.prompt.as_deref();
        let mut messages = Vec::from_iter(prompt.map(|content| Turn::System { content }));
        for message in call.history() {
            messages.push(match message {
                Message::User { text, images } => Turn::User {
                    content: text,
                    images: images.iter().map(Encoded::Base64).collect(),
                },
                Message::Assistant { response, replay_blocks } => Turn::Assistant {
                    content: &response.text,
                    thinking: call
                        .blocks(response, *replay_blocks)
                        .and_then(Blocks::into_reasoning),
                    tool_calls: response.calls.iter().map(made).collect::<Result<_, _>>()?,
                },
                Message::Result { call, result } => Turn::Tool {
                    tool_call_id: &call.provider_id,
                    tool_name: &call.name,
                    content: output(result),
                },
            });
        }
        let model = call.model;
        let request = Body {
            model: &model.name,
            stream: true,
            truncate: false,
            shift: false,
            options: Options {
                num_ctx: model.context_tokens,
                num_predict: model.max_output_tokens,
            },
            tools: call.preamble.tools.as_deref(),
            messages,
        };
        serde_json::to_writer(body, &request)
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Lines>::default()
    }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    /// By default Ollama drops old messages in silence. An overflow error gets them summarised.
    truncate: bool,
    /// The same, for a context that fills up in the middle of an answer.
    shift: bool,
    options: Options,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<&'a RawValue>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
struct Options {
    num_ctx: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_predict: Option<u32>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Turn<'a> {
    System {
        content: &'a RawValue,
    },
    User {
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        images: Vec<Encoded<'a>>,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        thinking: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<WholeCall<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        tool_name: &'a str,
        content: &'a str,
    },
}

/// Calls are never split over lines, and go back as they came.
#[derive(Deserialize, Serialize)]
struct WholeCall<'a> {
    #[serde(default, borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    function: Invocation<'a>,
}

#[derive(Deserialize, Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

fn made(call: &ToolCall) -> serde_json::Result<WholeCall<'_>> {
    let function = Invocation { name: Cow::from(&call.name), arguments: Some(arguments(call)?) };
    Ok(WholeCall { id: Cow::from(&call.provider_id), function })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    #[serde(borrow)]
    message: Delta<'a>,
    done: bool,
    done_reason: String,
    prompt_eval_count: Tokens,
    prompt_eval_cached_count: Tokens,
    eval_count: Tokens,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    content: String,
    thinking: String,
    #[serde(borrow)]
    tool_calls: Option<Vec<WholeCall<'a>>>,
}

#[derive(Default)]
struct Lines {
    thinking: String,
}

impl Reader for Lines {
    fn read(&mut self, event: &str, draft: &mut Draft) -> Result<(), Failure> {
        let line: Line<'_> = serde_json::from_str(event)?;
        if let Some(error) = line.error {
            return Err(Failure::from_event(&error));
        }
        draft.push_text(&line.message.content);
        draft.count(&line.message.thinking);
        self.thinking.push_str(&line.message.thinking);
        for WholeCall { id, function } in line.message.tool_calls.into_iter().flatten() {
            let call = draft.open_call(id.into(), function.name.into());
            draft.push_arguments(call, function.arguments.map_or("", RawValue::get));
        }
        if line.done {
            draft.usage = Usage {
                input_tokens: line.prompt_eval_count.count(),
                output_tokens: line.eval_count.count(),
                cached_tokens: line.prompt_eval_cached_count.count(),
            };
            let cut = line.done_reason == "length";
            draft.finish = Some(if cut { Finish::TokenLimit } else { Finish::Whole });
        }
        Ok(())
    }

    fn blocks(self: Box<Self>, draft: &Draft) -> serde_json::Result<Option<Blocks>> {
        Ok(Blocks::reasoning(self.thinking, draft))
    }
}
