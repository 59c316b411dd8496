//! A turn's end as a completion, whole or in chunks.

use axum::{
    Json,
    response::{IntoResponse, Response, sse::Event},
};
use resurgo_proto::{TurnStatus, Usage};
use resurgo_service::clock;
use serde::Serialize;
use serde_json::{Value, json};

use crate::web::Problem;

const ROLE: &str = "assistant";
const STOP: Option<&str> = Some("stop");

pub(super) type Chunk = Result<Event, axum::Error>;

/// A notice is an error, so that no program takes it for the agent's answer.
pub(super) fn reply(status: TurnStatus, text: String) -> Result<String, Problem> {
    if status == TurnStatus::Completed { Ok(text) } else { Err(Problem::Unanswered(status, text)) }
}

#[derive(Serialize)]
pub(super) struct Completion {
    id: String,
    created: i64,
    model: String,
}

#[derive(Serialize)]
struct Envelope<'a> {
    #[serde(flatten)]
    completion: &'a Completion,
    object: &'static str,
    choices: &'a [Choice<'a>],
    usage: Option<Value>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: u8,
    #[serde(flatten)]
    content: Content<'a>,
    finish_reason: Option<&'static str>,
    logprobs: (),
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Message {
        role: &'static str,
        content: &'a str,
        refusal: (),
    },
    Delta {
        #[serde(skip_serializing_if = "Option::is_none")]
        role: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<&'a str>,
    },
}

impl Completion {
    pub(super) fn new(turn_id: &str, model: String) -> Self {
        Self { id: format!("chatcmpl-{turn_id}"), created: clock::now().0 / 1000, model }
    }

    pub(super) fn whole(&self, reply: &str, usage: Option<Usage>) -> Response {
        let content = Content::Message { role: ROLE, content: reply, refusal: () };
        let choices = &[Choice { index: 0, content, finish_reason: STOP, logprobs: () }];
        let usage = Some(tokens(usage));
        Json(Envelope { completion: self, object: "chat.completion", choices, usage })
            .into_response()
    }

    pub(super) fn first_chunk(&self) -> Chunk {
        self.delta(Content::Delta { role: Some(ROLE), content: Some("") }, None)
    }

    pub(super) fn text_chunk(&self, text: &str) -> Chunk {
        self.delta(Content::Delta { role: None, content: Some(text) }, None)
    }

    pub(super) fn last_chunk(&self) -> Chunk {
        self.delta(Content::Delta { role: None, content: None }, STOP)
    }

    pub(super) fn usage_chunk(&self, usage: Option<Usage>) -> Chunk {
        self.chunk(&[], Some(tokens(usage)))
    }

    fn delta(&self, content: Content<'_>, finish_reason: Option<&'static str>) -> Chunk {
        self.chunk(&[Choice { index: 0, content, finish_reason, logprobs: () }], None)
    }

    fn chunk(&self, choices: &[Choice<'_>], usage: Option<Value>) -> Chunk {
        let chunk = Envelope { completion: self, object: "chat.completion.chunk", choices, usage };
        // Not `json_data`, which looks for line breaks in each of the serialiser's many writes.
        let json = serde_json::to_string(&chunk).map_err(axum::Error::new)?;
        Ok(Event::default().data(json))
    }
}

fn tokens(usage: Option<Usage>) -> Value {
    let Usage { input_tokens, output_tokens, cached_tokens } = usage.unwrap_or_default();
    json!({
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
        "prompt_tokens_details": { "cached_tokens": cached_tokens },
    })
}
