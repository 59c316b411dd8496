//! Fans a session's events out to its watchers on this gateway. Nobody waits for a slow one.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use prost::Message;
use resurgo_core::limits::MIB;
use resurgo_proto::{SessionEvent, Subscription, command::Body};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{link::Link, lock};

/// A watcher that falls further behind reads the entries that it missed, and loses the deltas.
const BACKLOG: usize = 1024;
/// So does one for which this much waits, in events from the coordinator.
const BACKLOG_BYTES: usize = 32 * MIB;

#[derive(Clone)]
pub(crate) enum News {
    Event {
        event: Arc<SessionEvent>,
        local: bool,
        /// Its share of the backlog's bytes, until every watcher has had it.
        _room: Option<Arc<OwnedSemaphorePermit>>,
    },
    /// An event found no room.
    Missed,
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
    here: HashMap<String, Feed>,
    elsewhere: HashSet<String>,
}

struct Feed {
    watchers: Vec<mpsc::Sender<News>>,
    room: Arc<Semaphore>,
}

impl Feed {
    /// The last place in a watcher's backlog says that it has missed something.
    fn send(&self, news: &News) {
        for watcher in &self.watchers {
            let _ =
                watcher.try_send(if watcher.capacity() > 1 { news.clone() } else { News::Missed });
        }
    }
}

/// Keeps a session's events coming until it is dropped.
pub(crate) struct Watch {
    pub(crate) news: mpsc::Receiver<News>,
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
        let feed = here.entry(session.to_owned()).or_insert_with(|| Feed {
            watchers: Vec::new(),
            room: Arc::new(Semaphore::new(BACKLOG_BYTES)),
        });
        let (watcher, news) = mpsc::channel(BACKLOG);
        feed.watchers.push(watcher);
        Watch { news, _interest: Interest { watches: self.clone(), session: session.to_owned() } }
    }

    /// Passes on an event from the coordinator.
    pub(crate) fn deliver(&self, event: SessionEvent) {
        if let Some(feed) = lock(&self.state).here.get(&event.session) {
            let bytes = event.encoded_len().try_into().unwrap_or(u32::MAX);
            feed.send(&match feed.room.clone().try_acquire_many_owned(bytes) {
                Ok(room) => News::Event {
                    event: Arc::new(event),
                    local: false,
                    _room: Some(Arc::new(room)),
                },
                Err(_) => News::Missed,
            });
        }
    }

    /// Passes on a delta or a discard of a turn that runs here. It is made only if someone watches.
    pub(crate) fn stream(&self, session: &str, event: impl Fn() -> SessionEvent) {
        let state = lock(&self.state);
        if let Some(feed) = state.here.get(session) {
            feed.send(&News::Event { event: Arc::new(event()), local: true, _room: None });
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
        state.here.values().for_each(|feed| feed.send(&News::NewStream));
    }

    /// Ends every watch.
    pub(crate) fn close(&self) {
        lock(&self.state).here.clear();
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let here = &mut lock(&self.watches.state).here;
        let Some(Feed { watchers, .. }) = here.get_mut(&self.session) else { return };
        watchers.retain(|watcher| !watcher.is_closed());
        if watchers.is_empty() {
            here.remove(&self.session);
            let session = std::mem::take(&mut self.session);
            // Under the lock, so that it cannot overtake the next watcher's subscription.
            self.watches.link.tell(Body::Subscribe(Subscription { session, watched: false }));
        }
    }
}
