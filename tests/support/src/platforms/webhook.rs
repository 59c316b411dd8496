//! A Standard Webhooks peer: it repeats each message until it gets a 2xx, and checks signatures.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use resurgo_service::{clock, tls};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    CANARY, Chat, FakePlatform, Media, PHOTO, Record, Sender, Server, Stage, Visible, access,
};

const CHATS: [&str; 2] = ["direct-", "group-"];
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Webhook {
    server: Server,
    dedupes: bool,
    /// The endpoint's URL on the gateway.
    target: watch::Sender<String>,
}

impl Webhook {
    pub async fn start(dedupes: bool) -> Self {
        let routes = Router::new().route("/replies", post(take_reply)).layer(Extension(dedupes));
        let mut server = Server::start(routes).await;
        let target = watch::Sender::default();
        server.tasks.spawn(deliver(server.stage.clone(), target.subscribe()));
        Self { server, dedupes, target }
    }

    /// The headers that sign `body` at the Unix time `seconds`.
    pub fn sign(id: &str, seconds: i64, body: &str) -> HeaderMap {
        let signature = signer().sign(id, seconds, body.as_bytes()).expect("a signature");
        let values = [("id", id), ("timestamp", &seconds.to_string()), ("signature", &signature)];
        let header = |(name, value): (&str, &str)| {
            (format!("webhook-{name}").parse().expect("a name"), value.parse().expect("a value"))
        };
        values.into_iter().map(header).collect()
    }
}

impl FakePlatform for Webhook {
    fn stage(&self) -> &Arc<Stage> {
        &self.server.stage
    }

    fn account(&self) -> &'static str {
        "webhook:test"
    }

    fn config(&self) -> String {
        let (url, dedupes, access) = (&self.server.url, self.dedupes, access(self));
        let keys = format!("url = \"{url}/replies?key={CANARY}\"\nreceiver_dedupes = {dedupes}");
        format!("[channels.webhook.test]\n{keys}\n{access}")
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        vec![("WEBHOOK_SECRET", format!("whsec_{CANARY}"))]
    }

    fn sender_id(&self, sender: Sender) -> String {
        user_id(sender)
    }

    fn chat_id(&self, chat: Chat) -> String {
        chat.id(CHATS)
    }

    fn attach(&self, gateway_url: &str) {
        self.target.send_replace(format!("{}/webhooks/test", gateway_url.trim_end_matches('/')));
        self.stage().change(|ledger| ledger.listeners = 1);
    }
}

fn user_id(sender: Sender) -> String {
    format!("user-{}", sender as u8)
}

fn signer() -> standardwebhooks::Webhook {
    standardwebhooks::Webhook::new(CANARY).expect("the canary is base64")
}

/// One message at a time, in order.
async fn deliver(stage: Arc<Stage>, target: watch::Receiver<String>) {
    let _ = tls::provider().install_default();
    let client = reqwest::Client::new();
    for index in 0.. {
        stage.when(|ledger| ledger.inbound.len() > index && ledger.listeners > 0).await;
        let record = stage.change(|ledger| {
            ledger.inbound[index].served = true;
            ledger.inbound[index].clone()
        });
        let (id, body) = (format!("msg_{}", record.number), payload(&record).to_string());
        loop {
            let headers = Webhook::sign(&id, clock::now().0 / 1000, &body);
            let request = client.post(target.borrow().clone()).headers(headers).body(body.clone());
            match request.send().await.map(|response| response.status()) {
                // A payload that cannot be understood is not worth repeating either.
                Ok(status) if status.is_success() || status == 422 => break,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
        stage.change(|ledger| ledger.inbound[index].acknowledged = true);
    }
}

fn payload(Record { said, .. }: &Record) -> Value {
    let (kind, image) = match said.media {
        None => ("message", None),
        Some(Media::Photo) => ("message", Some(PHOTO)),
        Some(Media::Video) => ("message", Some(b"a video".as_slice())),
        Some(_) => ("novelty", None),
    };
    let data = json!({
        "chat": said.chat.id(CHATS),
        "sender": user_id(said.sender),
        "text": said.text,
        "images": Vec::from_iter(image.map(|image| BASE64_STANDARD.encode(image))),
    });
    json!({ "type": kind, "data": data })
}

async fn take_reply(
    State(stage): State<Arc<Stage>>,
    Extension(dedupes): Extension<bool>,
    headers: HeaderMap,
    body: String,
) -> Response {
    if signer().verify(body.as_bytes(), &headers).is_err() {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let payload: Value = serde_json::from_str(&body).unwrap_or_default();
    let chat = payload["data"]["chat"].as_str().and_then(|id| Chat::parse(id, CHATS));
    let (Some(chat), Some(text), ..20_000) = (chat, payload["data"]["text"].as_str(), body.len())
    else {
        stage.violation(format!("an invalid or overlong reply: {body}"));
        return StatusCode::BAD_REQUEST.into_response();
    };
    let key = headers["webhook-id"].to_str().unwrap_or_default().to_owned();
    let (text, time_ms) = (text.to_owned(), clock::now().0);
    let message = Visible { chat, thread: None, text, formatted: false, key, time_ms };
    let struck = stage.post(message, dedupes, |_, status| status.into_response()).await;
    struck.unwrap_or(StatusCode::NO_CONTENT.into_response())
}
