//! Reads a Slack message, from an event or from the history. Only the fields in use are parsed, so
//! that a new kind of block cannot make a message unreadable.

use std::time::Duration;

use resurgo_core::{ingress::Inbound, time::Time};
use serde::Deserialize;
use serde_json::Value;

use crate::channels::inbox::{Arrival, UNSUPPORTED_MEDIA};

/// Covers the difference between our clock and Slack's, and events that overtake each other.
pub(super) const OVERLAP: Duration = Duration::from_secs(60);

/// The subtypes that a person writes. The others are edits, joins and the like.
const SPOKEN: [&str; 4] = ["", "file_share", "me_message", "thread_broadcast"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub(super) ts: String,
    pub(super) latest_reply: Option<String>,
    subtype: Option<String>,
    user: Option<String>,
    bot_id: Option<String>,
    thread_ts: Option<String>,
    text: Option<String>,
    files: Vec<File>,
    metadata: Value,
}

#[derive(Deserialize)]
struct File {
    mimetype: Option<String>,
    url_private: Option<String>,
}

/// The time in a `ts` such as `1700000000.123456`.
pub(super) fn time(ts: &str) -> Time {
    Time((ts.parse::<f64>().unwrap_or_default() * 1000.0) as i64)
}

pub(super) fn ts(time: Time) -> String {
    format!("{}.{:03}000", time.0 / 1000, time.0 % 1000)
}

impl Message {
    pub(super) fn is_delivery(&self, id: &str) -> bool {
        self.metadata["event_payload"]["delivery"] == id
    }

    /// `None` for anything but a new message from a person.
    pub(super) fn arrival(self, channel: &str, direct: bool) -> Option<Arrival> {
        if self.bot_id.is_some() || !SPOKEN.contains(&self.subtype.as_deref().unwrap_or("")) {
            return None;
        }
        let address =
            |file: File| file.mimetype?.starts_with("image/").then_some(file.url_private?);
        let files: Option<Vec<_>> = self.files.into_iter().map(address).collect();
        let thread = match self.thread_ts.filter(|root| *root != self.ts) {
            Some(root) => root,
            None if direct => String::new(),
            // In a channel the answer opens a thread under the question.
            None => self.ts.clone(),
        };
        let text = self.text.unwrap_or_default();
        let sent = time(&self.ts);
        let message = Inbound {
            id: format!("{channel}:{}", self.ts),
            sender: self.user?,
            chat: channel.to_owned(),
            thread,
            message_id: self.ts,
            direct,
            text: text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"),
            unreadable: files.is_none().then(|| UNSUPPORTED_MEDIA.to_owned()),
            ..Inbound::default()
        };
        Some(Arrival { message, sent, files: files.unwrap_or_default() })
    }
}
