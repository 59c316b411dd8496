//! `ChatService` as JSON, with the agent's Markdown rendered for the page.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::State,
    response::{
        IntoResponse, Sse,
        sse::{self, KeepAlive},
    },
    routing::{get, post},
};
use futures::{Stream, StreamExt, stream};
use resurgo_core::{journal, refusal::Refused};
use resurgo_proto::{
    Entry, Role, WatchSessionResponse, entry::Body as EntryBody, watch_session_response::Event,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Problem, Web,
    extract::{Body, Client},
    markdown,
    method::Method,
};

const SERVICE: &str = "ChatService";
/// A draft is rendered whole each time, so deltas are gathered for this long, and longer as it grows.
const FRAME: Duration = Duration::from_millis(30);
const FRAME_PER_BYTE: Duration = Duration::from_micros(2);
const EVENTS_PER_FRAME: usize = 1024;

pub(super) fn routes() -> Router<Web> {
    Router::new()
        .route("/api/me", get(me))
        .route("/api/chat/SendMessage", post(send))
        .route("/api/chat/ListEntries", post(list))
        .route("/api/chat/WatchSession", post(watch))
}

async fn me(client: Client) -> Json<Value> {
    Json(json!({ "admin": client.role == Role::Admin }))
}

async fn send(
    State(web): State<Web>,
    client: Client,
    Body(json): Body,
) -> Result<Json<Value>, Problem> {
    let method = Method::named(SERVICE, "SendMessage")?;
    let response = web.chat.send(client.caller(), method.request(&json)?).await?;
    Ok(Json(method.response(&response)?))
}

async fn list(
    State(web): State<Web>,
    client: Client,
    Body(json): Body,
) -> Result<Json<Value>, Problem> {
    let method = Method::named(SERVICE, "ListEntries")?;
    let page = web.chat.list(client.role, method.request(&json)?).await?;
    let mut json = method.response(&page)?;
    for (index, entry) in page.entries.iter().enumerate() {
        json["entries"][index]["html"] = html_of(entry).into();
    }
    Ok(Json(json))
}

async fn watch(
    State(web): State<Web>,
    client: Client,
    Body(json): Body,
) -> Result<impl IntoResponse, Problem> {
    let method = Method::named(SERVICE, "WatchSession")?;
    let events = web.chat.watch(client.role, method.request(&json)?).await?;
    let events = View { method, draft: Draft::default() }.of(events).map(|event| {
        sse::Event::default().json_data(event.unwrap_or_else(|why| Problem::from(why).body()))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()))
}

/// What the agent or Resurgo says in an entry. What users and tools say is never Markdown.
fn html_of(entry: &Entry) -> String {
    let text = match &entry.body {
        Some(EntryBody::Response(response)) => Some(response.text.as_str()),
        _ => journal::reply_text(entry),
    };
    text.map(markdown::to_html).unwrap_or_default()
}

/// A watch as the page wants it: in place of deltas, the whole response so far, rendered.
struct View {
    method: Method,
    draft: Draft,
}

#[derive(Default)]
struct Draft {
    turn_id: String,
    text: String,
    /// It has text that the page has not seen.
    grown: bool,
}

type Watched = Result<WatchSessionResponse, Refused>;

impl View {
    fn of(
        self,
        events: impl Stream<Item = Watched> + Unpin,
    ) -> impl Stream<Item = Result<Value, Refused>> {
        let frames = events.ready_chunks(EVENTS_PER_FRAME);
        let frames = stream::unfold((self, frames), async |(mut view, mut frames)| {
            if !view.draft.text.is_empty() {
                sleep(FRAME + FRAME_PER_BYTE * view.draft.text.len() as u32).await;
            }
            let frame = view.frame(frames.next().await?);
            Some((stream::iter(frame), (view, frames)))
        });
        frames.flatten()
    }

    fn frame(&mut self, events: Vec<Watched>) -> Vec<Result<Value, Refused>> {
        let taken = events.into_iter().filter_map(|event| self.take(event).transpose());
        let mut frame = Vec::from_iter(taken);
        let Draft { turn_id, text, grown } = &mut self.draft;
        if std::mem::take(grown) {
            frame.push(Ok(json!({ "turn_id": turn_id, "draft": markdown::to_html(text) })));
        }
        frame
    }

    fn take(&mut self, watched: Watched) -> Result<Option<Value>, Refused> {
        let watched = watched?;
        match &watched.event {
            Some(Event::Delta(text)) => {
                if self.draft.turn_id != watched.turn_id {
                    self.draft = Draft { turn_id: watched.turn_id, ..Draft::default() };
                }
                self.draft.text += text;
                self.draft.grown = true;
                return Ok(None);
            }
            Some(Event::Entry(_) | Event::Discard(_)) if self.draft.turn_id == watched.turn_id => {
                self.draft = Draft::default();
            }
            _ => {}
        }
        let mut json = self.method.response(&watched)?;
        if let Some(Event::Entry(entry)) = &watched.event {
            json["entry"]["html"] = html_of(entry).into();
        }
        Ok(Some(json))
    }
}
