//! Trying a delivery, and what each outcome leads to. A send in doubt is never blindly repeated.

use std::time::Duration;

use resurgo_proto::{
    CallOutcome, Delivered, Mirror, Send, SendOutcome, SendReport, Settlement, directive,
    entry::Body,
};

use super::{Coordinator, outbox::Channel};
use crate::{
    catalog::{SendArguments, arguments},
    ids::{BootId, DeliveryId, Epoch, TurnId},
    limits::excerpt,
    notices,
    state::{Delivery, Doubt, Purpose, Sending, TurnState, Wait},
    time::{Time, millis},
};

/// How many chats of one account are sent to at once.
pub(super) const SENDS_IN_FLIGHT: usize = 256;
/// A platform's history can lag behind a send, so it is searched more than once.
const HISTORY_SEARCHES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// What may be done with a row whose time has come.
enum Move {
    Send,
    Search,
    GiveUp,
}

impl Coordinator {
    /// The holder of a channel that may start another send.
    fn sender(&self, channel: &Channel) -> Option<BootId> {
        let holder = channel.account.holder?;
        let connected = self.boots.get(&holder)?.stream.is_some();
        let stays = || self.next_holder(&channel.account).is_none();
        (connected && channel.sending.len() < SENDS_IN_FLIGHT && stays()).then_some(holder)
    }

    pub(super) fn next_send(&self) -> Option<Time> {
        let open = self.outbox.channels.values().filter(|channel| self.sender(channel).is_some());
        open.filter_map(|channel| channel.due.first()).map(|(at, _)| *at).min()
    }

    pub(super) fn due_sends(&self, now: Time) -> impl Iterator<Item = DeliveryId> {
        let open = self.outbox.channels.values().filter(|channel| self.sender(channel).is_some());
        open.flat_map(move |channel| {
            let due = channel.due.iter().take_while(move |(at, _)| *at <= now);
            due.take(SENDS_IN_FLIGHT - channel.sending.len()).map(|(_, id)| *id)
        })
    }

    pub(super) fn start_sends(&mut self) {
        for id in Vec::from_iter(self.due_sends(self.now)) {
            let Some(row) = self.outbox.rows.get(&id) else { continue };
            let sender =
                self.outbox.channels.get(&row.route.account).and_then(|it| self.sender(it));
            let Some(boot) = sender else { continue };
            match self.next_move(row, boot) {
                Move::GiveUp if row.doubt.is_some() => self.give_up(id, row.detail.clone()),
                Move::GiveUp => self.give_up(id, format!("it expired unsent. {}", row.detail)),
                _ if row.chunk.is_some() => {
                    let since = self.now;
                    self.update_delivery(id, |row| {
                        row.state = Sending::By { boot, since };
                        row.epoch.raise();
                    });
                    self.offer_send(id);
                }
                _ if self.batch.looked_up.deliveries.contains(&id)
                    && !self.batch.changes.deliveries.contains_key(&id) =>
                {
                    self.give_up(id, "its text cannot be read".to_owned());
                }
                // The next batch reads its chunk.
                _ => {}
            }
        }
    }

    fn next_move(&self, row: &Delivery, boot: BootId) -> Move {
        let account = self.boots.get(&boot).and_then(|boot| boot.account(&row.route.account));
        let (Some(account), true) = (account, self.now < row.expires_at) else {
            return Move::GiveUp;
        };
        let Some(doubt) = row.doubt else { return Move::Send };
        let in_window = self.now.since(doubt.since) < millis(account.window_ms);
        match account.settlement() {
            Settlement::ByKey if in_window => Move::Send,
            Settlement::ByHistory if in_window && doubt.count <= HISTORY_SEARCHES => Move::Search,
            // Two warnings do less harm than none.
            _ if row.purpose == Purpose::Warning
                && doubt.count == searches(account.settlement()) + 1 =>
            {
                Move::Send
            }
            _ => Move::GiveUp,
        }
    }

    pub(super) fn offer_send(&mut self, id: DeliveryId) {
        let Some(row @ Delivery { state: Sending::By { boot, .. }, .. }) =
            self.outbox.rows.get(&id)
        else {
            return;
        };
        let verify = match self.next_move(row, *boot) {
            Move::Send => false,
            Move::Search => true,
            // Its time ran out while the offer was on its way, and the gateway never began it.
            Move::GiveUp => return self.update_delivery(id, |row| row.state = Sending::Pending),
        };
        let send = Send {
            delivery: id.0,
            epoch: row.epoch.0,
            route: Some(row.route.as_ref().clone()),
            chunk: row.chunk.clone(),
            verify,
            created_ms: row.created_at.0,
        };
        self.direct(*boot, directive::Body::Send(send));
    }

    pub(super) fn on_send_report(&mut self, boot: BootId, report: SendReport) {
        let id = DeliveryId(report.delivery);
        // A receipt is true however late it comes.
        if report.outcome() == SendOutcome::Delivered {
            return self.on_delivered(id);
        }
        let current = |row: &&Delivery| {
            row.epoch == Epoch(report.epoch)
                && matches!(row.state, Sending::By { boot: by, .. } if by == boot)
        };
        let Some(row) = self.outbox.rows.get(&id).filter(current) else { return };
        let backoff = FIRST_BACKOFF.saturating_mul(1 << row.epoch.0.clamp(1, 16).saturating_sub(1));
        let wait = backoff.min(LONGEST_BACKOFF).max(millis(report.retry_after_ms));
        let (next_try, detail) = (row.expires_at.min(self.now + wait), excerpt(&report.detail));
        match report.outcome() {
            SendOutcome::NotSent => self.update_delivery(id, |row| {
                (row.state, row.next_try, row.detail) = (Sending::Pending, next_try, detail);
            }),
            SendOutcome::Refused => self.give_up(id, detail),
            _ => self.doubt(id, detail, next_try),
        }
    }

    pub(super) fn doubt(&mut self, id: DeliveryId, detail: String, next_try: Time) {
        self.update_delivery(id, |row| {
            if let Sending::By { since, .. } = row.state {
                row.doubt.get_or_insert(Doubt { since, count: 0 }).count += 1;
            }
            (row.state, row.next_try, row.detail) = (Sending::Pending, next_try, detail);
        });
    }

    fn waits_for_send(&self, row: &Delivery) -> Option<TurnId> {
        let turn = self.turns.get(&row.turn).filter(|_| row.purpose == Purpose::Call)?;
        (turn.state == TurnState::Waiting(Wait::Send)).then_some(turn.id)
    }

    /// Only the last row of the call for which its own turn waits completes anything.
    fn on_delivered(&mut self, id: DeliveryId) {
        let Some(row) = self.delete_delivery(id) else { return };
        let delivered = Delivered {
            turn_id: row.turn.to_string(),
            account: row.route.account.clone(),
            time_ms: self.now.0,
            tries: row.epoch.0,
        };
        self.batch.changes.delivered.insert((row.turn, id), delivered);
        let waiter = self.waits_for_send(&row);
        let Some(id) = waiter.filter(|turn| self.outbox.rows_of_call(*turn).is_empty()) else {
            return;
        };
        let turn = self.turn(id);
        let Some(call) = turn.progress.current().map(|open| open.call.clone()) else { return };
        let Ok(SendArguments { text, terminal }) = arguments(&call.arguments) else { return };
        let mirror = Mirror {
            text,
            call_id: call.id.clone(),
            source_message_id: turn
                .claim
                .route
                .as_ref()
                .map(|it| it.message_id.clone())
                .unwrap_or_default(),
            terminal: terminal == Some(true),
        };
        let result = turn.progress.result(&call, CallOutcome::Done, "Delivered.".to_owned());
        self.append(id, result);
        self.append_step(id, Body::Mirror(mirror));
    }

    /// Holds a row as a dead letter, or as unknown if an earlier try may have arrived.
    pub(super) fn give_up(&mut self, id: DeliveryId, detail: String) {
        let Some(row) = self.outbox.rows.get(&id).cloned() else { return };
        let state = if row.doubt.is_some() { Sending::Unknown } else { Sending::Dead };
        self.update_delivery(id, |held| {
            (held.state, held.detail) = (state, detail.clone());
            if held.purpose == Purpose::Call {
                held.purpose = Purpose::Reply;
            }
        });
        match (self.waits_for_send(&row), state) {
            (Some(turn), Sending::Unknown) => {
                self.detach_sends(turn);
                self.interrupt(turn, self.now);
            }
            (Some(turn), _) => {
                self.detach_sends(turn);
                let output =
                    format!("The message, or the rest of a long one, was not delivered: {detail}");
                self.finish_call(turn, CallOutcome::Failed, output);
            }
            (None, Sending::Unknown)
                if row.purpose != Purpose::Warning && !self.outbox.has_warning_for(&row.route) =>
            {
                self.post_to(
                    &row.route,
                    &row.session,
                    row.turn,
                    notices::REPLY_MAY_BE_MISSING,
                    Purpose::Warning,
                );
            }
            (None, _) => {}
        }
    }
}

/// How many searches follow a send in doubt.
fn searches(settlement: Settlement) -> u32 {
    if settlement == Settlement::ByHistory { HISTORY_SEARCHES } else { 0 }
}
