//! Slack's Web API and Socket Mode: errors come with HTTP 200, and what is said while no socket is
//! open can be found only in the history.

mod socket;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use reqwest::Url;
use resurgo_service::clock;
use serde_json::{Value, json};

use super::{
    CANARY, Call, Chat, FakePlatform, Fault, Ledger, Media, PHOTO, Record, Sender, Server, Stage,
    Visible, access, listen, markup,
};

const CHATS: [&str; 2] = ["D", "C"];
/// Slack may return fewer than were asked for. So few make every client page.
const PAGE: usize = 10;

pub struct Slack(Server);

#[derive(Clone)]
struct SocketUrl(String);

type Form = BTreeMap<String, String>;

impl Slack {
    pub async fn start() -> Self {
        let (sockets, address) = listen().await;
        let routes = Router::new()
            .route("/api/{method}", post(call))
            .route("/photo", get(file))
            .layer(Extension(SocketUrl(format!("ws://{address}/?ticket={CANARY}"))));
        let mut server = Server::start(routes).await;
        server.tasks.spawn(socket::accept(sockets, server.stage.clone(), server.url.clone()));
        Self(server)
    }
}

impl FakePlatform for Slack {
    fn stage(&self) -> &Arc<Stage> {
        &self.0.stage
    }

    fn account(&self) -> &'static str {
        "slack"
    }

    fn config(&self) -> String {
        format!("[channels.slack]\napi_url = \"{}/api\"\n{}", self.0.url, access(self))
    }

    fn env(&self) -> Vec<(&'static str, String)> {
        let token = |kind| format!("{kind}-{CANARY}");
        vec![("SLACK_BOT_TOKEN", token("xoxb")), ("SLACK_APP_TOKEN", token("xapp"))]
    }

    fn sender_id(&self, sender: Sender) -> String {
        format!("U{}", sender as u8)
    }

    fn chat_id(&self, chat: Chat) -> String {
        chat.id(CHATS)
    }
}

fn ok(mut fields: Value) -> Response {
    fields["ok"] = json!(true);
    Json(fields).into_response()
}

fn error(code: &str) -> Response {
    Json(json!({ "ok": false, "error": code })).into_response()
}

fn word(fault: Fault, status: StatusCode) -> Response {
    match fault {
        Fault::RateLimit(_) => (status, error("ratelimited")).into_response(),
        Fault::Conflict => status.into_response(),
        Fault::RefuseMarkup => error("invalid_blocks"),
        _ => error("not_in_channel"),
    }
}

fn holds(headers: &HeaderMap, kind: &str) -> bool {
    headers.get("authorization").is_some_and(|token| *token == format!("Bearer {kind}-{CANARY}"))
}

/// Rises with the time and, within a second, with `number`.
fn ts(time_ms: i64, number: usize) -> String {
    format!("{}.{number:06}", time_ms / 1000 + 1)
}

fn thread_ts(ledger: &Ledger, number: usize) -> String {
    ts(ledger.inbound[number - 1].time_ms, number)
}

fn thread_of(ledger: &Ledger, root: &str) -> Option<usize> {
    let number = root.split_once('.')?.1.parse().ok()?;
    ledger.original(number).filter(|_| thread_ts(ledger, number) == root).map(|_| number)
}

async fn file(State(stage): State<Arc<Stage>>, headers: HeaderMap) -> Response {
    if !holds(&headers, "xoxb") {
        return "<html>Sign in</html>".into_response();
    }
    let word = |_, status: StatusCode| status.into_response();
    stage.strike(Call::Download, word).await.unwrap_or(PHOTO.into_response())
}

async fn call(
    State(stage): State<Arc<Stage>>,
    Extension(SocketUrl(socket)): Extension<SocketUrl>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Response {
    if !holds(&headers, if method == "apps.connections.open" { "xapp" } else { "xoxb" }) {
        return error("invalid_auth");
    }
    let host = headers["host"].to_str().expect("a host");
    let url = Url::parse(&format!("http://{host}/?{body}")).expect("a form");
    let form: Form = url.query_pairs().into_owned().collect();
    let chat = form.get("channel").and_then(|id| Chat::parse(id, CHATS));
    match (method.as_str(), chat) {
        ("auth.test", _) => ok(json!({
            "url": "https://team.slack.test/", "team": "Team", "team_id": "T1", "user_id": "UBOT",
        })),
        ("apps.connections.open", _) => {
            stage.strike(Call::Receive, word).await.unwrap_or(ok(json!({ "url": socket })))
        }
        ("users.conversations", _) => {
            let chats: BTreeSet<_> =
                stage.read(|it| it.inbound.iter().map(|r| r.said.chat).collect());
            let describe = |chat: Chat| json!({ "id": chat.id(CHATS), "is_im": matches!(chat, Chat::Direct(_)) });
            page("channels", chats.into_iter().map(describe).collect(), &form)
        }
        ("conversations.history" | "conversations.replies", Some(chat)) => {
            let mut struck = stage.strike(Call::History, word).await;
            if struck.is_none() && form.contains_key("ts") {
                struck = stage.strike(Call::Thread, word).await;
            }
            struck.unwrap_or_else(|| {
                stage.read(|it| history(it, chat, &form, &format!("http://{host}")))
            })
        }
        ("chat.postMessage", Some(chat)) => post_message(&stage, chat, &form).await,
        ("reactions.add" | "reactions.remove", Some(chat)) => {
            stage.set_typing(chat, method == "reactions.add");
            ok(json!({}))
        }
        _ => {
            stage.violation(format!("{method} with {body}"));
            error("invalid_arguments")
        }
    }
}

async fn post_message(stage: &Stage, chat: Chat, form: &Form) -> Response {
    let text = form.get("text").map_or("", String::as_str);
    if !(1..=4000).contains(&text.trim().chars().count()) || text.contains("<!") {
        stage.violation(format!("empty or overlong text, or a mass mention: {text}"));
        return error("no_text");
    }
    let message = Visible {
        chat,
        // A reply to a thread that is gone lands in the channel, with no error.
        thread: form.get("thread_ts").and_then(|root| stage.read(|it| thread_of(it, root))),
        text: markup::unescape(text),
        formatted: form.get("mrkdwn").is_none_or(|on| on != "false"),
        key: form.get("metadata").cloned().unwrap_or_default(),
        time_ms: clock::now().0,
    };
    stage.post(message, false, word).await.unwrap_or(ok(json!({})))
}

fn message(ledger: &Ledger, record: &Record, url: &str) -> Value {
    let Record { number, said, time_ms, .. } = record;
    let escaped = super::Said { text: markup::escape(&said.text), ..said.clone() };
    let mut message = json!({
        "type": "message",
        "ts": ts(*time_ms, *number),
        "user": format!("U{}", said.sender as u8),
        "text": escaped.text_mentioning("<@UBOT>"),
        "thread_ts": said.thread.map(|root| thread_ts(ledger, root)),
    });
    if let Some(media @ (Media::Photo | Media::Video)) = said.media {
        let kind = if media == Media::Photo { "image/png" } else { "video/mp4" };
        message["subtype"] = json!("file_share");
        message["files"] = json!([{ "mimetype": kind, "url_private": format!("{url}/photo") }]);
    } else if said.media.is_some() {
        message["subtype"] = json!("novelty");
    }
    message
}

/// A channel's top level, newest first, or with `ts` one thread, oldest first.
fn history(ledger: &Ledger, chat: Chat, form: &Form, url: &str) -> Response {
    let said = ledger.inbound.iter().filter(|record| {
        record.said.chat == chat && !record.redelivery && !ledger.deleted.contains(&record.number)
    });
    let sent = ledger.visible.iter().enumerate().filter(|(_, seen)| seen.chat == chat);
    let with_metadata = form.get("include_all_metadata").is_some_and(|on| on == "true");
    let own = |(index, seen): (usize, &Visible)| {
        json!({
            "type": "message", "user": "UBOT", "bot_id": "B1", "text": seen.text,
            "ts": ts(seen.time_ms, 500_000 + index),
            "thread_ts": seen.thread.map(|root| thread_ts(ledger, root)),
            "metadata": serde_json::from_str::<Value>(&seen.key).ok().filter(|_| with_metadata),
        })
    };
    let mut all: Vec<_> = said.map(|it| message(ledger, it, url)).chain(sent.map(own)).collect();
    all.sort_by_key(|message| message["ts"].to_string());
    let oldest = form.get("oldest").map(String::as_str);
    let recent = all.iter().filter(|message| message["ts"].as_str() > oldest).cloned();
    let messages = match form.get("ts") {
        Some(root) if thread_of(ledger, root).is_none() => return error("thread_not_found"),
        Some(root) => recent.filter(|it| it["thread_ts"] == *root || it["ts"] == *root).collect(),
        None => {
            let with_replies = |mut root: Value| {
                if let Some(reply) = all.iter().rfind(|reply| reply["thread_ts"] == root["ts"]) {
                    root["latest_reply"] = reply["ts"].clone();
                    root["thread_ts"] = root["ts"].clone();
                }
                root
            };
            recent.filter(|it| it["thread_ts"].is_null()).map(with_replies).rev().collect()
        }
    };
    page("messages", messages, form)
}

fn page(field: &str, items: Vec<Value>, form: &Form) -> Response {
    let start = form.get("cursor").and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
    let next = if start + PAGE < items.len() { (start + PAGE).to_string() } else { String::new() };
    let items: Vec<_> = items.into_iter().skip(start).take(PAGE).collect();
    ok(json!({ field: items, "response_metadata": { "next_cursor": next } }))
}
