//! Who is told what happens in a session. It all lasts as long as the asking stream.

use std::collections::{BTreeMap, BTreeSet};

use resurgo_proto::{
    SessionEvent, Subscription, TurnReport, WatchSessionResponse, directive::Body,
    watch_session_response::Event,
};

use super::{Coordinator, StreamId};
use crate::{
    ids::{SessionKey, TurnId},
    journal,
    refusal::Refused,
};

#[derive(Debug, Default)]
pub(super) struct Watchers {
    sessions: BTreeMap<SessionKey, BTreeSet<StreamId>>,
    /// Streams with a client that waits for the turn to settle.
    turns: BTreeSet<(TurnId, StreamId)>,
}

impl Watchers {
    pub(super) fn is_watched(&self, session: &str) -> bool {
        self.sessions.contains_key(session)
    }

    fn is_watched_besides(&self, session: &str, stream: StreamId) -> bool {
        self.sessions.get(session).is_some_and(|streams| streams.iter().any(|it| *it != stream))
    }
}

impl Coordinator {
    pub(super) fn subscribe(
        &mut self,
        stream: StreamId,
        Subscription { session, watched }: Subscription,
    ) {
        let streams = self.watchers.sessions.entry(session.as_str().into()).or_default();
        let changed = if watched { streams.insert(stream) } else { streams.remove(&stream) };
        if streams.is_empty() {
            self.watchers.sessions.remove(session.as_str());
        }
        for other in self.streams.keys().filter(|other| changed && **other != stream) {
            let watched = self.watchers.is_watched_besides(&session, *other);
            let news = Subscription { session: session.clone(), watched };
            self.batch.direct(*other, Body::WatchedElsewhere(news));
        }
    }

    pub(super) fn list_watched_sessions(&mut self, stream: StreamId) {
        for session in self.watchers.sessions.keys() {
            let news = Subscription { session: session.to_string(), watched: true };
            self.batch.direct(stream, Body::WatchedElsewhere(news));
        }
    }

    pub(super) fn forget_watches_of(&mut self, stream: StreamId) {
        self.watchers.turns.retain(|(_, waiter)| *waiter != stream);
        let watched =
            self.watchers.sessions.iter().filter(|(_, streams)| streams.contains(&stream));
        for session in Vec::from_iter(watched.map(|(session, _)| session.to_string())) {
            self.subscribe(stream, Subscription { session, watched: false });
        }
    }

    /// The event is made only if someone watches.
    pub(super) fn publish(&mut self, session: &str, turn: TurnId, event: impl FnOnce() -> Event) {
        if self.watchers.is_watched(session) {
            let event = SessionEvent {
                session: session.to_owned(),
                open_to_chat: self.session(session).open_to_chat,
                event: Some(WatchSessionResponse {
                    turn_id: turn.to_string(),
                    event: Some(event()),
                }),
            };
            self.relay(&event, None);
        }
    }

    /// The gateway that an event comes `from` has already told its own watchers.
    pub(super) fn relay(&mut self, event: &SessionEvent, from: Option<StreamId>) {
        let streams = self.watchers.sessions.get(event.session.as_str()).into_iter().flatten();
        for stream in streams.filter(|stream| Some(**stream) != from) {
            self.batch.direct(*stream, Body::Event(event.clone()));
        }
    }

    /// Where a turn stands. If it has not settled and the stream will `wait`, it is told later.
    pub(super) fn report_to(
        &mut self,
        stream: StreamId,
        id: TurnId,
        wait: bool,
    ) -> Result<TurnReport, Refused> {
        let report = self.turns.get(&id).map(|turn| turn.report());
        let report = report.or_else(|| self.batch.reports.get(&id).cloned());
        let report = report.ok_or_else(|| Refused::not_found("the turn's session was deleted"))?;
        if wait && !journal::is_settled(report.status()) && self.streams.contains_key(&stream) {
            self.watchers.turns.insert((id, stream));
        }
        Ok(report)
    }

    pub(super) fn announce_settled(&mut self, session: &str, id: TurnId, report: TurnReport) {
        self.publish(session, id, || Event::Turn(report.clone()));
        let waiters = (id, StreamId(0))..=(id, StreamId(u64::MAX));
        for (_, stream) in self.watchers.turns.extract_if(waiters, |_| true) {
            self.batch.direct(stream, Body::Settled(report.clone()));
        }
        self.batch.reports.insert(id, report);
    }
}
