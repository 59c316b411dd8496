//! One watcher's stream: stored entries, then live events, with every gap filled from the store.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use futures::{StreamExt, stream, stream::BoxStream};
use resurgo_core::{claim, journal, refusal::Refused};
use resurgo_proto::{
    Discard, Entry, ListEntriesRequest, Role, SessionEvent, Subscription, TurnReport,
    WatchSessionRequest, WatchSessionResponse, command::Body, watch_session_response::Event,
};
use tokio::sync::broadcast::error::RecvError;

use crate::{
    agent::Agent,
    watches::{News, Watch},
};

struct Watcher {
    agent: Arc<Agent>,
    role: Role,
    session: String,
    watch: Watch,
    /// Events that are ready for the client.
    ready: VecDeque<WatchSessionResponse>,
    /// The number of the last entry that it has been given.
    after: u64,
    /// The store has entries that it has not been given.
    behind: bool,
    /// Turns that it has seen unsettled, and whose end it must therefore hear of.
    unsettled: BTreeSet<String>,
    /// It has caught up before, so what it reads now was missed, and is not old history.
    live: bool,
    deltas: Deltas,
}

enum Deltas {
    None,
    /// Of this turn, and whether it runs on this gateway.
    Shown(String, bool),
    /// Some were missed, so the rest of that response would make no sense.
    Muted,
}

pub(super) async fn open(
    agent: Arc<Agent>,
    role: Role,
    request: WatchSessionRequest,
) -> Result<BoxStream<'static, Result<WatchSessionResponse, Refused>>, Refused> {
    let mut watcher = Watcher {
        watch: agent.watches.watch(&request.session),
        agent,
        role,
        session: request.session,
        ready: VecDeque::new(),
        after: request.after.unwrap_or(u64::MAX >> 1),
        behind: false,
        unsettled: BTreeSet::new(),
        live: false,
        deltas: Deltas::None,
    };
    watcher.subscribe().await?;
    watcher.read_page().await?;
    Ok(stream::try_unfold(watcher, async |mut watcher| Ok(Some((watcher.next().await?, watcher))))
        .boxed())
}

impl Watcher {
    async fn next(&mut self) -> Result<WatchSessionResponse, Refused> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            if self.behind {
                self.read_page().await?;
                continue;
            }
            match self.watch.news.recv().await {
                Ok(News::Event { event, local, .. }) => self.take(&event, local)?,
                Ok(News::NewStream) if matches!(self.deltas, Deltas::Shown(_, true)) => {
                    self.resume().await?
                }
                Ok(News::NewStream | News::Missed) | Err(RecvError::Lagged(_)) => {
                    if let Deltas::Shown(turn_id, _) =
                        std::mem::replace(&mut self.deltas, Deltas::Muted)
                    {
                        self.push(turn_id, Event::Discard(Discard {}));
                    }
                    self.resume().await?;
                }
                Err(RecvError::Closed) => return Err(Refused::restarting()),
            }
        }
    }

    async fn subscribe(&self) -> Result<(), Refused> {
        let subscription = Subscription { session: self.session.clone(), watched: true };
        self.agent.link.ask(Body::Subscribe(subscription)).await.map(drop)
    }

    async fn resume(&mut self) -> Result<(), Refused> {
        self.behind = true;
        self.subscribe().await
    }

    async fn read_page(&mut self) -> Result<(), Refused> {
        let range = ListEntriesRequest {
            session: self.session.clone(),
            after: self.after,
            ..Default::default()
        };
        let page = self.agent.link.read_entries(self.role, range).await?;
        for entry in page.entries {
            if self.live {
                self.unsettled.insert(entry.turn_id.clone());
            }
            self.push_entry(entry);
            if !self.watch.news.is_empty() {
                // Deltas that have queued up meanwhile may be those of an entry just read.
                self.deltas = Deltas::Muted;
            }
        }
        self.behind = page.more;
        if !page.more {
            (self.after, self.live) = (page.last_number, true);
            let mut ended = std::mem::take(&mut self.unsettled);
            ended.retain(|turn| page.unsettled.iter().all(|report| report.turn_id != *turn));
            for turn in ended {
                // It is not found if the session has been deleted.
                let report = self.agent.link.report_of(turn).await;
                report.into_iter().for_each(|report| self.push_report(report));
            }
            page.unsettled.into_iter().for_each(|report| self.push_report(report));
        }
        Ok(())
    }

    fn take(&mut self, event: &SessionEvent, local: bool) -> Result<(), Refused> {
        // The session may have come into being, with another role, after the watch began.
        claim::check_access(self.role, &self.session, Some(event.open_to_chat))?;
        let Some(WatchSessionResponse { turn_id, event: Some(event) }) = event.event.clone() else {
            return Ok(());
        };
        match event {
            Event::Entry(entry) if entry.number == self.after + 1 => self.push_entry(entry),
            Event::Entry(entry) if entry.number == self.after => self.deltas = Deltas::None,
            Event::Entry(_) => self.behind = true,
            Event::Turn(report) => self.push_report(report),
            Event::Delta(_) if matches!(self.deltas, Deltas::Muted) => {}
            Event::Delta(_) => {
                self.deltas = Deltas::Shown(turn_id.clone(), local);
                self.push(turn_id, event);
            }
            Event::Discard(_) => {
                self.deltas = Deltas::None;
                self.push(turn_id, event);
            }
        }
        Ok(())
    }

    fn push_entry(&mut self, entry: Entry) {
        // Input that queues up behind a streaming turn does not end that turn's deltas.
        if !matches!(&self.deltas, Deltas::Shown(turn_id, _) if *turn_id != entry.turn_id) {
            self.deltas = Deltas::None;
        }
        self.after = entry.number;
        self.push(entry.turn_id.clone(), Event::Entry(entry));
    }

    fn push_report(&mut self, report: TurnReport) {
        if journal::is_settled(report.status()) {
            self.unsettled.remove(&report.turn_id);
        } else {
            self.unsettled.insert(report.turn_id.clone());
        }
        self.push(report.turn_id.clone(), Event::Turn(report));
    }

    fn push(&mut self, turn_id: String, event: Event) {
        self.ready.push_back(WatchSessionResponse { turn_id, event: Some(event) });
    }
}
