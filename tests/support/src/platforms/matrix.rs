//! A Matrix homeserver: `/sync` cuts long timelines short, and a transaction id sends only once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
    routing::any,
};
use resurgo_service::clock;
use serde_json::{Value, json};

use super::{
    CANARY, Call, Chat, FakePlatform, Fault, Ledger, Media, PHOTO, Record, Sender, Server, Stage,
    Visible, access, markup,
};

const CHATS: [&str; 2] = ["!direct", "!group"];
const BOT: &str = "@bot:matrix.test";
/// A server may return fewer than were asked for. So few make every client fill gaps.
const PAGE: usize = 10;
/// The limit of 65,536 bytes includes what the server adds to an event.
const CONTENT_BYTES: usize = 64_000;

pub struct Matrix(Server);

type Arguments = BTreeMap<String, String>;

impl Matrix {
    pub async fn start() -> Self {
        Self(Server::start(Router::new().route("/_matrix/client/{*path}", any(call))).await)
    }
}

impl FakePlatform for Matrix {
    fn stage(&self) -> &Arc<Stage> {
        &self.0.stage
    }

    fn account(&self) -> &'static str {
        "matrix"
    }

    fn config(&self) -> String {
        format!("[channels.matrix]\napi_url = {:?}\n{}", self.0.url, access(self))
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        vec![("MATRIX_ACCESS_TOKEN", CANARY.to_owned())]
    }

    fn sender_id(&self, sender: Sender) -> String {
        user_id(sender)
    }

    fn chat_id(&self, chat: Chat) -> String {
        chat.id(CHATS)
    }
}

fn user_id(sender: Sender) -> String {
    format!("@user{}:matrix.test", sender as u8)
}

fn ok(body: Value) -> Response {
    Json(body).into_response()
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    (status, Json(json!({ "errcode": code, "error": message }))).into_response()
}

fn word(fault: Fault, status: StatusCode) -> Response {
    match fault {
        Fault::RateLimit(_) => error(status, "M_LIMIT_EXCEEDED", "Too many requests"),
        _ => error(status, "M_UNKNOWN", "Refused"),
    }
}

async fn call(
    State(stage): State<Arc<Stage>>,
    method: Method,
    Path(path): Path<String>,
    Query(query): Query<Arguments>,
    headers: HeaderMap,
    body: String,
) -> Response {
    if headers.get("authorization").is_none_or(|token| *token != format!("Bearer {CANARY}")) {
        return error(StatusCode::UNAUTHORIZED, "M_UNKNOWN_TOKEN", "Invalid access token");
    }
    let era = stage.read(|ledger| format!("{}s", ledger.era));
    if ["since", "from", "to"]
        .iter()
        .filter_map(|it| query.get(*it))
        .any(|it| !it.starts_with(&era))
    {
        return error(StatusCode::BAD_REQUEST, "M_UNKNOWN", "Invalid stream token");
    }
    let parts: Vec<_> = path.split('/').collect();
    let chat = parts.get(2).and_then(|room| Chat::parse(room, CHATS));
    match (method.as_str(), parts.as_slice(), chat) {
        ("GET", ["v3", "account", "whoami"], _) => ok(json!({ "user_id": BOT, "device_id": "D" })),
        ("GET", ["v3", "sync"], _) => sync(&stage, &query).await,
        ("GET", ["v1", "media", "download", "matrix.test", "photo"], _) => {
            stage.strike(Call::Download, word).await.unwrap_or(PHOTO.into_response())
        }
        ("GET", ["v3", "rooms", _, "messages"], Some(chat)) if query["dir"] == "b" => {
            let struck = stage.strike(Call::History, word).await;
            struck.unwrap_or_else(|| stage.read(|ledger| messages(ledger, chat, &query)))
        }
        ("GET", ["v3", "rooms", _, "joined_members"], Some(chat)) => {
            stage.read(|ledger| members(ledger, chat))
        }
        ("PUT", ["v3", "rooms", _, "typing", BOT], Some(chat)) => {
            stage.set_typing(chat, body.contains("true"));
            ok(json!({}))
        }
        ("PUT", ["v3", "rooms", _, "send", "m.room.message", key], Some(chat)) => {
            send(&stage, chat, key, &body).await
        }
        _ => {
            stage.violation(format!("{method} {path}"));
            error(StatusCode::NOT_FOUND, "M_UNRECOGNIZED", "Unrecognized request")
        }
    }
}

/// A token counts the events before it.
fn token(ledger: &Ledger, position: usize) -> String {
    format!("{}s{position}", ledger.era)
}

fn position(query: &Arguments, name: &str) -> Option<usize> {
    query.get(name)?.split_once('s')?.1.parse().ok()
}

async fn sync(stage: &Stage, query: &Arguments) -> Response {
    let filter = query.get("filter").and_then(|json| serde_json::from_str::<Value>(json).ok());
    if filter.is_some_and(|filter| filter["room"]["rooms"] == json!([])) {
        stage.violation("a filter that lets no room through");
    }
    let since = position(query, "since");
    if let Some(since) = since {
        stage.change(|it| it.inbound[..since].iter_mut().for_each(|it| it.acknowledged = true));
        if let Some(wait @ 1..) = query.get("timeout").and_then(|wait| wait.parse().ok()) {
            let _listener = stage.listener();
            let ended = |it: &Ledger| it.inbound.len() > since || Stage::is_due(it, Call::Receive);
            stage.wait(Duration::from_millis(wait), ended).await;
        }
    }
    if let Some(response) = stage.strike(Call::Receive, word).await {
        return response;
    }
    stage.change(|ledger| {
        let (since, end) = (since.unwrap_or(0), ledger.inbound.len());
        ledger.inbound[since..].iter_mut().for_each(|record| record.served = true);
        let chats: BTreeSet<_> = ledger.inbound[since..].iter().map(|it| it.said.chat).collect();
        let room = |chat: Chat| {
            let (mut events, earlier) = newest(ledger, chat, since, end);
            events.reverse();
            let timeline = json!({
                "events": events,
                "limited": earlier.is_some(),
                "prev_batch": earlier.unwrap_or(token(ledger, since)),
            });
            (chat.id(CHATS), json!({ "timeline": timeline }))
        };
        let rooms: BTreeMap<_, _> = chats.into_iter().map(room).collect();
        ok(json!({ "next_batch": token(ledger, end), "rooms": { "join": rooms } }))
    })
}

fn messages(ledger: &Ledger, chat: Chat, query: &Arguments) -> Response {
    let from = position(query, "from").unwrap_or(ledger.inbound.len());
    let (chunk, end) = newest(ledger, chat, position(query, "to").unwrap_or(0), from);
    ok(json!({ "start": token(ledger, from), "chunk": chunk, "end": end }))
}

/// A page of the room's events in `start..end`, newest first, and a token if there are more.
fn newest(ledger: &Ledger, chat: Chat, start: usize, end: usize) -> (Vec<Value>, Option<String>) {
    let mut indices = (start..end).rev().filter(|index| ledger.inbound[*index].said.chat == chat);
    let events = indices.by_ref().take(PAGE).map(|index| event(&ledger.inbound[index])).collect();
    (events, indices.next().map(|index| token(ledger, index + 1)))
}

fn members(ledger: &Ledger, chat: Chat) -> Response {
    let mut joined = json!({ BOT: { "display_name": "Bot" } });
    let speakers = ledger.inbound.iter().filter(|record| record.said.chat == chat);
    speakers.for_each(|record| joined[user_id(record.said.sender)] = json!({}));
    if matches!(chat, Chat::Group(_)) {
        joined["@bystander:matrix.test"] = json!({});
    }
    ok(json!({ "joined": joined }))
}

fn event(Record { number, said, time_ms, .. }: &Record) -> Value {
    let mentioned = Vec::from_iter(said.mention.then_some(BOT));
    let mut content = json!({
        "msgtype": "m.text",
        "body": said.text_mentioning("Bot:"),
        "m.mentions": { "user_ids": mentioned },
    });
    if let Some(root) = said.thread {
        content["m.relates_to"] = json!({ "rel_type": "m.thread", "event_id": format!("${root}") });
    }
    let mut kind = "m.room.message";
    match said.media {
        Some(media @ (Media::Photo | Media::Video)) => {
            content["msgtype"] = json!(if media == Media::Photo { "m.image" } else { "m.video" });
            content["url"] = json!("mxc://matrix.test/photo");
            content["filename"] = json!("file");
        }
        Some(Media::UnknownEvent) => kind = "test.novelty",
        Some(Media::Encrypted) => {
            (kind, content) = ("m.room.encrypted", json!({ "ciphertext": "" }))
        }
        None => {}
    }
    json!({
        "type": kind,
        "event_id": format!("${number}"),
        "sender": user_id(said.sender),
        "origin_server_ts": time_ms,
        "content": content,
    })
}

async fn send(stage: &Stage, chat: Chat, key: &str, body: &str) -> Response {
    let content: Value = serde_json::from_str(body).unwrap_or_default();
    let formatted = content["format"] == "org.matrix.custom.html";
    let text = match content["formatted_body"].as_str().filter(|_| formatted) {
        Some(html) => markup::html_text(html, true),
        None => content["body"].as_str().map(str::to_owned),
    };
    let valid = body.len() <= CONTENT_BYTES && content["m.mentions"] == json!({});
    let Some(text) = text.filter(|_| valid && content["body"].is_string()) else {
        stage.violation(format!("invalid, overlong or open to mentions: {body}"));
        return error(StatusCode::BAD_REQUEST, "M_BAD_JSON", "Invalid event");
    };
    let thread = content["m.relates_to"]["event_id"].as_str().and_then(|id| id[1..].parse().ok());
    if thread.is_some_and(|root| stage.read(|ledger| ledger.original(root).is_none())) {
        return error(StatusCode::BAD_REQUEST, "M_UNKNOWN", "Can't send relation to unknown event");
    }
    let sent = ok(json!({ "event_id": format!("$sent-{key}") }));
    let (key, time_ms) = (key.to_owned(), clock::now().0);
    let message = Visible { chat, thread, text, formatted, key, time_ms };
    stage.post(message, true, word).await.unwrap_or(sent)
}
