//! Takes the replies of the webhook channel.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
    time::Instant,
};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::sync::oneshot;

use super::lock;

#[derive(Default)]
pub(crate) struct Receiver {
    /// By the id of the message that each answers.
    awaited: Mutex<HashMap<String, oneshot::Sender<String>>>,
    /// Until then, every chat is rate-limited.
    pub(crate) opens_at: OnceLock<Instant>,
}

impl Receiver {
    pub(crate) const PATH: &str = "/replies";
    /// The chat that is always rate-limited.
    pub(crate) const LIMITED_CHAT: &str = "limited";

    pub(crate) fn expect(&self, id: &str) -> oneshot::Receiver<String> {
        let (sender, reply) = oneshot::channel();
        lock(&self.awaited).insert(id.to_owned(), sender);
        reply
    }

    pub(super) fn take(&self, body: &[u8]) -> Result<String> {
        let payload: Value = serde_json::from_slice(body)?;
        let field = |name| payload["data"][name].as_str().context("a field is missing");
        let closed_for =
            self.opens_at.get().and_then(|at| at.checked_duration_since(Instant::now()));
        let wait = closed_for.map(|wait| wait.as_secs() + 1);
        if let Some(seconds) = wait.or((field("chat")? == Self::LIMITED_CHAT).then_some(1)) {
            let head = "HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0";
            return Ok(format!("{head}\r\nretry-after: {seconds}\r\n\r\n"));
        }
        if let Some(waiter) = lock(&self.awaited).remove(field("in_reply_to")?) {
            drop(waiter.send(field("text")?.to_owned()));
        }
        Ok("HTTP/1.1 204 No Content\r\n\r\n".to_owned())
    }
}
