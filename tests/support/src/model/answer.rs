//! What the fake model is scripted to say, and how that goes on the wire.

use std::{convert::Infallible, iter, time::Duration};

use axum::{
    Json,
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{ModelRequest, Open};

const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(20);

/// One scripted answer. Its parts are sent in the order in which they were added.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Answer {
    held: bool,
    delay: Duration,
    error: Option<(u16, String)>,
    headers: HeaderMap,
    parts: Vec<Part>,
    ending: Ending,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Call { name: String, arguments: String },
    Hold,
}

#[derive(Clone, Copy, Debug, Default)]
enum Ending {
    #[default]
    Whole,
    TokenLimit,
    Cut,
    KeepAlives,
}

impl Answer {
    /// The usage that every finished answer reports.
    pub const INPUT_TOKENS: u64 = 100;
    pub const OUTPUT_TOKENS: u64 = 10;

    pub fn text(text: impl Into<String>) -> Self {
        Self::default().then_text(text)
    }

    /// `echo: ` and the request's user text.
    pub fn echo(request: &ModelRequest) -> Self {
        Self::text(format!("echo: {}", request.user_text()))
    }

    /// `text` in `count` deltas of nearly equal length.
    pub fn text_in_chunks(text: &str, count: usize) -> Self {
        let characters: Vec<char> = text.chars().collect();
        let edge = |chunk: usize| chunk * characters.len() / count;
        let chunks = (0..count).map(|chunk| &characters[edge(chunk)..edge(chunk + 1)]);
        chunks.map(String::from_iter).fold(Self::default(), Self::then_text)
    }

    /// `arguments` is a `json!` value, or a string to send as it is.
    pub fn call(name: &str, arguments: impl ToString) -> Self {
        Self::default().then_call(name, arguments)
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self { error: Some((status, message.to_owned())), ..Self::default() }
    }

    /// The error for a request that is too long.
    pub fn overflow() -> Self {
        Self::error(400, "This model's maximum context length is exceeded.")
    }

    pub fn then_text(self, text: impl Into<String>) -> Self {
        self.then(Part::Text(text.into()))
    }

    pub fn then_call(self, name: &str, arguments: impl ToString) -> Self {
        self.then(Part::Call { name: name.to_owned(), arguments: arguments.to_string() })
    }

    /// Sends nothing at all until the model is released.
    pub fn held(self) -> Self {
        Self { held: true, ..self }
    }

    /// Takes this long to begin, on top of any time for which it is held.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sends the parts so far, and the rest once the model is released.
    pub fn then_hold(self) -> Self {
        self.then(Part::Hold)
    }

    /// Ends the stream without its end marker.
    pub fn then_cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Never ends: sends comments and empty deltas until the caller gives up.
    pub fn then_keep_alives(self) -> Self {
        Self { ending: Ending::KeepAlives, ..self }
    }

    pub fn then_token_limit(self) -> Self {
        Self { ending: Ending::TokenLimit, ..self }
    }

    pub fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    fn then(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// `number` makes the ids of the calls unique.
    pub(super) async fn respond(self, number: usize, open: Open) -> Response {
        if self.held {
            open.released().await;
        }
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        if let Some((status, message)) = &self.error {
            return error_response(*status, message, self.headers);
        }
        let events = stream::unfold((self.steps(number), open), async |(mut steps, open)| {
            loop {
                match steps.next()? {
                    Step::Send(event) => return Some((event, (steps, open))),
                    Step::Hold => open.released().await,
                    Step::Pause => sleep(KEEP_ALIVE_EVERY).await,
                }
            }
        });
        let body = Body::from_stream(events.map(Ok::<_, Infallible>));
        (self.headers, [(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
    }

    fn steps(&self, number: usize) -> Box<dyn Iterator<Item = Step> + Send> {
        let mut steps = vec![delta(json!({ "role": "assistant", "content": "" }))];
        let mut calls = 0;
        for part in &self.parts {
            match part {
                Part::Text(text) => steps.push(delta(json!({ "content": text }))),
                Part::Call { name, arguments } => {
                    steps.extend(call_deltas(number, calls, name, arguments));
                    calls += 1;
                }
                Part::Hold => steps.push(Step::Hold),
            }
        }
        match self.ending {
            Ending::Whole => steps.extend(end(if calls > 0 { "tool_calls" } else { "stop" })),
            Ending::TokenLimit => steps.extend(end("length")),
            Ending::Cut => {}
            Ending::KeepAlives => {
                let comment = Step::Send(": keep-alive\n\n".to_owned());
                let beat = [comment, delta(json!({ "content": "" })), Step::Pause];
                return Box::new(steps.into_iter().chain(iter::repeat(beat).flatten()));
            }
        }
        Box::new(steps.into_iter())
    }
}

impl Open {
    async fn released(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.0.released.subscribe().wait_for(|released| *released).await;
    }
}

#[derive(Clone)]
enum Step {
    Send(String),
    Hold,
    Pause,
}

fn chunk(choices: Value, usage: Value) -> Step {
    let chunk = json!({ "object": "chat.completion.chunk", "choices": choices, "usage": usage });
    Step::Send(format!("data: {chunk}\n\n"))
}

fn delta(delta: Value) -> Step {
    chunk(json!([{ "index": 0, "delta": delta, "finish_reason": null }]), Value::Null)
}

/// The name first, then the arguments in two pieces, as a real stream would split them.
fn call_deltas(number: usize, index: usize, name: &str, arguments: &str) -> [Step; 3] {
    let id = format!("call_{number}_{index}");
    let (start, rest) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
    [
        json!({ "index": index, "id": id, "type": "function", "function": { "name": name } }),
        json!({ "index": index, "function": { "arguments": start } }),
        json!({ "index": index, "function": { "arguments": rest } }),
    ]
    .map(|call| delta(json!({ "tool_calls": [call] })))
}

fn end(finish_reason: &str) -> [Step; 3] {
    let (input, output) = (Answer::INPUT_TOKENS, Answer::OUTPUT_TOKENS);
    [
        chunk(json!([{ "index": 0, "delta": {}, "finish_reason": finish_reason }]), Value::Null),
        chunk(json!([]), json!({ "prompt_tokens": input, "completion_tokens": output })),
        Step::Send("data: [DONE]\n\n".to_owned()),
    ]
}

pub(super) fn error_response(status: u16, message: &str, headers: HeaderMap) -> Response {
    let status = StatusCode::from_u16(status).expect("the script gives an HTTP status");
    (status, headers, Json(json!({ "error": { "message": message } }))).into_response()
}
