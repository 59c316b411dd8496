//! The commands that have no reply yet, and the callers who wait for a turn to settle.

use std::collections::{BTreeMap, HashMap};

use resurgo_core::{journal, limits::MIB, refusal::Refused};
use resurgo_proto::{
    AwaitTurn, Command, ErrorReason, LinkRequest, Reply, SessionEvent, TurnReport, command::Body,
    reply,
};
use tokio::sync::oneshot;

/// Clients are refused while this much of their input has yet to be committed.
const CLIENT_BYTES: usize = 256 * MIB;
/// What a waiting client costs besides its input.
const CLIENT_OVERHEAD: usize = 4096;
/// A frame ends with the command that takes it past either of these.
const FULL_FRAME_BYTES: usize = 4 * MIB;
const FULL_FRAME_COMMANDS: usize = 1024;
const RELAYED_EVENTS: usize = 16 * 1024;

pub(crate) type Outcome = Result<Option<reply::Body>, Refused>;
pub(super) type Settled = oneshot::Sender<Result<TurnReport, Refused>>;

#[derive(Default)]
pub(super) struct Outstanding {
    commands: BTreeMap<u64, Pending>,
    last_id: u64,
    client_bytes: usize,
    awaited: HashMap<String, Vec<Settled>>,
    /// The stream that has been welcomed, if any.
    stream: Option<Sending>,
    closed: bool,
}

struct Pending {
    body: Body,
    bytes: usize,
    reply: Option<oneshot::Sender<Outcome>>,
    settled: Option<Settled>,
    /// Its share of `client_bytes`.
    share: usize,
}

#[derive(Default)]
struct Sending {
    number: u64,
    sent_through: u64,
    events: Vec<SessionEvent>,
    heartbeat_due: bool,
}

impl Outstanding {
    pub(super) fn push(
        &mut self,
        body: Body,
        reply: Option<oneshot::Sender<Outcome>>,
        settled: Option<Settled>,
    ) -> u64 {
        self.last_id += 1;
        if !self.closed {
            let bytes = body.encoded_len();
            self.commands.insert(self.last_id, Pending { body, bytes, reply, settled, share: 0 });
        }
        self.last_id
    }

    /// As `push`, within the bound on clients' input.
    pub(super) fn offer(
        &mut self,
        body: Body,
        reply: oneshot::Sender<Outcome>,
        settled: Option<Settled>,
    ) -> Result<u64, Refused> {
        if self.client_bytes > CLIENT_BYTES {
            // Those whose clients have hung up were never acknowledged, and make room.
            let gone =
                |it: &Pending| it.share > 0 && it.reply.as_ref().is_some_and(|it| it.is_closed());
            let freed = self.commands.extract_if(.., |_, pending| gone(pending));
            self.client_bytes -= freed.map(|(_, pending)| pending.share).sum::<usize>();
        }
        if self.client_bytes > CLIENT_BYTES {
            let message = "too much input is waiting for the coordinator; retry in a moment";
            return Err(Refused::new(ErrorReason::CoordinatorUnavailable, message));
        }
        let id = self.push(body, Some(reply), settled);
        if let Some(pending) = self.commands.get_mut(&id) {
            pending.share = pending.bytes + CLIENT_OVERHEAD;
            self.client_bytes += pending.share;
        }
        Ok(id)
    }

    pub(super) fn withdraw(&mut self, id: u64) {
        self.take(id);
    }

    fn take(&mut self, id: u64) -> Option<Pending> {
        self.commands.remove(&id).inspect(|pending| self.client_bytes -= pending.share)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub(super) fn close(&mut self) {
        *self = Self { closed: true, last_id: self.last_id, ..Self::default() };
    }

    /// Everything outstanding goes out again, in order, on this stream.
    pub(super) fn open_stream(&mut self, number: u64) {
        self.stream = Some(Sending { number, ..Sending::default() });
        for (turn_id, waiters) in std::mem::take(&mut self.awaited) {
            for waiter in waiters.into_iter().filter(|waiter| !waiter.is_closed()) {
                self.push(
                    Body::AwaitTurn(AwaitTurn { turn_id: turn_id.clone() }),
                    None,
                    Some(waiter),
                );
            }
        }
    }

    pub(super) fn close_stream(&mut self) {
        self.stream = None;
    }

    pub(super) fn relay(&mut self, event: SessionEvent) {
        if let Some(stream) = self.stream.as_mut().filter(|it| it.events.len() < RELAYED_EVENTS) {
            stream.events.push(event);
        }
    }

    pub(super) fn beat(&mut self) {
        if let Some(stream) = &mut self.stream {
            stream.heartbeat_due = true;
        }
    }

    /// Whatever is waiting goes in one frame, and nothing waits to fill one.
    pub(super) fn next_frame(&mut self, number: u64) -> Option<LinkRequest> {
        let stream = self.stream.as_mut().filter(|stream| stream.number == number)?;
        if std::mem::take(&mut stream.heartbeat_due) {
            return Some(LinkRequest::default());
        }
        let mut frame =
            LinkRequest { events: std::mem::take(&mut stream.events), ..Default::default() };
        let mut bytes = 0;
        let unsent = self.commands.range(stream.sent_through + 1..);
        for (&id, pending) in unsent.take(FULL_FRAME_COMMANDS) {
            frame.commands.push(Command { id, body: Some(pending.body.clone()) });
            stream.sent_through = id;
            bytes += pending.bytes;
            if bytes > FULL_FRAME_BYTES {
                break;
            }
        }
        (!frame.commands.is_empty() || !frame.events.is_empty()).then_some(frame)
    }

    /// Pairs a reply with its command. The caller hands it over once it has noted what it means.
    pub(super) fn answer(&mut self, reply: Reply) -> Option<Answered> {
        let Pending { body, reply: caller, settled, .. } = self.take(reply.command)?;
        let outcome = match reply.body {
            Some(reply::Body::Refusal(refusal)) => Err(Refused::from(refusal)),
            body => Ok(body),
        };
        match (settled, &outcome) {
            (Some(waiter), Ok(Some(reply::Body::Admitted(admitted)))) => {
                self.await_turn(admitted.turn.clone().unwrap_or_default(), waiter);
            }
            (Some(waiter), Err(refused)) => drop(waiter.send(Err(refused.clone()))),
            _ => {}
        }
        Some(Answered { command: body, outcome, caller })
    }

    fn await_turn(&mut self, report: TurnReport, waiter: Settled) {
        if journal::is_settled(report.status()) {
            drop(waiter.send(Ok(report)));
        } else {
            let waiters = self.awaited.entry(report.turn_id).or_default();
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(waiter);
        }
    }

    pub(super) fn settle(&mut self, report: TurnReport) {
        let waiters = self.awaited.remove(&report.turn_id).unwrap_or_default();
        let reports = std::iter::repeat_n(report, waiters.len());
        waiters.into_iter().zip(reports).for_each(|(waiter, report)| drop(waiter.send(Ok(report))));
    }
}

pub(super) struct Answered {
    pub(super) command: Body,
    pub(super) outcome: Outcome,
    pub(super) caller: Option<oneshot::Sender<Outcome>>,
}
