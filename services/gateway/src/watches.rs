//! Fans a session's events out to its watchers on this gateway. Nobody waits for a slow one.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use resurgo_proto::{SessionEvent, Subscription, command::Body};
use tokio::sync::broadcast;

use crate::{link::Link, lock};

/// A watcher that falls further behind reads the entries that it missed, and loses the deltas.
const BACKLOG: usize = 1024;

#[derive(Clone)]
pub(crate) enum News {
    Event {
        event: Arc<SessionEvent>,
        local: bool,
    },
    /// The stream to the coordinator is a new one, so events may have been missed.
    NewStream,
}

#[derive(Clone)]
pub(crate) struct Watches {
    link: Link,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    here: HashMap<String, broadcast::Sender<News>>,
    elsewhere: HashSet<String>,
}

/// Keeps a session's events coming until it is dropped.
pub(crate) struct Watch {
    pub(crate) news: broadcast::Receiver<News>,
    _interest: Interest,
}

/// Dropped after the receiver, so that it can tell whether any are left.
struct Interest {
    watches: Watches,
    session: String,
}

impl Watches {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, state: Arc::default() }
    }

    /// The caller then subscribes at the coordinator, and again after each `News::NewStream`.
    pub(crate) fn watch(&self, session: &str) -> Watch {
        let here = &mut lock(&self.state).here;
        let news =
            here.entry(session.to_owned()).or_insert_with(|| broadcast::Sender::new(BACKLOG));
        Watch {
            news: news.subscribe(),
            _interest: Interest { watches: self.clone(), session: session.to_owned() },
        }
    }

    /// Passes on an event from the coordinator.
    pub(crate) fn deliver(&self, event: SessionEvent) {
        if let Some(news) = lock(&self.state).here.get(&event.session) {
            drop(news.send(News::Event { event: Arc::new(event), local: false }));
        }
    }

    /// Passes on a delta or a discard of a turn that runs here. It is made only if someone watches.
    pub(crate) fn stream(&self, session: &str, event: impl Fn() -> SessionEvent) {
        let state = lock(&self.state);
        if let Some(news) = state.here.get(session) {
            drop(news.send(News::Event { event: Arc::new(event()), local: true }));
        }
        if state.elsewhere.contains(session) {
            self.link.relay(event());
        }
    }

    pub(crate) fn set_watched_elsewhere(&self, Subscription { session, watched }: Subscription) {
        let elsewhere = &mut lock(&self.state).elsewhere;
        if watched {
            elsewhere.insert(session);
        } else {
            elsewhere.remove(&session);
        }
    }

    pub(crate) fn on_new_stream(&self) {
        let mut state = lock(&self.state);
        state.elsewhere.clear();
        state.here.values().for_each(|news| drop(news.send(News::NewStream)));
    }

    /// Ends every watch.
    pub(crate) fn close(&self) {
        lock(&self.state).here.clear();
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let here = &mut lock(&self.watches.state).here;
        if here.get(&self.session).is_some_and(|news| news.receiver_count() == 0) {
            here.remove(&self.session);
            let session = std::mem::take(&mut self.session);
            // Under the lock, so that it cannot overtake the next watcher's subscription.
            self.watches.link.tell(Body::Subscribe(Subscription { session, watched: false }));
        }
    }
}
