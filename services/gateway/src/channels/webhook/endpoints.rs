//! Takes signed messages over HTTP. Any gateway may, with no lease: the sender repeats a message
//! until it is acknowledged, and its `webhook-id` is the key.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State, rejection::BytesRejection},
    http::{HeaderMap, StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
    routing::post,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use resurgo_core::{
    ingress::{Bot, Inbound},
    limits::{KEY_BYTES, MIB, REQUEST_BYTES, recognise_image},
};
use resurgo_service::failpoint;
use serde::Deserialize;
use serde_json::json;
use standardwebhooks::HEADER_WEBHOOK_ID;

use super::Webhook;
use crate::channels::{account::Account, inbox::UNSUPPORTED_MEDIA};

const EXAMPLE: &str = r#"{"type": "message", "data": {"chat": "order-1", "text": "Hello"}}"#;

#[derive(Clone, Default)]
pub(in crate::channels) struct Endpoints(BTreeMap<String, Endpoint>);

#[derive(Clone)]
struct Endpoint {
    account: Arc<Account>,
    webhook: Arc<Webhook>,
    bot: Bot,
}

#[derive(Deserialize)]
struct Payload {
    /// Both directions share a secret, so this keeps a reply from being played back as a message.
    #[serde(rename = "type")]
    _kind: Kind,
    data: Message,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Message,
}

#[derive(Deserialize)]
struct Message {
    chat: String,
    sender: Option<String>,
    #[serde(default)]
    text: String,
    /// In base64.
    #[serde(default)]
    images: Vec<String>,
}

struct Rejection(StatusCode, String);

impl Endpoints {
    pub(in crate::channels) fn insert(
        &mut self,
        name: &str,
        account: Arc<Account>,
        webhook: Arc<Webhook>,
    ) {
        let bot = Bot { identity: name.to_owned(), ..Bot::default() };
        self.0.insert(name.to_owned(), Endpoint { account, webhook, bot });
    }

    pub(in crate::channels) fn router(self) -> Router {
        Router::new()
            .route("/webhooks/{name}", post(take))
            .layer(DefaultBodyLimit::max(REQUEST_BYTES))
            .with_state(Arc::new(self))
    }
}

async fn take(
    State(endpoints): State<Arc<Endpoints>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<StatusCode, Rejection> {
    let Endpoint { account, webhook, bot } = endpoints.0.get(&name).ok_or_else(|| {
        let remedy = "no webhook has this name; add a [channels.webhook.NAME] table";
        Rejection(StatusCode::NOT_FOUND, remedy.to_owned())
    })?;
    let body = body.map_err(|rejection| {
        let limit = REQUEST_BYTES / MIB;
        Rejection(rejection.status(), format!("{rejection}; a body may have up to {limit} MiB"))
    })?;
    webhook.signer.verify(&body, &headers).map_err(|error| {
        account.metrics.forged.inc();
        Rejection(StatusCode::UNAUTHORIZED, format!("{error}; check the secret and the clock"))
    })?;
    let id = headers.get(HEADER_WEBHOOK_ID).and_then(|id| id.to_str().ok()).unwrap_or_default();
    let message = read(id, &name, &body)
        .map_err(|problem| Rejection(StatusCode::UNPROCESSABLE_ENTITY, problem))?;
    let admitted = account.policy.admit(bot, message).into_iter().collect();
    (account.store(admitted, 0, None).await)
        .map_err(|refused| Rejection(StatusCode::SERVICE_UNAVAILABLE, refused.message))?;
    failpoint!("channel-before-ack");
    Ok(StatusCode::ACCEPTED)
}

fn read(id: &str, endpoint: &str, body: &[u8]) -> Result<Inbound, String> {
    let Payload { data, .. } =
        serde_json::from_slice(body).map_err(|error| format!("{error}; send {EXAMPLE}"))?;
    let sender = data.sender.unwrap_or_else(|| endpoint.to_owned());
    for (name, value) in [("webhook-id", id), ("chat", &data.chat), ("sender", &sender)] {
        if !(1..=KEY_BYTES).contains(&value.len()) {
            return Err(format!("`{name}` must have 1 to {KEY_BYTES} bytes"));
        }
    }
    let decode = |text: &String| recognise_image(BASE64_STANDARD.decode(text).ok()?.into());
    let images: Option<Vec<_>> = data.images.iter().map(decode).collect();
    Ok(Inbound {
        id: id.to_owned(),
        sender,
        chat: data.chat,
        message_id: id.to_owned(),
        // Who reads the replies is unknown, so the chat does not count as private.
        addressed: true,
        text: data.text,
        unreadable: images.is_none().then(|| UNSUPPORTED_MEDIA.to_owned()),
        images: images.unwrap_or_default(),
        ..Inbound::default()
    })
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (status, retry, Json(json!({ "error": message }))).into_response()
    }
}
