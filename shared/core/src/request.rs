//! The one function that builds every model request from the journal.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use resurgo_proto::{
    Entry, Image, Input, InputKind, ModelResponse, NoticeKind, Setup, Summary, ToolCall,
    ToolResult, entry::Body,
};

use crate::time::Time;

/// A model request in no provider's shape. It never ends in an assistant message, and each call is
/// followed by its result, in order, before any other message.
#[derive(Clone, Debug, PartialEq)]
pub struct Request<'a> {
    pub setup: &'a Setup,
    pub messages: Vec<Message<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message<'a> {
    /// Several may follow one another.
    User {
        text: Cow<'a, str>,
        images: &'a [Image],
    },
    /// `replay_blocks` is false once the prompt, the tools or the history before the response have
    /// changed, because providers bind signed reasoning to all three.
    Assistant {
        response: &'a ModelResponse,
        replay_blocks: bool,
    },
    Result {
        call: &'a ToolCall,
        result: &'a ToolResult,
    },
}

impl<'a> Request<'a> {
    /// The request without its signed reasoning and the images that have had their answer, if it
    /// has any. A model that takes neither could otherwise never continue the session.
    pub fn lightened(&self) -> Option<Self> {
        let is_answer = |message: &Message<'_>| matches!(message, Message::Assistant { .. });
        let last_answer = self.messages.iter().rposition(is_answer)?;
        let mut messages = self.messages.clone();
        for message in &mut messages[..=last_answer] {
            match message {
                Message::User { text, images } if !images.is_empty() => {
                    *message = without_images(text);
                }
                Message::Assistant { response, replay_blocks }
                    if !response.provider_blocks.is_empty() =>
                {
                    *replay_blocks = false;
                }
                _ => {}
            }
        }
        (messages != self.messages).then_some(Self { setup: self.setup, messages })
    }
}

/// What the model sees of a session during one turn.
#[derive(Clone, Debug)]
pub struct History<'a> {
    /// The latest summary, with its entry number.
    pub(crate) summary: Option<(u64, &'a Summary)>,
    /// In the order of their turns, so input that queued up meanwhile splits no turn.
    pub(crate) entries: Vec<&'a Entry>,
}

impl<'a> History<'a> {
    pub fn of(transcript: &'a [Entry], turn_id: &str) -> Self {
        let so_far = || transcript.iter().filter(|entry| entry.turn_id.as_str() <= turn_id);
        let summary = so_far().rev().find_map(|entry| match &entry.body {
            Some(Body::Summary(summary)) => Some((entry.number, summary)),
            _ => None,
        });
        let kept_from = summary.map(|(_, kept)| (kept.keep_turn_id.as_str(), kept.keep_number));
        let mut entries: Vec<_> = so_far()
            .filter(|entry| is_for_the_model(entry) && Some(position(entry)) >= kept_from)
            .collect();
        entries.sort_by_key(|entry| position(entry));
        Self { summary, entries }
    }

    /// `zone` is the one that `setup` names.
    pub fn request(&self, setup: &'a Setup, zone: &TimeZone) -> Request<'a> {
        let mut messages = Vec::with_capacity(self.entries.len() + 1);
        messages.extend(self.summary.map(|(_, summary)| system(summary_text(summary))));
        let summarised_at = self.summary.map_or(0, |(number, _)| number);
        let mut calls: &[ToolCall] = &[];

        for (index, entry) in self.entries.iter().copied().enumerate() {
            messages.extend(match &entry.body {
                Some(Body::Input(input)) => {
                    let text = input_text(input, Time(entry.time_ms), zone);
                    Some(if !input.images.is_empty() && self.failed_unanswered(index) {
                        without_images(&text)
                    } else {
                        Message::User { text: text.into(), images: &input.images }
                    })
                }
                Some(Body::Response(response)) => {
                    calls = &response.calls;
                    let same_past =
                        response.setup_hash == setup.hash && entry.number > summarised_at;
                    Some(Message::Assistant { response, replay_blocks: same_past })
                }
                Some(Body::Result(result)) => {
                    let call = calls.iter().find(|call| call.id == result.call_id);
                    call.map(|call| Message::Result { call, result })
                }
                Some(Body::Note(note)) => {
                    Some(Message::User { text: Cow::Borrowed(&note.text), images: &[] })
                }
                Some(Body::Notice(notice)) => Some(system(&notice.text)),
                Some(Body::HookResult(hook)) => {
                    Some(system(format_args!("A hook answered in your place: {}", hook.text)))
                }
                _ => None,
            });
        }
        Request { setup, messages }
    }

    /// An image that a provider refuses would otherwise fail every later turn of its session.
    fn failed_unanswered(&self, input: usize) -> bool {
        let failed = self.entries[input..].iter().find_map(|entry| match &entry.body {
            Some(Body::Response(_)) => Some(false),
            Some(Body::Notice(notice)) if notice.kind() == NoticeKind::Failure => Some(true),
            _ => None,
        });
        failed.unwrap_or(false)
    }
}

fn position(entry: &Entry) -> (&str, u64) {
    (&entry.turn_id, entry.number)
}

pub(crate) fn is_for_the_model(entry: &Entry) -> bool {
    match &entry.body {
        Some(Body::Input(input)) => input.kind() != InputKind::Aside,
        Some(Body::Notice(notice)) => notice.kind() != NoticeKind::Answer,
        Some(Body::HookResult(hook)) => !hook.text.is_empty(),
        Some(Body::Response(_) | Body::Result(_) | Body::Note(_)) => true,
        _ => false,
    }
}

/// Marked user text, because few models take a system message in mid-conversation.
fn system(text: impl std::fmt::Display) -> Message<'static> {
    Message::User { text: format!("[System] {text}").into(), images: &[] }
}

fn without_images(text: &str) -> Message<'static> {
    let text = format!("{text}\n[The images of this message are left out.]");
    Message::User { text: text.into(), images: &[] }
}

fn summary_text(summary: &Summary) -> String {
    format!("The earlier conversation no longer fits, and is left out.\n\n{}", summary.text)
}

/// The time goes here and not in the prompt, so that each request extends the one before.
fn input_text(input: &Input, admitted: Time, zone: &TimeZone) -> String {
    let time = zone.to_datetime(admitted.timestamp()).strftime("%a %Y-%m-%d %H:%M");
    let Input { text, sender, .. } = input;
    match input.kind() {
        InputKind::System => format!("[{time}] [System] {text}"),
        _ if sender.is_empty() => format!("[{time}] {text}"),
        _ => format!("[{time}] {sender}: {text}"),
    }
}
