//! Reads a room's events. Anyone in a room can send any JSON, so nothing about it is assumed.

use resurgo_core::{
    ingress::{Bot, Inbound},
    time::Time,
};
use ruma::serde::Raw;
use serde::Deserialize;
use serde_json::Value;

use crate::channels::inbox::{Arrival, UNSUPPORTED_MEDIA};

pub(super) const TYPES: [&str; 4] =
    ["m.room.message", "m.room.encrypted", "m.sticker", "m.room.member"];

const ENCRYPTED: &str =
    "Encrypted rooms are not supported. Invite me to a room that has encryption turned off.";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event {
    #[serde(rename = "type")]
    kind: String,
    event_id: String,
    pub(super) sender: String,
    state_key: Option<String>,
    origin_server_ts: i64,
    content: Value,
    unsigned: Value,
}

impl Event {
    pub(super) fn parse<T>(raw: &Raw<T>) -> Option<Self> {
        serde_json::from_str(raw.json().get()).ok()
    }

    pub(super) fn sent(&self) -> Time {
        Time(self.origin_server_ts)
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.kind == "m.room.encrypted"
    }

    pub(super) fn invites(&self, bot: &Bot) -> bool {
        self.membership(bot) == Some("invite")
    }

    /// Whether the bot's time in the room begins here, so that earlier messages are not for it.
    pub(super) fn lets_in(&self, bot: &Bot) -> bool {
        let before = self.unsigned["prev_content"]["membership"].as_str();
        self.invites(bot)
            || self.membership(bot) == Some("join") && !matches!(before, Some("invite" | "join"))
    }

    fn membership(&self, bot: &Bot) -> Option<&str> {
        let own = self.kind == "m.room.member" && self.state_key.as_ref() == Some(&bot.identity);
        self.content["membership"].as_str().filter(|_| own)
    }

    /// `None` for anything but a new message from a person.
    pub(super) fn arrival(&self, bot: &Bot, room: &str) -> Option<Arrival> {
        let field = |path| self.content.pointer(path).and_then(Value::as_str).unwrap_or("");
        let relation = field("/m.relates_to/rel_type");
        if self.sender == bot.identity || relation == "m.replace" {
            return None;
        }
        let mentions = self.content["m.mentions"]["user_ids"].as_array();
        let mut message = Inbound {
            id: self.event_id.clone(),
            sender: self.sender.clone(),
            chat: room.to_owned(),
            message_id: self.event_id.clone(),
            addressed: mentions.is_some_and(|ids| ids.iter().any(|id| *id == *bot.identity))
                || links_to(field("/formatted_body"), &bot.identity),
            ..Inbound::default()
        };
        if relation == "m.thread" {
            field("/m.relates_to/event_id").clone_into(&mut message.thread);
        }
        let mut files = Vec::new();
        match (self.kind.as_str(), field("/msgtype")) {
            ("m.room.message", "m.text" | "m.emote") => {
                let is_reply = !field("/m.relates_to/m.in_reply_to/event_id").is_empty();
                let body = field("/body");
                message.text = if is_reply { without_quote(body) } else { body }.to_owned();
            }
            ("m.room.message", "m.image") => {
                files.push(field("/url").to_owned());
                // The body is a caption only if the file is named elsewhere.
                if !["", field("/body")].contains(&field("/filename")) {
                    field("/body").clone_into(&mut message.text);
                }
            }
            // Bots speak in notices, which must not be answered. A redacted message has no type.
            ("m.room.message", "m.notice" | "") => return None,
            ("m.room.message" | "m.sticker", _) => {
                message.unreadable = Some(UNSUPPORTED_MEDIA.to_owned());
            }
            // One id for the whole room, so that it is told once.
            ("m.room.encrypted", _) => {
                (message.id, message.thread) = ("encrypted".to_owned(), String::new());
                (message.addressed, message.unreadable) = (true, Some(ENCRYPTED.to_owned()));
            }
            _ => return None,
        }
        Some(Arrival { message, sent: self.sent(), files })
    }
}

/// Older clients start a reply with a quote of the message that it answers.
fn without_quote(body: &str) -> &str {
    let is_quoted = body.starts_with("> <@") || body.starts_with("> * <@");
    body.split_once("\n\n").filter(|_| is_quoted).map_or(body, |(_, reply)| reply)
}

/// Older clients mention only by a link, whose sigil and colon they may percent-encode.
fn links_to(html: &str, user: &str) -> bool {
    html.split("matrix.to/#/").skip(1).any(|rest| {
        let target = rest.split(['"', '\'', '?']).next().unwrap_or_default();
        target.replace("%40", "@").replace("%3A", ":").replace("%3a", ":") == user
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_mentions_in_each_form_that_the_specification_shows() {
        for (link, mentions) in [
            (r#""https://matrix.to/#/@bot:x.test""#, true),
            ("'https://matrix.to/#/@bot:x.test'", true),
            (r#""https://matrix.to/#/%40bot%3Ax.test""#, true),
            (r#""https://matrix.to/#/@bot:x.test.org""#, false),
        ] {
            assert_eq!(
                links_to(&format!("<a href={link}>Bo</a>"), "@bot:x.test"),
                mentions,
                "{link}"
            );
        }
    }
}
