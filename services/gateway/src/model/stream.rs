//! Reads a streamed answer to its end, under the progress deadline.

use std::{io, pin::Pin, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::Response;
use resurgo_core::limits::RESPONSE_BYTES;
use sse_stream::SseByteStream;
use tokio::time::{Instant, Sleep};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{
    OnEvent,
    draft::Draft,
    failure::{Failure, Kind},
    retry::words,
    wire::{Framing, Reader},
};

/// Each token comes in an envelope many times its size. This bounds a line that never ends.
const WIRE_BYTES: usize = 16 * RESPONSE_BYTES;
/// How long to read on after the end marker, for the usage and to keep the connection reusable.
const TAIL: Duration = Duration::from_secs(1);

/// Fails a wait once the model has gone too long without producing anything.
pub(super) struct Deadline<'a> {
    pub(super) timer: Pin<&'a mut Sleep>,
    pub(super) patience: Duration,
}

impl Deadline<'_> {
    pub(super) async fn watch<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = &mut self.timer => {
                let reason = format!("it stalled, with no progress for {}", words(self.patience));
                Err(Failure::new(Kind::Stalled, reason))
            }
        }
    }

    fn restart(&mut self, wait: Duration) {
        // A wait too long to add keeps the first timer, which is as good as endless.
        if let Some(deadline) = Instant::now().checked_add(wait) {
            self.timer.as_mut().reset(deadline);
        }
    }
}

pub(super) async fn read(
    mut events: impl Stream<Item = Result<String, Failure>> + Unpin,
    reader: &mut dyn Reader,
    draft: &mut Draft,
    deadline: &mut Deadline<'_>,
    on_event: &mut OnEvent<'_>,
) -> Result<(), Failure> {
    let mut any_event = false;
    loop {
        let (ended, bytes) = (draft.finish.is_some(), draft.bytes());
        let event = match deadline.watch(events.try_next()).await.flatten() {
            Ok(Some(event)) => event,
            Ok(None) if any_event => return Ok(()),
            Ok(None) => {
                let reason = "its answer was not a stream of events; check provider and base_url";
                return Err(Failure::new(Kind::Broken, reason));
            }
            Err(_) if ended => return Ok(()),
            Err(failure) => return Err(failure),
        };
        if event.trim().is_empty() {
            continue;
        }
        any_event = true;
        reader.read(&event, draft)?;
        draft.check_size()?;
        draft.show(on_event);
        if draft.finish.is_some() && !ended {
            deadline.restart(TAIL);
        } else if draft.bytes() > bytes && !ended {
            deadline.restart(deadline.patience);
        }
    }
}

/// The data of each event in a response.
pub(super) fn events(
    response: Response,
    framing: Framing,
) -> impl Stream<Item = Result<String, Failure>> {
    let mut received = 0;
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
        received += chunk.len();
        if received > WIRE_BYTES {
            return Err(io::Error::other("it is too long"));
        }
        Ok(chunk)
    });
    const CUT: &str = "its stream was cut";
    match framing {
        Framing::Events => SseByteStream::new(bytes)
            .map_ok(|event| event.data.unwrap_or_default())
            .map_err(|error| Failure::broken(CUT, &error))
            .left_stream(),
        Framing::Lines => FramedRead::new(StreamReader::new(bytes), LinesCodec::new())
            .map_err(|error| Failure::broken(CUT, &error))
            .right_stream(),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::stream;
    use resurgo_service::config::Provider;
    use tokio::time::sleep;

    use super::*;
    use crate::model::wire;

    #[tokio::test]
    async fn an_answer_may_outlast_the_deadline_while_it_thinks_and_need_not_close() {
        let thought = r#"{"choices":[{"delta":{"reasoning":"hm"}}]}"#;
        let end = r#"{"choices":[{"finish_reason":"stop"}]}"#;
        let events = stream::iter([thought; 8].into_iter().chain([end])).then(async |event| {
            sleep(Duration::from_millis(50)).await;
            Ok(event.to_owned())
        });
        let events = pin!(events.chain(stream::pending()));
        let patience = Duration::from_millis(200);
        let mut deadline = Deadline { timer: pin!(sleep(patience)), patience };
        let (mut reader, mut draft) = (wire::of(Provider::OpenAi).reader(), Draft::default());
        read(events, &mut *reader, &mut draft, &mut deadline, &mut |_| {}).await.unwrap();
        assert!(draft.finish.is_some());
    }
}
