//! The demo's scripted model: Chat Completions on loopback, with a count of what it was asked.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
};

use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Sse, sse::Event},
    routing::post,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

pub(super) const STORY: &str = "Tell me a story.";
pub(super) const STORY_START: &str = "The phoenix burned to ash, ";
pub(super) const STORY_END: &str = "and rose again.";
pub(super) const FOLLOW_UP: &str = "What is its moral?";
pub(super) const MORAL: &str = "Commit before you act.";
pub(super) const DEPLOY: &str = "Ship the release.";
pub(super) const LOG_FILE: &str = "releases.log";
/// The command runs for as long as this file exists, so it ends with the demo's folder too.
pub(super) const HOLD_FILE: &str = "hold";
pub(super) const COMMAND_OUTPUT: &str = "v1 is live";

/// The prompt that each request was about, in order.
type Asked = watch::Sender<Vec<&'static str>>;

pub(super) struct Model {
    pub(super) address: SocketAddr,
    asked: Asked,
}

impl Model {
    pub(super) async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let model = Self { address: listener.local_addr()?, asked: Asked::default() };
        let routes = Router::new().route("/v1/chat/completions", post(complete));
        tokio::spawn(axum::serve(listener, routes.with_state(model.asked.clone())).into_future());
        Ok(model)
    }

    pub(super) fn calls_about(&self, prompt: &str) -> usize {
        self.asked.borrow().iter().filter(|asked| **asked == prompt).count()
    }
}

async fn complete(State(asked): State<Asked>, Json(request): Json<Value>) -> impl IntoResponse {
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let prompt_in = |message: &Value| {
        let content = message["content"].to_string();
        [STORY, FOLLOW_UP, DEPLOY].into_iter().find(|prompt| content.contains(prompt))
    };
    let prompt = messages.iter().rev().find_map(prompt_in).unwrap_or_default();
    let output = messages.iter().find(|message| message["role"] == "tool");
    let is_first = !asked.borrow().contains(&prompt);
    asked.send_modify(|asked| asked.push(prompt));

    let chunks = match (prompt, output) {
        // The first telling stalls halfway, which leaves time for the kill.
        (STORY, _) if is_first => vec![chunk(&json!({ "content": STORY_START }), None)],
        (STORY, _) => answer(&format!("{STORY_START}{STORY_END}")),
        (DEPLOY, None) => deploy(),
        (DEPLOY, Some(result)) => {
            let output = result["content"].as_str().unwrap_or_default();
            answer(&format!("The command said: {}", output.trim()))
        }
        _ => answer(MORAL),
    };
    let stall = stream::pending().take(usize::from(prompt == STORY && is_first));
    let events = stream::iter(chunks).chain(stall);
    Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data))))
}

fn answer(text: &str) -> Vec<String> {
    whole(&json!({ "content": text }), "stop")
}

fn deploy() -> Vec<String> {
    let command = format!(
        "echo v1 >> {LOG_FILE}; while [ -e {HOLD_FILE} ]; do sleep 0.1; done; echo {COMMAND_OUTPUT}"
    );
    let function =
        json!({ "name": "exec", "arguments": json!({ "command": command }).to_string() });
    let call = json!({ "index": 0, "id": "call_1", "type": "function", "function": function });
    whole(&json!({ "tool_calls": [call] }), "tool_calls")
}

fn whole(delta: &Value, reason: &str) -> Vec<String> {
    vec![chunk(delta, None), chunk(&json!({}), Some(reason)), "[DONE]".to_owned()]
}

fn chunk(delta: &Value, reason: Option<&str>) -> String {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }] }).to_string()
}
