//! Someone who watches sessions through every gateway, and must miss no entry while a stream lasts.

use resurgo_proto::{SessionEvent, Subscription, command::Body, watch_session_response::Event};

use super::{Pid, World};

impl World {
    pub(super) fn watch_again(&mut self, pid: Pid) {
        self.gateway(pid).watched_through.clear();
        for session in self.watched {
            let subscription = Subscription { session: (*session).to_owned(), watched: true };
            self.tell(pid, Body::Subscribe(subscription));
        }
    }

    pub(super) fn on_event(&mut self, pid: Pid, SessionEvent { session, event, .. }: SessionEvent) {
        let Some(Event::Entry(entry)) = event.and_then(|event| event.event) else { return };
        let before = self.gateway(pid).watched_through.insert(session, entry.number);
        // A session that was deleted counts from 1 again.
        let follows = before.is_none_or(|before| [1, before + 1].contains(&entry.number));
        assert!(follows, "a watcher got entry {} after {before:?}", entry.number);
    }
}
