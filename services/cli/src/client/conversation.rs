//! Follows one session through restarts, for the clients that stream: `chat` and `acp`.

use std::collections::VecDeque;

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::{self, BoxStream},
};
use resurgo_proto::{
    Entry, ListEntriesRequest, ListEntriesResponse, SendMessageRequest, SendMessageResponse,
    WatchSessionRequest, WatchSessionResponse, watch_session_response::Event,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use super::{
    Gateway,
    gateway::{RETRY_PAUSE, is_transient, newest},
};

pub(crate) enum Update {
    /// Each entry comes once, in order.
    Entry(Entry),
    Delta(String),
    /// The deltas since the last entry are void.
    Discard,
    /// The end of the turn that [`Conversation::send`] started. It follows all of its entries.
    Settled(SendMessageResponse),
}

/// How a turn ended, and the entries up to that end.
type Ending = (SendMessageResponse, Vec<Entry>);

pub(crate) struct Conversation {
    gateway: Gateway,
    session: String,
    events: BoxStream<'static, anyhow::Result<WatchSessionResponse>>,
    /// The number of the last entry that was handed out.
    seen: u64,
    turn: Option<BoxFuture<'static, anyhow::Result<Ending>>>,
    /// The watch may still be delivering deltas of this turn, which are old news.
    settled_turn: String,
    ready: VecDeque<Update>,
}

impl Conversation {
    /// Watches `session` from now on, and returns its newest `recap` entries so far.
    pub(crate) async fn join(
        gateway: &Gateway,
        session: &str,
        recap: u32,
    ) -> anyhow::Result<(Self, ListEntriesResponse)> {
        let recap = gateway.entries(&newest(session, recap)).await?;
        let after = recap.last_number;
        let request = WatchSessionRequest { session: session.to_owned(), after: Some(after) };
        let mut watch = Watch { gateway: gateway.clone(), request, stream: None };
        watch.connect().await?;
        let events = stream::unfold(watch, async |mut watch| Some((watch.next().await, watch)));
        let conversation = Self {
            gateway: gateway.clone(),
            session: session.to_owned(),
            events: events.boxed(),
            seen: after,
            turn: None,
            settled_turn: String::new(),
            ready: VecDeque::new(),
        };
        Ok((conversation, recap))
    }

    /// Returns once the message is stored. [`Self::next`] then tells how its turn goes.
    pub(crate) async fn send(&mut self, request: SendMessageRequest) -> anyhow::Result<()> {
        self.send_unless(request, &CancellationToken::new()).await.map(drop)
    }

    /// Stops trying once `cancelled`, and says whether the message is known to be stored.
    pub(crate) async fn send_unless(
        &mut self,
        request: SendMessageRequest,
        cancelled: &CancellationToken,
    ) -> anyhow::Result<bool> {
        cancelled.run_until_cancelled(self.rejoin_if_rewound()).await.transpose()?;
        let Some(accepted) = self.gateway.submit_unless(&request, cancelled).await? else {
            return Ok(false);
        };
        let gateway = self.gateway.clone();
        let since = ListEntriesRequest {
            session: self.session.clone(),
            after: self.seen,
            include_archived: true,
            ..Default::default()
        };
        let turn = async move {
            let response = gateway.outcome(&request, accepted).await?;
            // The answer can overtake the watch, which may even be reconnecting.
            let mut entries = Vec::new();
            let keep = |page: ListEntriesResponse| {
                entries.extend(page.entries);
                Ok(())
            };
            gateway.each_page(since, keep).await?;
            Ok((response, entries))
        };
        self.turn = Some(turn.boxed());
        Ok(true)
    }

    /// A deletion or a restore takes the numbers back, and new entries would pass for seen ones.
    async fn rejoin_if_rewound(&mut self) -> anyhow::Result<()> {
        if self.gateway.entries(&newest(&self.session, 1)).await?.last_number < self.seen {
            *self = Self::join(&self.gateway, &self.session, 1).await?.0;
        }
        Ok(())
    }

    /// Whether an [`Update::Settled`] is still to come.
    pub(crate) fn is_busy(&self) -> bool {
        self.turn.is_some() || !self.ready.is_empty()
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Update> {
        loop {
            if let Some(update) = self.ready.pop_front() {
                return Ok(update);
            }
            tokio::select! {
                biased;
                Some(event) = self.events.next() => self.take_event(event?),
                Some(ending) = OptionFuture::from(self.turn.as_mut()) => {
                    self.turn = None;
                    let (response, entries) = ending?;
                    entries.into_iter().for_each(|entry| self.take_entry(entry));
                    self.settled_turn.clone_from(&response.turn_id);
                    self.ready.push_back(Update::Settled(response));
                }
            }
        }
    }

    fn take_event(&mut self, event: WatchSessionResponse) {
        match event.event {
            Some(Event::Entry(entry)) => self.take_entry(entry),
            Some(Event::Delta(text)) if event.turn_id != self.settled_turn => {
                self.ready.push_back(Update::Delta(text));
            }
            Some(Event::Discard(_)) => self.ready.push_back(Update::Discard),
            _ => {}
        }
    }

    fn take_entry(&mut self, entry: Entry) {
        if entry.number > self.seen {
            self.seen = entry.number;
            self.ready.push_back(Update::Entry(entry));
        }
    }
}

/// A `WatchSession` call that picks up where it broke off.
struct Watch {
    gateway: Gateway,
    request: WatchSessionRequest,
    stream: Option<Streaming<WatchSessionResponse>>,
}

impl Watch {
    async fn connect(&mut self) -> anyhow::Result<&mut Streaming<WatchSessionResponse>> {
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let watch = || {
                    let (mut chat, request) = (self.gateway.chat(), self.request.clone());
                    async move { chat.watch_session(request).await }
                };
                self.gateway.persist(watch).await?
            }
        };
        Ok(self.stream.insert(stream))
    }

    async fn next(&mut self) -> anyhow::Result<WatchSessionResponse> {
        match self.connect().await?.message().await {
            Ok(Some(response)) => {
                if let Some(Event::Entry(entry)) = &response.event {
                    self.request.after = Some(entry.number);
                }
                Ok(response)
            }
            Err(status) if !is_transient(&status) => Err(super::failure(&status)),
            // Whatever was streaming now has a gap.
            Ok(None) | Err(_) => {
                self.stream = None;
                sleep(RETRY_PAUSE).await;
                let event = Some(Event::Discard(resurgo_proto::Discard {}));
                Ok(WatchSessionResponse { event, ..Default::default() })
            }
        }
    }
}
