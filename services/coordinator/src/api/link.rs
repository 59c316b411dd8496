//! A gateway's stream: its frames go to the writer, and its heartbeats straight back.

use std::sync::atomic::{AtomicU64, Ordering};

use futures::{Stream, StreamExt};
use resurgo_core::{
    coordinator::{Input, StreamId},
    refusal::Refused,
};
use resurgo_proto::{LinkRequest, LinkResponse};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::engine::Inbox;

static STREAMS: AtomicU64 = AtomicU64::new(1);

pub(super) async fn open(
    inbox: Inbox,
    mut incoming: Streaming<LinkRequest>,
) -> Result<impl Stream<Item = Result<LinkResponse, Status>>, Refused> {
    let stream = StreamId(STREAMS.fetch_add(1, Ordering::Relaxed));
    let frames = inbox.open(stream).await?;
    let (echo, closed) = (frames.echo, frames.closed);

    tokio::spawn(async move {
        let pass_on = async {
            while let Ok(Some(frame)) = incoming.message().await {
                if frame == LinkRequest::default() {
                    // A full queue holds signs of life enough.
                    _ = echo.try_send(LinkResponse::default());
                }
                inbox.input(Input::Frame(stream, Box::new(frame))).await?;
            }
            Ok::<(), Refused>(())
        };
        tokio::select! {
            biased;
            _ = pass_on => {}
            () = closed.cancelled() => {}
            () = echo.closed() => {}
        }
        // Whichever side ended it. If the term is over, nobody needs to know.
        _ = inbox.input(Input::Closed(stream)).await;
    });
    Ok(ReceiverStream::new(frames.outgoing).map(Ok))
}
