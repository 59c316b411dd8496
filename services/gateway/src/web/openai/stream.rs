//! A turn as a stream of completion chunks.

use axum::response::{
    IntoResponse, Response, Sse,
    sse::{self, KeepAlive},
};
use futures::{StreamExt, TryStreamExt, stream};
use resurgo_core::{journal, refusal::Refused};
use resurgo_proto::{Entry, SendMessageRequest, Usage, entry::Body, watch_session_response::Event};

use super::answer::{self, Chunk, Completion};
use crate::{
    api::{Caller, Chat, Followed},
    web::Problem,
};

pub(super) async fn answer(
    chat: &Chat,
    caller: Caller<'_>,
    message: SendMessageRequest,
    model: String,
    with_usage: bool,
) -> Result<Response, Problem> {
    let Followed { turn_id, duplicate, events } = chat.send_and_watch(caller, message).await?;

    let completion = Completion::new(&turn_id, model);
    let mut events = events.try_filter_map(move |watched| {
        std::future::ready(Ok(watched.event.filter(|_| watched.turn_id == turn_id)))
    });
    // A turn that was under way before this request may be in the middle of a response.
    let mut text = Text { sent: String::new(), has_gap: duplicate };
    // Clients retry only while they have no status, so it is held back until there is text.
    let first = text.next(&mut events).await?;

    let opening = completion.first_chunk();
    let pieces = stream::unfold(Some((text, events, Some(first))), async |state| {
        let (mut text, mut events, first) = state?;
        let piece = match first {
            Some(first) => Ok(first),
            None => text.next(&mut events).await,
        };
        let goes_on = matches!(piece, Ok(Piece::More(_)));
        Some((piece, goes_on.then_some((text, events, None))))
    });
    let rest = pieces.flat_map(move |piece| stream::iter(encode(&completion, piece, with_usage)));
    Ok(Sse::new(stream::iter([opening]).chain(rest)).keep_alive(KeepAlive::new()).into_response())
}

fn encode(completion: &Completion, piece: Result<Piece, Problem>, with_usage: bool) -> Vec<Chunk> {
    match piece {
        Ok(Piece::More(text)) => vec![completion.text_chunk(&text)],
        Ok(Piece::Last(text, usage)) => {
            let chunks = [
                (!text.is_empty()).then(|| completion.text_chunk(&text)),
                Some(completion.last_chunk()),
                with_usage.then(|| completion.usage_chunk(usage)),
                Some(Ok(sse::Event::default().data("[DONE]"))),
            ];
            chunks.into_iter().flatten().collect()
        }
        Err(problem) => vec![sse::Event::default().json_data(problem.body())],
    }
}

#[derive(Debug, PartialEq)]
enum Piece {
    More(String),
    Last(String, Option<Usage>),
}

/// Turns a turn's events into text that only ever grows, since a stream can take nothing back.
struct Text {
    /// What the client has of the response that the model is writing.
    sent: String,
    /// Deltas no longer follow on from `sent`, so the rest must come from the stored response.
    has_gap: bool,
}

impl Text {
    async fn next(
        &mut self,
        events: &mut (impl stream::Stream<Item = Result<Event, Refused>> + Unpin),
    ) -> Result<Piece, Problem> {
        loop {
            let event = events.try_next().await?.ok_or_else(Refused::restarting)?;
            if let Some(piece) = self.take(event)? {
                return Ok(piece);
            }
        }
    }

    fn take(&mut self, event: Event) -> Result<Option<Piece>, Problem> {
        Ok(match event {
            Event::Delta(delta) if !self.has_gap && !delta.is_empty() => {
                self.sent += &delta;
                Some(Piece::More(delta))
            }
            Event::Discard(_) => {
                self.has_gap |= !self.sent.is_empty();
                None
            }
            // What the model says before it calls a tool is a paragraph of its own.
            Event::Entry(Entry { body: Some(Body::Response(response)), .. })
                if !response.calls.is_empty() =>
            {
                let rest = self.rest_of(&response.text)?;
                (!response.text.is_empty()).then(|| Piece::More(format!("{rest}\n\n")))
            }
            Event::Turn(report) if journal::is_settled(report.status()) => {
                let reply = answer::reply(report.status(), report.reply)?;
                Some(Piece::Last(self.rest_of(&reply)?.to_owned(), report.usage))
            }
            _ => None,
        })
    }

    fn rest_of<'a>(&mut self, whole: &'a str) -> Result<&'a str, Problem> {
        self.has_gap = false;
        whole.strip_prefix(&std::mem::take(&mut self.sent)).ok_or(Problem::Retracted)
    }
}

#[cfg(test)]
mod tests {
    use resurgo_proto::{Discard, ModelResponse, ToolCall, TurnReport, TurnStatus};

    use super::*;

    const DISCARD: Event = Event::Discard(Discard {});

    fn delta(text: &str) -> Event {
        Event::Delta(text.into())
    }

    fn completed(reply: &str) -> Event {
        let status = TurnStatus::Completed.into();
        Event::Turn(TurnReport { status, reply: reply.into(), ..Default::default() })
    }

    fn streamed(events: impl IntoIterator<Item = Event>) -> Result<String, Problem> {
        let mut text = Text { sent: String::new(), has_gap: false };
        let pieces = events.into_iter().filter_map(|event| text.take(event).transpose());
        pieces.map(|piece| piece.map(|(Piece::More(it) | Piece::Last(it, _))| it)).collect()
    }

    #[test]
    fn a_response_that_starts_over_the_same_way_is_not_sent_twice() {
        let events = [delta("one "), DISCARD, delta("one "), delta("two"), completed("one two")];
        assert_eq!(streamed(events).unwrap(), "one two");
    }

    #[test]
    fn a_response_that_starts_over_differently_is_an_error() {
        let events = [delta("yes"), DISCARD, delta("no"), completed("no")];
        assert_eq!(streamed(events), Err(Problem::Retracted));
    }

    #[test]
    fn words_before_a_call_are_their_own_paragraph() {
        let calls = vec![ToolCall::default()];
        let response = ModelResponse { text: "Looking.".into(), calls, ..Default::default() };
        let call =
            Event::Entry(Entry { body: Some(Body::Response(response)), ..Default::default() });
        let events = [delta("Look"), call, delta("Found"), completed("Found it.")];
        assert_eq!(streamed(events).unwrap(), "Looking.\n\nFound it.");
    }
}
