//! The outbox: a row per chunk, in order per chat, with only each chat's head ever in play.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use resurgo_proto::Route;

use super::{Coordinator, sending::SENDS_IN_FLIGHT};
use crate::{
    ids::{DeliveryId, Epoch, SessionKey, TurnId},
    refusal::Refused,
    render::render,
    state::{Account, Delivery, Purpose, Sending, Turn},
    time::Time,
};

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// Pending and sending rows.
    pub(super) rows: BTreeMap<DeliveryId, Delivery>,
    pub(super) channels: BTreeMap<String, Channel>,
    /// The rows for which a turn waits.
    calls: BTreeSet<(TurnId, DeliveryId)>,
}

/// An account and its share of the rows.
#[derive(Debug, Default)]
pub(super) struct Channel {
    pub(super) account: Account,
    pub(super) problem: String,
    pub(super) chats: BTreeMap<String, Chat>,
    /// The heads that are not being sent, by their next try.
    pub(super) due: BTreeSet<(Time, DeliveryId)>,
    pub(super) sending: BTreeSet<DeliveryId>,
}

#[derive(Debug, Default)]
pub(super) struct Chat {
    /// A row that is being sent goes first, even if an operator has retried an older one.
    pub(super) queue: BTreeSet<(Place, DeliveryId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Sending,
    Pending,
}

impl Place {
    fn of(row: &Delivery) -> (Self, DeliveryId) {
        (if row.state == Sending::Pending { Self::Pending } else { Self::Sending }, row.id)
    }
}

impl Outbox {
    pub(super) fn restore(&mut self, accounts: Vec<Account>, rows: Vec<Delivery>) {
        for account in accounts {
            let channel = self.channel(&account.name);
            channel.account = account;
        }
        rows.into_iter().for_each(|row| self.insert(row));
    }

    pub(super) fn channel(&mut self, name: &str) -> &mut Channel {
        self.channels.entry(name.to_owned()).or_insert_with(|| Channel {
            account: Account { name: name.to_owned(), ..Account::default() },
            ..Channel::default()
        })
    }

    fn insert(&mut self, mut row: Delivery) {
        let (route, place) = (row.route.clone(), Place::of(&row));
        self.index_head(&route, false);
        let channel = self.channel(&route.account);
        let chat = channel.chats.entry(route.chat.clone()).or_default();
        chat.queue.insert(place);
        let goes_next = chat.queue.first() == Some(&place)
            && row.next_try <= row.created_at
            && channel.due.len() < SENDS_IN_FLIGHT;
        if place.0 == Place::Pending && !goes_next {
            // It is read again when its time comes, so a backlog takes little memory.
            row.chunk = None;
        }
        if row.purpose == Purpose::Call {
            self.calls.insert((row.turn, row.id));
        }
        self.rows.insert(row.id, row);
        self.index_head(&route, true);
    }

    fn remove(&mut self, id: DeliveryId) -> Option<Delivery> {
        let route = self.rows.get(&id)?.route.clone();
        self.index_head(&route, false);
        let row = self.rows.remove(&id)?;
        self.calls.remove(&(row.turn, id));
        let chats = &mut self.channel(&route.account).chats;
        if let Some(chat) = chats.get_mut(&route.chat) {
            chat.queue.remove(&Place::of(&row));
            if chat.queue.is_empty() {
                chats.remove(&route.chat);
            }
        }
        self.index_head(&route, true);
        Some(row)
    }

    /// Enters a chat's head in its channel's indexes, or takes it out of them.
    fn index_head(&mut self, route: &Route, enter: bool) {
        let Some(channel) = self.channels.get_mut(&route.account) else { return };
        let head = channel.chats.get(&route.chat).and_then(|chat| chat.queue.first());
        let Some(row) = head.and_then(|(_, id)| self.rows.get(id)) else { return };
        match (row.state, enter) {
            (Sending::Pending, true) => channel.due.insert((row.next_try, row.id)),
            (Sending::Pending, false) => channel.due.remove(&(row.next_try, row.id)),
            (_, true) => channel.sending.insert(row.id),
            (_, false) => channel.sending.remove(&row.id),
        };
    }

    pub(super) fn rows_of_call(&self, turn: TurnId) -> Vec<DeliveryId> {
        let rows = self.calls.range((turn, DeliveryId(0))..=(turn, DeliveryId(u64::MAX)));
        rows.map(|(_, id)| *id).collect()
    }

    pub(super) fn has_warning_for(&self, route: &Route) -> bool {
        let chat = self.channels.get(&route.account).and_then(|it| it.chats.get(&route.chat));
        let mut rows =
            chat.into_iter().flat_map(|chat| &chat.queue).filter_map(|(_, id)| self.rows.get(id));
        rows.any(|row| row.purpose == Purpose::Warning && row.route.thread == route.thread)
    }
}

impl Coordinator {
    /// Queues text for a turn's chat. Says whether there was anything to send, and anywhere.
    pub(super) fn post(&mut self, turn: &Turn, text: &str, purpose: Purpose) -> bool {
        let route = turn.claim.route.clone().map(Arc::new);
        route.is_some_and(|route| self.post_to(&route, &turn.session, turn.id, text, purpose))
    }

    pub(super) fn post_to(
        &mut self,
        route: &Arc<Route>,
        session: &SessionKey,
        turn: TurnId,
        text: &str,
        purpose: Purpose,
    ) -> bool {
        let chunks = render(route.platform(), text);
        let posted = !chunks.is_empty();
        for chunk in chunks {
            let row = Delivery {
                id: DeliveryId(self.new_id()),
                session: session.clone(),
                turn,
                route: route.clone(),
                purpose,
                created_at: self.now,
                chunk: Some(chunk),
                state: Sending::Pending,
                epoch: Epoch::default(),
                next_try: self.now,
                expires_at: self.now + self.settings.delivery_ttl,
                doubt: None,
                detail: String::new(),
            };
            self.store_delivery(row);
        }
        posted
    }

    fn store_delivery(&mut self, row: Delivery) {
        // The row's first version, with its chunk, may not have been committed yet.
        let unsaved =
            self.batch.changes.deliveries.remove(&row.id).flatten().and_then(|it| it.chunk);
        let chunk = row.chunk.clone().or(unsaved);
        self.batch.changes.deliveries.insert(row.id, Some(Delivery { chunk, ..row.clone() }));
        if row.state.is_live() {
            self.outbox.insert(row);
        } else {
            self.batch.dead_letters.insert(row.id, row);
        }
    }

    pub(super) fn update_delivery(&mut self, id: DeliveryId, change: impl FnOnce(&mut Delivery)) {
        if let Some(mut row) =
            self.outbox.remove(id).or_else(|| self.batch.dead_letters.remove(&id))
        {
            change(&mut row);
            self.store_delivery(row);
        }
    }

    pub(super) fn delete_delivery(&mut self, id: DeliveryId) -> Option<Delivery> {
        let row = self.outbox.remove(id).or_else(|| self.batch.dead_letters.remove(&id))?;
        self.batch.changes.deliveries.insert(id, None);
        Some(row)
    }

    /// The turn no longer waits for its rows. What has not been tried is not sent any more.
    pub(super) fn detach_sends(&mut self, turn: TurnId) {
        for id in self.outbox.rows_of_call(turn) {
            match self.outbox.rows.get(&id) {
                Some(Delivery { state: Sending::Pending, doubt: None, .. }) => {
                    drop(self.delete_delivery(id))
                }
                _ => self.update_delivery(id, |row| row.purpose = Purpose::Reply),
            }
        }
    }

    pub(super) fn retry_delivery(&mut self, id: DeliveryId) -> Result<(), Refused> {
        if !self.batch.dead_letters.contains_key(&id) {
            return Err(Refused::not_found(format!("there is no dead or unknown delivery {id}")));
        }
        let (now, ttl) = (self.now, self.settings.delivery_ttl);
        self.update_delivery(id, |row| {
            (row.state, row.doubt, row.next_try, row.expires_at) =
                (Sending::Pending, None, now, now + ttl);
        });
        Ok(())
    }

    pub(super) fn drop_delivery(&mut self, id: DeliveryId) -> Result<(), Refused> {
        match self.outbox.rows.get(&id).map(|row| row.state) {
            Some(Sending::By { .. }) => {
                return Err(Refused::invalid(format!("{id} is being sent; try again")));
            }
            Some(_) => self.give_up(id, "an operator dropped it".to_owned()),
            None => {}
        }
        let dropped = self.delete_delivery(id).map(drop);
        dropped.ok_or_else(|| Refused::not_found(format!("there is no delivery {id}")))
    }

    pub(super) fn erase_deliveries_of(&mut self, session: &SessionKey) {
        let rows = self.outbox.rows.values().chain(self.batch.dead_letters.values());
        for id in BTreeSet::from_iter(rows.filter(|row| row.session == *session).map(|row| row.id))
        {
            self.delete_delivery(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(id: u64, chat: u64) -> Delivery {
        Delivery {
            id: DeliveryId(id),
            session: "session".into(),
            turn: TurnId(id),
            route: Arc::new(Route { chat: chat.to_string(), ..Route::default() }),
            purpose: Purpose::Reply,
            created_at: Time(0),
            chunk: Some(resurgo_proto::Chunk::default()),
            state: Sending::Pending,
            epoch: Epoch::default(),
            next_try: Time(0),
            expires_at: Time(1),
            doubt: None,
            detail: String::new(),
        }
    }

    #[test]
    fn a_backlog_keeps_only_the_text_that_goes_next_and_only_each_chats_head_is_due() {
        let mut outbox = Outbox::default();
        (0..10_000).for_each(|id| outbox.insert(row(id, id % 1000)));
        assert_eq!(outbox.rows.values().filter(|row| row.chunk.is_some()).count(), SENDS_IN_FLIGHT);

        outbox.remove(DeliveryId(0));
        let due = outbox.channel("").due.iter().map(|(_, id)| id.0);
        assert!(due.eq(1..=1000));
    }
}
