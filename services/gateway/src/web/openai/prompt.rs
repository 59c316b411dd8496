//! A request's messages as the input of one turn.

use base64::{Engine, prelude::BASE64_STANDARD};
use resurgo_core::{control::Control, refusal::Refused};
use resurgo_proto::Image;
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Message {
    role: Speaker,
    content: Option<Content>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
enum Speaker {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`content` must be a string, or a list of text and image_url parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    Text { text: String },
    Refusal { refusal: String },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Deserialize)]
struct ImageUrl {
    url: String,
}

/// The input is what the user has said since the last answer. System messages are quoted before it,
/// and so is the rest if it is needed `with_history`: a named session has its own.
pub(super) fn read(
    mut messages: Vec<Message>,
    with_history: bool,
) -> Result<(String, Vec<Image>), Refused> {
    let is_answer = |it: &Message| matches!(it.role, Speaker::Assistant | Speaker::Tool);
    let answered = messages.iter().rposition(is_answer).map_or(0, |last| last + 1);
    let new = Vec::from_iter(messages.extract_if(answered.., |it| it.role == Speaker::User));
    if new.is_empty() {
        return Err(Refused::invalid("`messages` must end with a message from the user"));
    }

    let (mut parts, mut images) = (Vec::new(), Vec::new());
    for message in messages.into_iter().filter(|it| with_history || it.role == Speaker::System) {
        let role = message.role.name();
        parts.push(format!("<{role}>\n{}\n</{role}>", message.text(&mut images)?));
    }
    let said = new.into_iter().map(|message| message.text(&mut images));
    let said = said.collect::<Result<Vec<_>, _>>()?.join("\n\n");
    if parts.is_empty() || Control::parse(&said).is_some() {
        return Ok((said, images));
    }
    Ok((format!("The conversation so far:\n{}\n\n{said}", parts.join("\n")), images))
}

impl Speaker {
    fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

impl Message {
    fn text(self, images: &mut Vec<Image>) -> Result<String, Refused> {
        let parts = match self.content {
            None => Vec::new(),
            Some(Content::Text(text)) => return Ok(text),
            Some(Content::Parts(parts)) => parts,
        };
        let mut texts = Vec::new();
        for part in parts {
            match part {
                Part::Text { text } | Part::Refusal { refusal: text } => texts.push(text),
                Part::ImageUrl { image_url } => images.push(image_url.decode()?),
            }
        }
        Ok(texts.join("\n"))
    }
}

impl ImageUrl {
    fn decode(&self) -> Result<Image, Refused> {
        let decoded = || {
            let (media_type, data) = self.url.strip_prefix("data:")?.split_once(";base64,")?;
            let data = BASE64_STANDARD.decode(data).ok()?.into();
            Some(Image { media_type: media_type.to_owned(), data })
        };
        decoded().ok_or_else(|| {
            Refused::invalid("images are not fetched; send each as data:image/png;base64,DATA")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn text(messages: &[(&str, &str)], with_history: bool) -> Result<String, Refused> {
        let message = |(role, content): &_| json!({ "role": role, "content": content });
        let messages = serde_json::from_value(messages.iter().map(message).collect()).unwrap();
        read(messages, with_history).map(|(text, _)| text)
    }

    const TALK: [(&str, &str); 5] = [
        ("developer", "Be brief."),
        ("user", "a"),
        ("assistant", "b"),
        ("user", "c"),
        ("user", "d"),
    ];

    #[test]
    fn history_is_quoted_only_where_no_session_has_it() {
        let start = "The conversation so far:\n<system>\nBe brief.\n</system>\n";
        let history = "<user>\na\n</user>\n<assistant>\nb\n</assistant>\n";
        assert_eq!(text(&TALK, true).unwrap(), format!("{start}{history}\nc\n\nd"));
        assert_eq!(text(&TALK, false).unwrap(), format!("{start}\nc\n\nd"));
        assert_eq!(text(&TALK[1..4], false).unwrap(), "c");
    }

    #[test]
    fn another_models_refusal_in_the_history_is_text() {
        let messages = json!([
            { "role": "assistant", "content": [{ "type": "refusal", "refusal": "I cannot." }] },
            { "role": "user", "content": "Can you?" },
        ]);
        let (text, _) = read(serde_json::from_value(messages).unwrap(), true).unwrap();
        assert!(text.contains("I cannot."));
    }

    #[test]
    fn a_command_is_one_whatever_comes_before_it() {
        assert_eq!(text(&[TALK[0], ("user", "/stop")], false).unwrap(), "/stop");
    }

    #[test]
    fn messages_with_nothing_new_from_the_user_are_refused() {
        for messages in [&TALK[..0], &TALK[..1], &TALK[..3]] {
            assert!(text(messages, true).unwrap_err().message.contains("from the user"));
        }
    }
}
