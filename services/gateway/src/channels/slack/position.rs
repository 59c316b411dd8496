//! The cursor: from when a new socket must read the history, and what it may skip there.

use std::collections::BTreeSet;

use resurgo_core::{ingress::Bot, time::Time};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::channels::{
    adapter::Failure,
    inbox::{Arrival, Inbox},
};

/// Beyond these, only its key shows a message to be a repeat.
const REMEMBERED: usize = 100;

#[derive(Deserialize, Serialize)]
pub(super) struct Position {
    since_ms: i64,
    /// The time and id of each message since then. The history is read with an overlap, and a key
    /// no longer stops a message once its session is deleted or its sender has been listed.
    handled: BTreeSet<(i64, String)>,
}

impl Position {
    pub(super) fn at(since: Time) -> Self {
        Self { since_ms: since.0, handled: BTreeSet::new() }
    }

    pub(super) fn since(&self) -> Time {
        Time(self.since_ms)
    }

    pub(super) fn advance(&mut self, since: Time) {
        self.since_ms = self.since_ms.max(since.0);
    }

    /// Adds a message to `inbox`, unless it has been handled.
    pub(super) async fn add(
        &mut self,
        inbox: &mut Inbox,
        bot: &Bot,
        arrival: Arrival,
    ) -> Result<(), Failure> {
        if self.handled.insert((arrival.sent.0, arrival.message.id.clone())) {
            inbox.add(bot, arrival).await?;
        }
        Ok(())
    }

    pub(super) async fn commit(&mut self, inbox: &mut Inbox, bot: &Bot) -> Result<(), Failure> {
        self.handled.retain(|(sent_ms, _)| *sent_ms >= self.since_ms);
        while self.handled.len() > REMEMBERED {
            self.handled.pop_first();
        }
        inbox.commit(bot, json!(self).to_string()).await
    }
}
