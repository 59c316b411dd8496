//! Where a batch's actions go once it is committed: to gateways' streams and to waiting callers.

use std::collections::HashMap;

use resurgo_core::{
    coordinator::{Action, Answer, RequestId, StreamId},
    limits::FRAME_BYTES,
    refusal::Refused,
};
use resurgo_proto::{Directive, LinkResponse, directive::Body};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

/// A gateway that falls this many frames behind is cut off. It connects again, and is reconciled.
const QUEUED_FRAMES: usize = 4096;
/// What a frame spends on a directive besides its body: a tag and a length.
const FRAMING_BYTES: usize = 6;

pub(super) type Asker = oneshot::Sender<Result<Answer, Refused>>;

/// The writer's end of a stream. Dropping it closes the stream.
pub(super) struct Outlet {
    frames: mpsc::Sender<LinkResponse>,
    /// This batch's frame so far, and its size.
    pending: Vec<Directive>,
    pending_bytes: usize,
    _open: DropGuard,
}

/// The link's end of a stream.
pub(crate) struct Frames {
    pub(crate) outgoing: mpsc::Receiver<LinkResponse>,
    /// For heartbeats, which do not pass through the writer.
    pub(crate) echo: mpsc::Sender<LinkResponse>,
    pub(crate) closed: CancellationToken,
}

impl Outlet {
    pub(super) fn new() -> (Self, Frames) {
        let (frames, outgoing) = mpsc::channel(QUEUED_FRAMES);
        let closed = CancellationToken::new();
        let (echo, _open) = (frames.clone(), closed.clone().drop_guard());
        let outlet = Self { frames, pending: Vec::new(), pending_bytes: 0, _open };
        (outlet, Frames { outgoing, echo, closed })
    }

    /// Says whether the stream stays open.
    fn push(&mut self, body: Body) -> bool {
        let is_last = matches!(body, Body::Rejection(_));
        let bytes = body.encoded_len() + FRAMING_BYTES;
        if self.pending_bytes + bytes > FRAME_BYTES && !self.flush() {
            return false;
        }
        self.pending.push(Directive { body: Some(body) });
        self.pending_bytes += bytes;
        if is_last {
            self.flush();
        }
        !is_last
    }

    /// Says whether the stream stays open.
    fn flush(&mut self) -> bool {
        if self.pending.is_empty() {
            return true;
        }
        self.pending_bytes = 0;
        let sent =
            self.frames.try_send(LinkResponse { directives: std::mem::take(&mut self.pending) });
        if let Err(mpsc::error::TrySendError::Full(_)) = sent {
            tracing::warn!("closing the stream of a gateway that has stopped reading it");
        }
        sent.is_ok()
    }
}

#[derive(Default)]
pub(super) struct Outlets {
    streams: HashMap<StreamId, Outlet>,
    askers: HashMap<RequestId, Asker>,
    requests: u64,
}

impl Outlets {
    pub(super) fn open(&mut self, stream: StreamId, outlet: Outlet) {
        self.streams.insert(stream, outlet);
    }

    pub(super) fn close(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
    }

    pub(super) fn await_answer(&mut self, asker: Asker) -> RequestId {
        self.requests += 1;
        self.askers.insert(RequestId(self.requests), asker);
        RequestId(self.requests)
    }

    /// Each stream gets its directives in as few frames as can hold them.
    pub(super) fn carry_out(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Direct(stream, body) => {
                    if self.streams.get_mut(&stream).is_some_and(|outlet| !outlet.push(body)) {
                        self.close(stream);
                    }
                }
                Action::Answer(request, answer) => {
                    if let Some(asker) = self.askers.remove(&request) {
                        // A caller that has gone away needs no answer.
                        _ = asker.send(answer);
                    }
                }
            }
        }
        self.streams.retain(|_, outlet| outlet.flush());
    }
}

#[cfg(test)]
mod tests {
    use resurgo_proto::{Rejection, Welcome};

    use super::*;

    const STREAM: StreamId = StreamId(1);

    fn open() -> (Outlets, Frames) {
        let (mut outlets, (outlet, frames)) = (Outlets::default(), Outlet::new());
        outlets.open(STREAM, outlet);
        (outlets, frames)
    }

    fn welcome() -> Action {
        Action::Direct(STREAM, Body::Welcome(Welcome {}))
    }

    #[test]
    fn a_batch_is_one_frame_and_a_rejection_ends_it() {
        let (mut outlets, mut frames) = open();
        let rejection = Action::Direct(STREAM, Body::Rejection(Rejection::default()));
        outlets.carry_out(vec![welcome(), welcome(), rejection, welcome()]);
        assert_eq!(frames.outgoing.try_recv().unwrap().directives.len(), 3);
        assert!(frames.outgoing.is_empty() && frames.closed.is_cancelled());
    }

    #[test]
    fn a_gateway_that_stops_reading_is_cut_off() {
        let (mut outlets, frames) = open();
        (0..QUEUED_FRAMES).for_each(|_| outlets.carry_out(vec![welcome()]));
        assert!(!frames.closed.is_cancelled());
        outlets.carry_out(vec![welcome()]);
        assert!(frames.closed.is_cancelled());
    }
}
