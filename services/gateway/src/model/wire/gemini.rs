//! The Gemini API's `streamGenerateContent`.

use resurgo_core::request::Message;
use resurgo_proto::{ModelResponse, Setup, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Api, Blocks, Call, Framing, Preamble, Reader, Tokens, Wire,
    encoder::schema,
    history::{Encoded, arguments, failed, output, said},
};
use crate::model::{
    draft::{Draft, Finish},
    failure::{Failure, Kind},
};

/// Gemini 3 refuses a step whose first call is unsigned. This stands in for a call that another
/// model made, or whose signature no longer holds.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) struct Gemini;

impl Wire for Gemini {
    fn api(&self, model: &str) -> Api {
        let model = model.strip_prefix("models/").unwrap_or(model);
        Api {
            provider: "gcp.gemini",
            default_base: "https://generativelanguage.googleapis.com",
            prefix: "/v1beta",
            chat_path: format!("/models/{model}:streamGenerateContent?alt=sse"),
            probe_path: format!("/models/{model}"),
            key_header: "x-goog-api-key",
            headers: &[],
            framing: Framing::Events,
        }
    }

    fn preamble(&self, setup: &Setup) -> serde_json::Result<Preamble> {
        let declarations = setup.tools.iter().map(|tool| {
            let (name, description) = (&tool.name, &tool.description);
            Ok(Declaration { name, description, parameters_json_schema: schema(tool)? })
        });
        let tool = Tool { function_declarations: declarations.collect::<serde_json::Result<_>>()? };
        Preamble::new(setup, json!({ "parts": [{ "text": setup.prompt }] }), [tool])
    }

    fn write(&self, body: &mut Vec<u8>, call: &Call<'_>) -> serde_json::Result<()> {
        let mut contents: Vec<Content<'_>> = Vec::new();
        for message in call.history() {
            match message {
                Message::User { text, images } => {
                    let images = images.iter().map(|image| Payload::InlineData {
                        mime_type: &image.media_type,
                        data: Encoded::Base64(image),
                    });
                    let parts =
                        images.chain(said(text).map(Payload::Text)).map(Part::from).collect();
                    contents.push(Content { role: "user", parts });
                }
                Message::Assistant { response, replay_blocks } => {
                    let parts = answer(response, call.blocks(response, *replay_blocks))?;
                    contents.push(Content { role: "model", parts });
                }
                Message::Result { call, result } => {
                    let outcome = if failed(result) { Outcome::Error } else { Outcome::Output };
                    let (id, name, response) =
                        (&call.provider_id, &call.name, outcome(output(result)));
                    let part = Payload::FunctionResponse { id, name, response }.into();
                    // The results of one step must come together.
                    match contents.last_mut() {
                        Some(last) if last.role == "user" => last.parts.push(part),
                        _ => contents.push(Content { role: "user", parts: vec![part] }),
                    }
                }
            }
        }
        let request = Body {
            system_instruction: call.preamble.prompt.as_deref(),
            tools: call.preamble.tools.as_deref(),
            generation_config: call.model.max_output_tokens.map(Limit::MaxOutputTokens),
            contents,
        };
        serde_json::to_writer(body, &request)
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Signatures>::default()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    system_instruction: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generation_config: Option<Limit>,
    contents: Vec<Content<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Limit {
    MaxOutputTokens(u32),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    function_declarations: Vec<Declaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    /// Unlike `parameters`, this takes all of JSON Schema.
    parameters_json_schema: &'a RawValue,
}

#[derive(Serialize)]
struct Content<'a> {
    role: &'static str,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    #[serde(flatten)]
    data: Payload<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thought_signature: Option<String>,
}

impl<'a> From<Payload<'a>> for Part<'a> {
    fn from(data: Payload<'a>) -> Self {
        Self { data, thought_signature: None }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Payload<'a> {
    Text(&'a str),
    InlineData { mime_type: &'a str, data: Encoded<'a> },
    FunctionCall { id: &'a str, name: &'a str, args: &'a RawValue },
    FunctionResponse { id: &'a str, name: &'a str, response: Outcome<'a> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome<'a> {
    Output(&'a str),
    Error(&'a str),
}

fn answer(response: &ModelResponse, blocks: Option<Blocks>) -> serde_json::Result<Vec<Part<'_>>> {
    let (thought_signature, signatures) = match blocks {
        Some(Blocks::Gemini { text, calls }) => (text, calls),
        _ => (None, Vec::new()),
    };
    let text =
        said(&response.text).map(|text| Part { data: Payload::Text(text), thought_signature });
    let mut parts = Vec::from_iter(text);
    let mut signatures = signatures.into_iter();
    for (position, call) in response.calls.iter().enumerate() {
        let stand_in = || (position == 0).then(|| NO_SIGNATURE.to_owned());
        let (id, name) = (&call.provider_id, &call.name);
        parts.push(Part {
            data: Payload::FunctionCall { id, name, args: arguments(call)? },
            thought_signature: signatures.next().flatten().or_else(stand_in),
        });
    }
    Ok(parts)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    candidates: Vec<Candidate>,
    prompt_feedback: Feedback,
    usage_metadata: Option<Counts>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    content: Pieces,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pieces {
    parts: Vec<Piece>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Piece {
    text: String,
    thought: bool,
    thought_signature: Option<String>,
    function_call: Option<FunctionCall>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionCall {
    id: String,
    name: String,
    args: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    prompt_token_count: Tokens,
    cached_content_token_count: Tokens,
    candidates_token_count: Tokens,
    thoughts_token_count: Tokens,
}

#[derive(Default)]
struct Signatures {
    text: Option<String>,
    calls: Vec<Option<String>>,
}

impl Reader for Signatures {
    fn read(&mut self, event: &str, draft: &mut Draft) -> Result<(), Failure> {
        let chunk: Chunk = serde_json::from_str(event)?;
        if let Some(error) = chunk.error {
            return Err(Failure::from_event(&error));
        }
        if let Some(counts) = chunk.usage_metadata {
            let thoughts = counts.thoughts_token_count.count();
            draft.usage = Usage {
                input_tokens: counts.prompt_token_count.count(),
                output_tokens: counts.candidates_token_count.count() + thoughts,
                cached_tokens: counts.cached_content_token_count.count(),
            };
        }
        if let Some(why) = chunk.prompt_feedback.block_reason {
            draft.finish = Some(Finish::Withheld(why));
        }
        let Some(candidate) = chunk.candidates.into_iter().next() else { return Ok(()) };
        candidate.content.parts.into_iter().for_each(|piece| self.read_piece(piece, draft));
        draft.finish = Some(match candidate.finish_reason.as_deref() {
            None | Some("FINISH_REASON_UNSPECIFIED") => return Ok(()),
            Some("STOP") => Finish::Whole,
            Some("MAX_TOKENS") => Finish::TokenLimit,
            // A slip of sampling, which another attempt seldom repeats.
            Some(
                why @ ("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL"),
            ) => {
                return Err(Failure::new(Kind::Broken, format!("its answer broke off ({why})")));
            }
            Some(why) => Finish::Withheld(why.to_owned()),
        });
        Ok(())
    }

    fn blocks(self: Box<Self>, _draft: &Draft) -> serde_json::Result<Option<Blocks>> {
        let Self { text, calls } = *self;
        let signed = text.is_some() || calls.iter().any(Option::is_some);
        Ok(signed.then_some(Blocks::Gemini { text, calls }))
    }
}

impl Signatures {
    fn read_piece(&mut self, piece: Piece, draft: &mut Draft) {
        draft.count(piece.thought_signature.as_deref().unwrap_or_default());
        if let Some(FunctionCall { id, name, args }) = piece.function_call {
            let call = draft.open_call(id, name);
            draft.push_arguments(call, args.as_deref().map_or("", RawValue::get));
            self.calls.push(piece.thought_signature);
            return;
        }
        if piece.thought {
            draft.count(&piece.text);
        } else {
            draft.push_text(&piece.text);
        }
        self.text = piece.thought_signature.or(self.text.take());
    }
}
