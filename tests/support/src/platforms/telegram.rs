//! Telegram's Bot API: a higher offset acknowledges, and a second poll ends the first with 409.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use resurgo_service::clock;
use serde_json::{Value, json};

use super::{
    CANARY, Call, Chat, FakePlatform, Fault, Ledger, Media, PHOTO, Record, Sender, Server, Stage,
    Visible, access, markup,
};

const CHATS: [&str; 2] = ["7", "-1007"];
const CONFLICT: &str = "Conflict: terminated by other getUpdates request";

pub struct Telegram(Server);

/// Each fake is another bot.
#[derive(Clone, Copy)]
struct BotId(u32);

impl Telegram {
    pub async fn start() -> Self {
        let routes = Router::new()
            .route("/{bot}/{method}", post(call))
            .route("/file/{bot}/photo", get(file))
            .layer(Extension(BotId(rand::random())));
        Self(Server::start(routes).await)
    }
}

impl FakePlatform for Telegram {
    fn stage(&self) -> &Arc<Stage> {
        &self.0.stage
    }

    fn account(&self) -> &'static str {
        "telegram"
    }

    fn config(&self) -> String {
        format!("[channels.telegram]\napi_url = {:?}\n{}", self.0.url, access(self))
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        vec![("TELEGRAM_BOT_TOKEN", format!("99:{CANARY}"))]
    }

    fn sender_id(&self, sender: Sender) -> String {
        user_id(sender).to_string()
    }

    fn chat_id(&self, chat: Chat) -> String {
        chat.id(CHATS)
    }
}

fn user_id(sender: Sender) -> i64 {
    5_000_000_000 + sender as i64
}

fn ok(result: Value) -> Response {
    Json(json!({ "ok": true, "result": result })).into_response()
}

fn error(status: StatusCode, description: &str) -> Response {
    let body = json!({ "ok": false, "error_code": status.as_u16(), "description": description });
    (status, Json(body)).into_response()
}

fn word(fault: Fault, status: StatusCode) -> Response {
    match fault {
        Fault::RateLimit(wait) => {
            let body = json!({
                "ok": false,
                "error_code": 429,
                "description": format!("Too Many Requests: retry after {wait}"),
                "parameters": { "retry_after": wait },
            });
            (status, Json(body)).into_response()
        }
        Fault::MovedTo(chat) => {
            let body = json!({
                "ok": false,
                "error_code": 400,
                "description": "Bad Request: group chat was upgraded to a supergroup chat",
                "parameters": { "migrate_to_chat_id": chat.id(CHATS).parse::<i64>().ok() },
            });
            (status, Json(body)).into_response()
        }
        Fault::Conflict => error(status, CONFLICT),
        Fault::RefuseMarkup => error(status, "Bad Request: can't parse entities"),
        _ => error(status, "Forbidden: bot was blocked by the user"),
    }
}

async fn file(State(stage): State<Arc<Stage>>, Path(bot): Path<String>) -> Response {
    if bot != format!("bot99:{CANARY}") {
        return error(StatusCode::NOT_FOUND, "Not Found");
    }
    stage.strike(Call::Download, word).await.unwrap_or(PHOTO.into_response())
}

async fn call(
    State(stage): State<Arc<Stage>>,
    Extension(BotId(id)): Extension<BotId>,
    Path((bot, method)): Path<(String, String)>,
    Json(body): Json<Value>,
) -> Response {
    if bot != format!("bot99:{CANARY}") {
        return error(StatusCode::UNAUTHORIZED, "Unauthorized");
    }
    match (method.as_str(), Chat::parse(&body["chat_id"].to_string(), CHATS)) {
        ("getMe", _) => {
            ok(json!({ "id": id, "is_bot": true, "first_name": "Bot", "username": "test_bot" }))
        }
        ("getUpdates", _) => get_updates(&stage, &body).await,
        ("getFile", _) if body["file_id"] == "large" => {
            ok(json!({ "file_id": "large", "file_unique_id": "l", "file_path": "photo" }))
        }
        ("sendMessage", Some(chat)) => send_message(&stage, chat, &body).await,
        ("sendChatAction", Some(chat)) if body["action"] == "typing" => {
            stage.set_typing(chat, true);
            ok(json!(true))
        }
        _ => {
            stage.violation(format!("{method} with {body}"));
            error(StatusCode::BAD_REQUEST, "Bad Request")
        }
    }
}

async fn get_updates(stage: &Stage, body: &Value) -> Response {
    if let Some(response) = stage.strike(Call::Receive, word).await {
        return response;
    }
    let offset = body["offset"].as_u64().unwrap_or(0) as usize;
    let overlaps = stage.change(|ledger| {
        for record in ledger.inbound.iter_mut().filter(|record| record.number < offset) {
            record.acknowledged |= record.served || !record.redelivery;
        }
        ledger.overlaps += ledger.listeners.min(1);
        ledger.overlaps
    });
    if let Some(seconds @ 1..) = body["timeout"].as_u64() {
        let _listener = stage.listener();
        let ended = |ledger: &Ledger| {
            !ledger.all_acknowledged()
                || ledger.overlaps > overlaps
                || Stage::is_due(ledger, Call::Receive)
        };
        stage.wait(Duration::from_secs(seconds), ended).await;
    }
    if stage.read(|ledger| ledger.overlaps > overlaps) {
        return error(StatusCode::CONFLICT, CONFLICT);
    }
    if let Some(response) = stage.strike(Call::Receive, word).await {
        return response;
    }
    ok(stage.change(|ledger| {
        let waiting = ledger.inbound.iter_mut().filter(|record| !record.acknowledged).take(100);
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_by_key(|record| record.number);
        waiting.iter_mut().for_each(|record| record.served = true);
        waiting.into_iter().map(|record| update(record)).collect()
    }))
}

fn update(Record { number, said, time_ms, .. }: &Record) -> Value {
    let kind = if matches!(said.chat, Chat::Direct(_)) { "private" } else { "supergroup" };
    let mut message = json!({
        "message_id": number,
        "date": time_ms / 1000,
        "chat": { "id": said.chat.id(CHATS).parse::<i64>().ok(), "type": kind },
        "from": { "id": user_id(said.sender), "is_bot": false, "first_name": "Sender" },
    });
    if let Some(topic) = said.thread {
        message["message_thread_id"] = json!(topic);
        message["is_topic_message"] = json!(true);
    }
    let file =
        |id, width| json!({ "file_id": id, "file_unique_id": id, "width": width, "height": 9 });
    match said.media {
        Some(Media::Photo) => message["photo"] = json!([file("small", 90), file("large", 800)]),
        Some(Media::Video) => message["video"] = file("video", 800),
        Some(_) => return json!({ "update_id": number, "novelty": { "a": 1 } }),
        None => {}
    }
    let field = if said.media.is_some() { "caption" } else { "text" };
    message[field] = json!(said.text_mentioning("@test_bot"));
    json!({ "update_id": number, "message": message })
}

async fn send_message(stage: &Stage, chat: Chat, body: &Value) -> Response {
    let refuse = |why| error(StatusCode::BAD_REQUEST, &format!("Bad Request: {why}"));
    let (source, formatted) = (body["text"].as_str().unwrap_or(""), body["parse_mode"] == "HTML");
    let text = if formatted { markup::html_text(source, false) } else { Some(source.to_owned()) };
    let fits = |text: &String| (1..=4096).contains(&text.trim().encode_utf16().count());
    let Some(text) = text.filter(fits) else {
        stage.violation(format!("invalid, empty or overlong text: {source}"));
        return refuse("can't parse entities");
    };
    let marks = source.matches("</").count() - source.matches("</pre>").count();
    if formatted && (marks > 100 || source.contains("</code></a>")) {
        stage.violation(format!("marks that Telegram would drop: {source}"));
    }
    let number = |value: &Value| value.as_u64().map(|number| number as usize);
    let is_gone = |number| stage.read(|ledger| ledger.original(number).is_none());
    let (thread, reply) = (number(&body["message_thread_id"]), &body["reply_parameters"]);
    if thread.is_some_and(is_gone) {
        return refuse("message thread not found");
    }
    if number(&reply["message_id"]).is_some_and(is_gone)
        && reply["allow_sending_without_reply"] != true
    {
        return refuse("message to be replied not found");
    }
    let (key, time_ms) = (String::new(), clock::now().0);
    let message = Visible { chat, thread, text, formatted, key, time_ms };
    stage.set_typing(chat, false);
    stage.post(message, false, word).await.unwrap_or_else(|| ok(json!({ "message_id": 1_000_000 })))
}
