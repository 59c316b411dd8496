//! One watcher's stream: stored entries, then live events, with every gap filled from the store.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use futures::{StreamExt, stream, stream::BoxStream};
use resurgo_core::{claim, journal, refusal::Refused};
use resurgo_proto::{
    Discard, Entry, ListEntriesRequest, Role, SessionEvent, Subscription, TurnReport,
    WatchSessionResponse, command::Body, watch_session_response::Event,
};

use crate::{
    agent::Agent,
    watches::{News, Watch},
};

/// Stands for the number of a session's last entry, until that is known.
const NEWEST: u64 = u64::MAX >> 1;

pub(crate) type Events = BoxStream<'static, Result<WatchSessionResponse, Refused>>;

pub(super) struct Watcher {
    agent: Arc<Agent>,
    role: Role,
    session: String,
    /// Of the session that had this name at the last read, or 0.
    session_id: u64,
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

impl Watcher {
    pub(super) fn new(agent: Arc<Agent>, role: Role, session: String) -> Self {
        let watch = agent.watches.watch(&session);
        Self {
            agent,
            role,
            session,
            session_id: 0,
            watch,
            ready: VecDeque::new(),
            after: NEWEST,
            behind: false,
            unsettled: BTreeSet::new(),
            live: false,
            deltas: Deltas::None,
        }
    }

    /// Begins with the entries `after` a number, and with the turns that have not settled.
    pub(super) async fn open(mut self, after: Option<u64>) -> Result<Events, Refused> {
        self.after = after.unwrap_or(NEWEST);
        self.subscribe().await?;
        self.read_page().await?;
        Ok(self.into_events())
    }

    /// A command that is sent after this finds it subscribed, without a round trip between them.
    pub(super) fn subscribe_ahead(&self) {
        self.agent.link.tell(self.subscription());
    }

    /// Begins with a turn that was admitted after [`Self::subscribe_ahead`], which takes no read.
    pub(super) fn follow(mut self, admitted: TurnReport) -> Events {
        self.live = true;
        self.push_report(admitted);
        self.into_events()
    }

    fn into_events(self) -> Events {
        stream::try_unfold(self, async |mut it| Ok(Some((it.next().await?, it)))).boxed()
    }

    async fn next(&mut self) -> Result<WatchSessionResponse, Refused> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            if self.behind {
                self.read_page().await?;
                continue;
            }
            match self.watch.news.recv().await.ok_or_else(Refused::restarting)? {
                News::Event { event, local, .. } => {
                    self.take(Arc::unwrap_or_clone(event), local)?
                }
                News::NewStream if matches!(self.deltas, Deltas::Shown(_, true)) => {
                    self.resume().await?
                }
                News::NewStream | News::Missed => {
                    // The store has all of the backlog that still matters.
                    while self.watch.news.try_recv().is_ok() {}
                    if let Deltas::Shown(turn_id, _) =
                        std::mem::replace(&mut self.deltas, Deltas::Muted)
                    {
                        self.push(turn_id, Event::Discard(Discard {}));
                    }
                    self.resume().await?;
                }
            }
        }
    }

    fn subscription(&self) -> Body {
        Body::Subscribe(Subscription { session: self.session.clone(), watched: true })
    }

    async fn subscribe(&self) -> Result<(), Refused> {
        self.agent.link.ask(self.subscription()).await.map(drop)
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
        let read = self.agent.link.read_session(self.role, range).await?;
        let page = read.page.unwrap_or_default();
        let replaced = self.session_id != 0 && self.session_id != read.session_id;
        self.session_id = read.session_id;
        if self.live && self.after != NEWEST && (replaced || page.last_number < self.after) {
            // The session has been deleted, and whatever has its name now counts from one again.
            self.after = 0;
            return Ok(());
        }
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
                if let Ok(report) = self.agent.link.report_of(turn).await {
                    self.push_report(report);
                }
            }
            page.unsettled.into_iter().for_each(|report| self.push_report(report));
        }
        Ok(())
    }

    fn take(&mut self, event: SessionEvent, local: bool) -> Result<(), Refused> {
        // The session may have come into being, with another role, after the watch began.
        claim::check_access(self.role, &self.session, Some(event.open_to_chat))?;
        let Some(WatchSessionResponse { turn_id, event: Some(event) }) = event.event else {
            return Ok(());
        };
        match event {
            Event::Entry(entry) if entry.number == self.after + 1 || self.after == NEWEST => {
                self.push_entry(entry)
            }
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
