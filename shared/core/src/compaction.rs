//! Making room when a conversation outgrows the model's context.

use resurgo_proto::{Entry, ModelResponse, Setup, Summary, entry::Body};

use crate::{
    limits::{KIB, clip},
    request::{History, Message, Request},
};

const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_ENTRY: usize = 8;
/// What an image costs, unless it is so large that its bytes are the tighter limit.
const TOKENS_PER_IMAGE: usize = 1500;
const IMAGE_BYTES_PER_TOKEN: usize = 200;
const SUMMARY_BYTES: usize = 16 * KIB;
const SHORTEST_LINE_BYTES: usize = 200;

pub const SUMMARY_PROMPT: &str = "Summarise the conversation that follows, so that an assistant \
    can carry on from your summary alone. Keep the user's requests, decisions, names, numbers, \
    what has been done, what may have been done, and what is still open. Write only the summary.";

/// A place to cut the history, and what lies before it.
#[derive(Clone, Debug)]
pub struct Cut {
    summary: Summary,
    /// The older part as plain text, short enough to be summarised.
    older: String,
    /// What stands in for a summary if the model gives none.
    fallback: String,
    summary_bytes: usize,
}

impl History<'_> {
    pub fn is_near_limit(&self, setup: &Setup, context_tokens: usize) -> bool {
        // Right after a summary only the provider's own overflow error calls for another.
        let summarised_at = self.summary.map_or(0, |(number, _)| number);
        let fresh = || self.entries.iter().rev().filter(|entry| entry.number > summarised_at);
        let counted = fresh().find_map(|entry| match &entry.body {
            Some(Body::Response(response)) => response.usage,
            _ => None,
        });
        let counted =
            counted.map_or(0, |usage| usage.input_tokens.saturating_add(usage.output_tokens));
        let tools = setup.tools.iter().map(|tool| tool.description.len() + tool.parameters.len());
        let summary = self.summary.map_or(0, |(_, summary)| summary.text.len());
        let fixed = (setup.prompt.len() + tools.sum::<usize>() + summary) / BYTES_PER_TOKEN;
        let tokens = (fixed + self.tokens()).max(counted as usize);
        fresh().next().is_some() && tokens > context_tokens / 5 * 4
    }

    /// Turns that a hook answers never reach the model, so nothing summarises them. Once they hold
    /// twice the context, this cuts them without a model.
    pub fn cut_if_overgrown(&self, context_tokens: usize) -> Option<Body> {
        let (_, earlier) = self.entries.split_last()?;
        overgrown_at(earlier.iter().copied(), context_tokens)?;
        self.cut(context_tokens).map(|cut| cut.finish(None))
    }

    fn tokens(&self) -> usize {
        self.entries.iter().map(|entry| tokens(entry)).sum()
    }

    /// Keeps the newest part, up to a third of the context and half of what there is. A cut is
    /// never between a call and its result, and always drops something; `None` if it cannot.
    pub fn cut(&self, context_tokens: usize) -> Option<Cut> {
        let room = (context_tokens / 3).min(self.tokens() / 2);
        let (mut kept, mut chosen) = (0, None);
        for (index, entry) in self.entries.iter().enumerate().skip(1).rev() {
            kept += tokens(entry);
            if kept > room && chosen.is_some() {
                break;
            }
            if matches!(entry.body, Some(Body::Input(_) | Body::Response(_))) {
                chosen = Some(index);
            }
        }
        let (older, kept) = self.entries.split_at(chosen?);
        let first = kept.first()?;
        let summary_bytes = SUMMARY_BYTES.min(context_tokens / 8 * BYTES_PER_TOKEN);
        let earlier = self.summary.map_or("", |(_, summary)| &summary.text);
        Some(Cut {
            summary: Summary {
                keep_turn_id: first.turn_id.clone(),
                keep_number: first.number,
                floor: kept.iter().map(|entry| entry.number).min()?,
                ..Summary::default()
            },
            older: plain_text(earlier, older, context_tokens / 2 * BYTES_PER_TOKEN),
            fallback: fallback(earlier, older, &first.turn_id, summary_bytes),
            summary_bytes,
        })
    }
}

impl Cut {
    /// `setup` has `SUMMARY_PROMPT` and no tools.
    pub fn request<'a>(&'a self, setup: &'a Setup) -> Request<'a> {
        let messages = vec![Message::User { text: self.older.as_str().into(), images: &[] }];
        Request { setup, messages }
    }

    /// Without a response, the history is cut all the same.
    pub fn finish(self, response: Option<ModelResponse>) -> Body {
        let ModelResponse { text, model, usage, .. } = response.unwrap_or_default();
        let text = if text.trim().is_empty() { &self.fallback } else { &text };
        let text = clip(text, self.summary_bytes).to_owned();
        Body::Summary(Summary { text, model, usage, ..self.summary })
    }
}

/// The number of the entry with which `entries`, counted from the newest, pass twice the context.
pub(crate) fn overgrown_at<'a>(
    entries: impl DoubleEndedIterator<Item = &'a Entry>,
    context_tokens: usize,
) -> Option<u64> {
    let mut counted = 0;
    entries.rev().find_map(|entry| {
        counted += tokens(entry);
        (counted > 2 * context_tokens).then_some(entry.number)
    })
}

fn tokens(entry: &Entry) -> usize {
    let (bytes, images) = match &entry.body {
        Some(Body::Input(input)) => (input.text.len(), input.images.as_slice()),
        Some(Body::Response(response)) => {
            let calls = response.calls.iter().map(|call| call.name.len() + call.arguments.len());
            (response.text.len() + calls.sum::<usize>(), [].as_slice())
        }
        _ => (spoken(entry).1.len(), [].as_slice()),
    };
    let images =
        images.iter().map(|image| TOKENS_PER_IMAGE.max(image.data.len() / IMAGE_BYTES_PER_TOKEN));
    TOKENS_PER_ENTRY + bytes / BYTES_PER_TOKEN + images.sum::<usize>()
}

fn spoken(entry: &Entry) -> (&'static str, &str) {
    match &entry.body {
        Some(Body::Input(input)) => ("User", &input.text),
        Some(Body::Response(response)) => ("Assistant", &response.text),
        Some(Body::HookResult(hook)) => ("Assistant", &hook.text),
        Some(Body::Result(result)) => ("Tool", &result.output),
        Some(Body::Notice(notice)) => ("System", &notice.text),
        _ => ("System", ""),
    }
}

/// The earlier summary, then `entries` in at most `bytes`. The longest are shortened first, and the
/// oldest are left out only if there are too many to show the start of each.
fn plain_text(earlier: &str, entries: &[&Entry], bytes: usize) -> String {
    let mut lines = Vec::new();
    for entry in entries {
        let (speaker, said) = spoken(entry);
        lines.push(format!("{speaker}: {}", clip(said, bytes)));
        if let Some(Body::Response(response)) = &entry.body {
            let calls = response.calls.iter();
            lines.extend(calls.map(|it| format!("Call: {} {}", it.name, clip(&it.arguments, KIB))));
        }
    }
    let size = |share: usize| lines.iter().map(|line| line.len().min(share) + 1).sum::<usize>();
    let mut share = bytes;
    while share > SHORTEST_LINE_BYTES && size(share) > bytes {
        share -= share / 8;
    }
    let text = Vec::from_iter(lines.iter().map(|line| clip(line, share))).join("\n");
    let start = text.ceil_char_boundary(text.len().saturating_sub(bytes));
    format!("{earlier}\n\n{}", &text[start..])
}

/// A cut in the middle of a turn must not lose the request that the turn answers.
fn fallback(earlier: &str, older: &[&Entry], turn_id: &str, bytes: usize) -> String {
    match older.iter().find(|entry| entry.turn_id == turn_id).and_then(|entry| entry.body.as_ref())
    {
        Some(Body::Input(input)) => {
            format!("The user asked: {}\n\n{earlier}", clip(&input.text, bytes / 2))
        }
        _ => earlier.to_owned(),
    }
}
