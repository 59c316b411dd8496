//! Whole model calls against local servers, and what those tests share.

mod anthropic;
mod gemini;
mod ollama;
mod openai;
mod readers;
mod resilience;

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::ConnectInfo,
    http::{HeaderMap, Uri},
};
use resurgo_core::request::{Message, Request};
use resurgo_proto::{
    CallOutcome, Image, ModelResponse, Setup, ToolCall, ToolResult, ToolSpec, Usage,
};
use resurgo_service::config::{ModelConfig, Provider};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Endpoint, ModelError, Models, Streamed};

const KEY: &str = "canary-key-123";
const MODEL: &str = "test-model";

fn config(provider: Provider, name: &str, base_url: String) -> ModelConfig {
    ModelConfig {
        provider: Some(provider),
        name: name.to_owned(),
        base_url: Some(base_url),
        retry_for: Duration::ZERO,
        ..ModelConfig::default()
    }
}

fn with_key(config: ModelConfig) -> Models {
    let endpoint = Endpoint::new(config.provider.unwrap(), &config, Some(KEY.into())).unwrap();
    Models { endpoints: vec![endpoint], config }
}

fn schema() -> Value {
    json!({ "type": "object", "properties": { "path": { "type": "string" } } })
}

fn setup() -> Setup {
    let (name, description) = ("read".into(), "Reads.".into());
    let tool = ToolSpec { name, description, parameters: schema().to_string() };
    Setup { hash: "one".into(), prompt: "Be brief.".into(), tools: vec![tool], ..Setup::default() }
}

fn user(text: &str) -> Message<'_> {
    Message::User { text: text.into(), images: &[] }
}

fn usage(input_tokens: u64, output_tokens: u64, cached_tokens: u64) -> Option<Usage> {
    Some(Usage { input_tokens, output_tokens, cached_tokens })
}

fn calls(response: &ModelResponse) -> Vec<(&str, &str)> {
    response.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str())).collect()
}

/// Also checks that watchers are left with exactly the answer's text, or with none.
async fn complete(
    models: &Models,
    model_override: &str,
    request: &Request<'_>,
) -> Result<ModelResponse, ModelError> {
    let mut seen = String::new();
    let mut watch = |event: Streamed<'_>| match event {
        Streamed::Delta(text) => seen.push_str(text),
        Streamed::Discard => assert!(!std::mem::take(&mut seen).is_empty()),
    };
    let result = models.complete(model_override, request, &mut watch).await;
    assert_eq!(seen, result.as_ref().map_or("", |response| &response.text));
    result
}

async fn ask(models: &Models, messages: Vec<Message<'_>>) -> Result<ModelResponse, ModelError> {
    complete(models, "", &Request { setup: &setup(), messages }).await
}

async fn reason(models: &Models) -> String {
    ask(models, vec![user("hi")]).await.unwrap_err().to_string()
}

/// Sends back `response` and a result for each of its calls.
async fn replay(models: &Models, response: &ModelResponse, replay_blocks: bool) {
    let result = &ToolResult::default();
    let mut messages = vec![user("hi"), Message::Assistant { response, replay_blocks }];
    messages.extend(response.calls.iter().map(|call| Message::Result { call, result }));
    ask(models, messages).await.unwrap();
}

/// Sends a history from another provider: an image, an empty answer, a good call, a call with
/// broken arguments, their results and a note.
async fn send_foreign_history(models: &Models) {
    let images = [Image { media_type: "image/png".into(), data: "png".into() }];
    let call = |id: &str, arguments: &str| ToolCall {
        provider_id: id.into(),
        name: "read".into(),
        arguments: arguments.into(),
        ..ToolCall::default()
    };
    let result = |outcome: CallOutcome, output: &str| ToolResult {
        outcome: outcome.into(),
        output: output.into(),
        ..ToolResult::default()
    };
    let empty = ModelResponse { text: " \n".into(), ..ModelResponse::default() };
    let response = ModelResponse {
        calls: vec![call("a", r#"{"path":"x"}"#), call("b", r#"{"path":"#)],
        model: "another-model".into(),
        provider_blocks: r#"{"reasoning":"private"}"#.into(),
        ..ModelResponse::default()
    };
    let results = [result(CallOutcome::Done, ""), result(CallOutcome::Failed, "bad")];
    let messages = vec![
        Message::User { text: "look".into(), images: &images },
        Message::Assistant { response: &empty, replay_blocks: true },
        user("again"),
        Message::Assistant { response: &response, replay_blocks: true },
        Message::Result { call: &response.calls[0], result: &results[0] },
        Message::Result { call: &response.calls[1], result: &results[1] },
        user("note"),
    ];
    ask(models, messages).await.unwrap();
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect()
}

#[derive(Clone)]
struct Received {
    peer: SocketAddr,
    uri: Uri,
    headers: HeaderMap,
    body: Value,
}

/// A model whose server always plays the same stream, in pieces that split lines and characters.
struct Playback {
    models: Models,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Playback {
    async fn start(provider: Provider, stream: String) -> Self {
        let received = Arc::<Mutex<Vec<_>>>::default();
        let ledger = received.clone();
        let play = move |ConnectInfo(peer), uri, headers, body: Bytes| async move {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            ledger.lock().unwrap().push(Received { peer, uri, headers, body });
            let pieces: Vec<_> = stream.as_bytes().chunks(7).map(Vec::from).collect();
            Body::from_stream(futures::stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}", listener.local_addr().unwrap());
        let app = Router::new().fallback(play).into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { models: with_key(config(provider, MODEL, base_url)), received }
    }

    async fn answer(&self) -> ModelResponse {
        ask(&self.models, vec![user("hi")]).await.unwrap()
    }

    fn last(&self) -> Received {
        self.received.lock().unwrap().last().unwrap().clone()
    }
}

/// Why a call fails whose server plays `stream`.
async fn reason_for(provider: Provider, stream: String) -> String {
    reason(&Playback::start(provider, stream).await.models).await
}
