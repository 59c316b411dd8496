//! OpenAI's Chat Completions API, with the agent in the place of a model.

mod answer;
mod prompt;
mod stream;

use axum::{
    Json, Router,
    extract::{Path, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use resurgo_core::refusal::Refused;
use resurgo_proto::SendMessageRequest;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::{answer::Completion, prompt::Message};
use super::{
    Problem, Web,
    extract::{Body, Client, malformed},
};

const SESSION: &str = "x-resurgo-session";
const KEY: &str = "idempotency-key";

/// The rest, such as `temperature` and `tools`, is for the agent's config to decide.
#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
    model: Option<String>,
    n: Option<u32>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub(super) fn routes() -> Router<Web> {
    Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(find_model))
}

async fn complete(
    State(web): State<Web>,
    client: Client,
    Body(json): Body,
) -> Result<Response, Problem> {
    let request: Request = serde_json::from_slice(&json).map_err(malformed)?;
    drop(json);
    if request.n.is_some_and(|n| n != 1) {
        return Err(Refused::invalid("a turn has one answer; leave `n` out").into());
    }
    let (key, named) = (client.header(KEY)?, client.header(SESSION)?);
    let (text, images) = prompt::read(request.messages, named.is_empty())?;
    let session = if named.is_empty() { own_session(&client, key)? } else { named.to_owned() };

    let models = web.chat.models();
    let chosen = request.model.filter(|name| models.contains(name));
    let model = chosen.clone().or(models.into_iter().next()).unwrap_or_default();
    let message = SendMessageRequest {
        session: session.clone(),
        text,
        images,
        idempotency_key: key.to_owned(),
        model: chosen.unwrap_or_default(),
        ..SendMessageRequest::default()
    };

    let answer = if request.stream == Some(true) {
        let with_usage = request.stream_options.and_then(|it| it.include_usage) == Some(true);
        // Boxed, because a watch's state would otherwise swell every plain call.
        Box::pin(stream::answer(&web.chat, client.caller(), message, model, with_usage)).await
    } else {
        let waiting = SendMessageRequest { wait: true, ..message };
        let ended = web.chat.send(client.caller(), waiting).await?;
        let completion = Completion::new(&ended.turn_id, model);
        let reply = answer::reply(ended.status(), ended.reply);
        reply.map(|reply| completion.whole(&reply, ended.usage))
    };
    Ok(([(SESSION, session)], answer).into_response())
}

/// A session for one request. A retry under the same key finds it again, and since the token is
/// part of its name, nobody with another token can make it first and listen in.
fn own_session(client: &Client, key: &str) -> Result<String, Refused> {
    let id: [u8; 32] = match key {
        "" => rand::random(),
        key => {
            let token = client.header("authorization")?.rsplit(' ').next().unwrap_or_default();
            Sha256::new().chain_update(token).chain_update(" ").chain_update(key).finalize().into()
        }
    };
    Ok(format!("openai-{}", BASE64_URL_SAFE_NO_PAD.encode(&id[..15])))
}

async fn list_models(State(web): State<Web>, _: Client) -> Json<Value> {
    let models = Vec::from_iter(web.chat.models().iter().map(|name| describe_model(name)));
    Json(json!({ "object": "list", "data": models }))
}

async fn find_model(
    State(web): State<Web>,
    _: Client,
    Path(name): Path<String>,
) -> Result<Json<Value>, Problem> {
    if !web.chat.models().contains(&name) {
        let message =
            format!("no model {name:.100} is configured; /v1/models lists those that are");
        return Err(Refused::not_found(message).into());
    }
    Ok(Json(describe_model(&name)))
}

fn describe_model(name: &str) -> Value {
    json!({ "id": name, "object": "model", "created": 0, "owned_by": "resurgo" })
}
