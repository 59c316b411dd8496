//! A turn's end as a completion, whole or in chunks.

use resurgo_proto::{TurnStatus, Usage};
use resurgo_service::clock;
use serde_json::{Value, json};

use crate::web::Problem;

/// A notice is an error, so that no program takes it for the agent's answer.
pub(super) fn reply(status: TurnStatus, text: String) -> Result<String, Problem> {
    if status == TurnStatus::Completed { Ok(text) } else { Err(Problem::Unanswered(status, text)) }
}

pub(super) struct Completion {
    id: String,
    created: i64,
    model: String,
}

impl Completion {
    pub(super) fn new(turn_id: &str, model: String) -> Self {
        Self { id: format!("chatcmpl-{turn_id}"), created: clock::now().0 / 1000, model }
    }

    pub(super) fn whole(&self, reply: String, usage: Option<Usage>) -> Value {
        let message = json!({ "role": "assistant", "content": reply, "refusal": null });
        let choice = choice("message", message, Some("stop"));
        self.envelope("chat.completion", vec![choice], tokens(usage))
    }

    pub(super) fn first_chunk(&self) -> Value {
        self.chunk(json!({ "role": "assistant", "content": "" }), None)
    }

    pub(super) fn text_chunk(&self, text: &str) -> Value {
        self.chunk(json!({ "content": text }), None)
    }

    pub(super) fn last_chunk(&self) -> Value {
        self.chunk(json!({}), Some("stop"))
    }

    pub(super) fn usage_chunk(&self, usage: Option<Usage>) -> Value {
        self.envelope("chat.completion.chunk", Vec::new(), tokens(usage))
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice = choice("delta", delta, finish_reason);
        self.envelope("chat.completion.chunk", vec![choice], Value::Null)
    }

    fn envelope(&self, object: &str, choices: Vec<Value>, usage: Value) -> Value {
        let Self { id, created, model } = self;
        let mut json = json!({ "id": id, "object": object, "created": created, "model": model });
        // Moved in, where `json!` would copy them.
        (json["choices"], json["usage"]) = (choices.into(), usage);
        json
    }
}

fn choice(field: &str, content: Value, finish_reason: Option<&str>) -> Value {
    let mut json = json!({ "index": 0, "finish_reason": finish_reason, "logprobs": null });
    json[field] = content;
    json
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
