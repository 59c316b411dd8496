//! Follows the homeserver's `/sync`, and fills the gaps that it leaves. The cursor is `next_batch`.

use std::time::Duration;

use resurgo_core::ingress::{self, Bot, Inbound};
use resurgo_service::{clock, failpoint};
use ruma::{
    RoomId,
    api::client::{
        filter::{FilterDefinition, RoomEventFilter},
        membership::{join_room_by_id, joined_members},
        message::get_message_events,
        sync::sync_events::v3::{self as sync, InvitedRoom, Timeline},
    },
};

use super::{
    Matrix,
    event::{self, Event},
};
use crate::channels::{
    adapter::{Cause, Failure},
    http::patiently,
    inbox::Inbox,
};

const PAGE_SIZE: u32 = 100;
const MOST_PAGES: usize = 100;

impl Matrix {
    pub(super) async fn follow(&self, inbox: &mut Inbox) -> Result<(), Failure> {
        let identity = self.user().await?.to_string();
        let bot = Bot { handle: identity.clone(), identity, display_name: String::new() };
        let mut since = inbox.rewind(&bot);
        // The first sync returns at once, so that the account's health is known.
        let mut wait = Duration::ZERO;
        let mut acknowledging = false;
        loop {
            let mut gaps_end = since.as_deref();
            let batch = match self.sync(since.clone(), wait).await {
                // A server that was restored from a backup no longer knows its own token.
                Err(failure) if since.is_some() && failure.cause == Cause::BadRequest => {
                    inbox.warn("the sync token is refused, so recent events are read", &failure);
                    gaps_end = None;
                    self.sync(None, wait).await?
                }
                batch => batch?,
            };
            if acknowledging {
                failpoint!("channel-after-ack");
            }
            // On a bot's very first sync, all that its rooms hold is history.
            if since.is_some() {
                for (id, room) in &batch.rooms.join {
                    match self.read_room(inbox, &bot, id, &room.timeline, gaps_end).await {
                        Err(failure) if failure.is_refusal() => {
                            inbox.warn("cannot read a room", &failure);
                        }
                        result => result?,
                    }
                }
            }
            for (id, room) in &batch.rooms.invite {
                self.answer_invitation(inbox, &bot, id, room).await;
            }
            acknowledging = inbox.has_messages();
            inbox.commit(&bot, batch.next_batch.clone()).await?;
            if acknowledging {
                failpoint!("channel-before-ack");
            }
            inbox.account.health.receiving(None);
            (since, wait) = (Some(batch.next_batch), self.http.poll_time());
        }
    }

    async fn sync(&self, since: Option<String>, wait: Duration) -> Result<sync::Response, Failure> {
        let mut filter = FilterDefinition::ignore_all();
        // Every room, but of each only the timeline.
        let room = &mut filter.room;
        (room.rooms, room.timeline) = (None, wanted_events());
        for part in [&mut room.state, &mut room.ephemeral, &mut room.account_data] {
            *part = RoomEventFilter::ignore_all();
        }
        let mut request = sync::Request::new();
        (request.filter, request.since, request.timeout) = (Some(filter.into()), since, Some(wait));
        self.call(request).await
    }

    /// Joins only where a listed sender invites. A room that cannot be joined holds up no other.
    async fn answer_invitation(&self, inbox: &Inbox, bot: &Bot, id: &RoomId, room: &InvitedRoom) {
        let mut state = room.invite_state.events.iter().filter_map(Event::parse);
        let sender = state.find(|event| event.invites(bot)).unwrap_or_default().sender;
        if !inbox.account.policy.lists(&sender) {
            tracing::info!(room = %id, sender, "ignoring an unlisted sender's invitation");
            return;
        }
        let join = || self.call(join_room_by_id::v3::Request::new(id.to_owned()));
        if let Err(failure) = patiently(join).await {
            inbox.warn("cannot join a room; invite the bot again", &failure);
        }
    }

    async fn read_room(
        &self,
        inbox: &mut Inbox,
        bot: &Bot,
        id: &RoomId,
        timeline: &Timeline,
        since: Option<&str>,
    ) -> Result<(), Failure> {
        let events = self.newest_first(bot, id, timeline, since).await?;
        let arrivals: Vec<_> = (events.iter().rev())
            // Who an encrypted message is for cannot be told, so only listed senders hear of it.
            .filter(|event| !event.is_encrypted() || inbox.account.policy.lists(&event.sender))
            .filter_map(|event| event.arrival(bot, id.as_str()))
            .collect();
        if arrivals.is_empty() {
            return Ok(());
        }
        let members = self.call(joined_members::v3::Request::new(id.to_owned())).await?.joined;
        let own = members.get(self.user().await?).and_then(|own| own.display_name.clone());
        let bot = Bot { display_name: own.unwrap_or_default(), ..bot.clone() };
        for mut arrival in arrivals {
            let Inbound { sender, direct, .. } = &mut arrival.message;
            *direct = members.keys().all(|member| *member == *sender || *member == bot.identity);
            inbox.add(&bot, arrival).await?;
        }
        Ok(())
    }

    /// The room's events after `since`, with those that a `limited` timeline left out.
    async fn newest_first(
        &self,
        bot: &Bot,
        id: &RoomId,
        timeline: &Timeline,
        since: Option<&str>,
    ) -> Result<Vec<Event>, Failure> {
        let now = clock::now();
        let mut events: Vec<_> = timeline.events.iter().rev().filter_map(Event::parse).collect();
        let mut gap = timeline.prev_batch.clone().filter(|_| timeline.limited);
        for _ in 0..MOST_PAGES {
            if let Some(entry) = events.iter().position(|event| event.lets_in(bot)) {
                events.truncate(entry);
                return Ok(events);
            }
            let far_enough = events.last().is_some_and(|old| ingress::is_history(old.sent(), now));
            let Some(from) = gap.filter(|_| !far_enough) else { return Ok(events) };
            let mut request =
                get_message_events::v3::Request::backward(id.to_owned()).from(from.clone());
            (request.to, request.limit) = (since.map(str::to_owned), PAGE_SIZE.into());
            request.filter = wanted_events();
            let page = patiently(|| self.call(request.clone())).await?;
            events.extend(page.chunk.iter().filter_map(Event::parse));
            gap = page.end.filter(|end| *end != from);
        }
        tracing::warn!(room = %id, "a gap has over {MOST_PAGES} pages; the oldest are skipped");
        Ok(events)
    }
}

fn wanted_events() -> RoomEventFilter {
    let mut filter = RoomEventFilter::default();
    filter.types = Some(event::TYPES.map(String::from).into());
    filter.limit = Some(PAGE_SIZE.into());
    filter
}
