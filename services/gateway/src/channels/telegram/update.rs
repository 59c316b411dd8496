//! Reads Telegram's updates. Only the fields in use are parsed, so that an addition to the API
//! cannot make a message unreadable.

use std::collections::BTreeMap;

use frankenstein::types::{Document, PhotoSize};
use resurgo_core::{
    ingress::{Bot, Inbound},
    time::Time,
};
use serde::{Deserialize, de::IgnoredAny};

use crate::channels::inbox::{Arrival, UNSUPPORTED_MEDIA};

/// What people can send besides text and files. Anything else is a service message, like a join.
const OTHER_MEDIA: [&str; 16] = [
    "animation",
    "audio",
    "checklist",
    "contact",
    "dice",
    "game",
    "live_photo",
    "location",
    "paid_media",
    "poll",
    "rich_message",
    "sticker",
    "story",
    "video",
    "video_note",
    "voice",
];

#[derive(Deserialize)]
pub(super) struct Update {
    pub(super) update_id: i64,
    /// Parsed later, so that one odd message cannot fail its batch.
    #[serde(default)]
    message: serde_json::Value,
}

#[derive(Deserialize)]
struct Message {
    message_id: i64,
    date: i64,
    chat: Chat,
    from: Sender,
    /// Set for a post on behalf of a channel or by an anonymous admin, whose `from` is a dummy.
    sender_chat: Option<Chat>,
    message_thread_id: Option<i64>,
    #[serde(default)]
    is_topic_message: bool,
    reply_to_message: Option<Quoted>,
    #[serde(default, alias = "caption")]
    text: String,
    #[serde(default)]
    photo: Vec<PhotoSize>,
    document: Option<Document>,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Chat {
    id: i64,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Sender {
    id: i64,
    #[serde(default)]
    first_name: String,
}

#[derive(Deserialize)]
struct Quoted {
    from: Option<Sender>,
    /// Every message in a topic counts as a reply to the one that made the topic.
    forum_topic_created: Option<IgnoredAny>,
}

impl Update {
    /// `None` for anything but a new message from a person.
    pub(super) fn arrival(self, bot: &Bot) -> Option<Arrival> {
        let message = Message::deserialize(self.message).ok()?;
        let is_image = |document: &&Document| {
            document.mime_type.as_ref().is_some_and(|kind| kind.starts_with("image/"))
        };
        let image = (message.photo.iter().max_by_key(|size| size.width).map(|size| &size.file_id))
            .or(message.document.as_ref().filter(is_image).map(|document| &document.file_id));
        let unsupported = image.is_none()
            && (message.document.is_some()
                || OTHER_MEDIA.iter().any(|kind| message.rest.contains_key(*kind)));
        if message.text.is_empty() && image.is_none() && !unsupported {
            return None;
        }
        let files = image.cloned().into_iter().collect();
        let quoted = message.reply_to_message.filter(|quoted| quoted.forum_topic_created.is_none());
        let topic = message.message_thread_id.filter(|_| message.is_topic_message);
        let direct = message.chat.kind == "private";
        let inbound = Inbound {
            id: self.update_id.to_string(),
            sender: message.sender_chat.map_or(message.from.id, |chat| chat.id).to_string(),
            sender_name: message.from.first_name,
            chat: message.chat.id.to_string(),
            thread: topic.map(|topic| topic.to_string()).unwrap_or_default(),
            message_id: message.message_id.to_string(),
            direct,
            addressed: (quoted.and_then(|quoted| quoted.from))
                .is_some_and(|author| author.id.to_string() == bot.identity),
            text: message.text,
            images: Vec::new(),
            unreadable: unsupported.then(|| UNSUPPORTED_MEDIA.to_owned()),
        };
        Some(Arrival { message: inbound, sent: Time(message.date.saturating_mul(1000)), files })
    }
}
