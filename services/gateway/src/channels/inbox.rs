//! Gathers one lease's inbound messages, and commits them together with their cursor.

use std::{mem, sync::Arc, time::Duration};

use prost::Message;
use resurgo_core::{
    ingress::{self, Bot, Inbound},
    limits::{IMAGE_BYTES, recognise_image},
    time::Time,
};
use resurgo_proto::{Admit, Cursor, Image, Lease};
use resurgo_service::clock;
use tokio::time::{Instant, timeout, timeout_at};

use super::{account::Account, adapter::Failure, http};

pub(super) const UNSUPPORTED_MEDIA: &str = "I can read only text and photos, so I skipped that.";
const IMAGES_TOO_LARGE: &str = "That is over the limit of 10 MiB of images; send a smaller one.";
const IMAGE_UNAVAILABLE: &str = "I could not fetch that image; please send it again.";

const BATCH_MESSAGES: usize = 100;
const BATCH_BYTES: usize = IMAGE_BYTES;
/// A cursor that has passed nothing of interest is stored no more often than this.
const IDLE_COMMIT: Duration = Duration::from_secs(60);

/// A message as an adapter found it.
pub(super) struct Arrival {
    pub(super) message: Inbound,
    pub(super) sent: Time,
    /// What [`super::adapter::Adapter::download`] needs for each of its images.
    pub(super) files: Vec<String>,
}

pub(super) struct Inbox {
    pub(super) account: Arc<Account>,
    pub(super) epoch: u64,
    cursor: Option<Cursor>,
    stored_at: Option<Instant>,
    batch: Vec<Admit>,
    batch_bytes: usize,
}

impl Inbox {
    pub(super) fn new(account: Arc<Account>, lease: &Lease) -> Self {
        let (epoch, cursor) = (lease.epoch, lease.cursor.clone());
        Self { account, epoch, cursor, stored_at: None, batch: Vec::new(), batch_bytes: 0 }
    }

    /// Drops what was not committed, and says where to go on. Another bot's cursor means nothing.
    pub(super) fn rewind(&mut self, bot: &Bot) -> Option<String> {
        (self.batch, self.batch_bytes) = (Vec::new(), 0);
        self.cursor.take_if(|cursor| cursor.identity != bot.identity);
        self.cursor.as_ref().map(|cursor| cursor.position.clone())
    }

    pub(super) async fn add(&mut self, bot: &Bot, arrival: Arrival) -> Result<(), Failure> {
        let Arrival { mut message, sent, files } = arrival;
        let Account { policy, metrics, .. } = &*self.account;
        if ingress::is_history(sent, clock::now()) {
            metrics.ignored.inc();
            return Ok(());
        }
        if message.unreadable.is_none() && policy.welcomes(bot, &message) {
            match self.download(&files).await {
                Ok(images) => message.images = images,
                Err(reason) => message.unreadable = Some(reason.to_owned()),
            }
        }
        let Some(admit) = policy.admit(bot, message) else {
            metrics.ignored.inc();
            return Ok(());
        };
        self.batch_bytes += admit.encoded_len();
        self.batch.push(admit);
        // The old cursor goes with a part of a batch, so that the lease fences that write too.
        match self.cursor.clone() {
            Some(cursor) if self.is_full() => self.store(cursor).await,
            _ => Ok(()),
        }
    }

    /// Once this returns, everything up to `position` may be acknowledged.
    pub(super) async fn commit(&mut self, bot: &Bot, position: String) -> Result<(), Failure> {
        let cursor = Cursor { identity: bot.identity.clone(), position };
        if self.batch.is_empty() && self.stored_at.is_some_and(|at| at.elapsed() < IDLE_COMMIT) {
            self.cursor = Some(cursor);
            return Ok(());
        }
        self.store(cursor).await
    }

    pub(super) fn has_messages(&self) -> bool {
        !self.batch.is_empty()
    }

    fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_MESSAGES || self.batch_bytes >= BATCH_BYTES
    }

    async fn store(&mut self, cursor: Cursor) -> Result<(), Failure> {
        self.batch_bytes = 0;
        self.account.store(mem::take(&mut self.batch), self.epoch, Some(cursor.clone())).await?;
        (self.cursor, self.stored_at) = (Some(cursor), Some(Instant::now()));
        Ok(())
    }

    /// An image that cannot be had gets its sender a line. The account's later messages wait
    /// meanwhile, so all tries share one deadline, and a download that does not begin is given up.
    async fn download(&self, files: &[String]) -> Result<Vec<Image>, &'static str> {
        let mut images = Vec::new();
        let mut room = IMAGE_BYTES;
        let deadline = Instant::now() + self.account.timeout;
        let late = |_| Failure::refused("it did not come in time");
        for file in files {
            let fetch = || async move {
                let start = timeout(self.account.timeout / 3, self.account.adapter.download(file));
                http::read(http::successful(start.await.map_err(late)??)?, room).await
            };
            let fetched = timeout_at(deadline, http::patiently(fetch)).await;
            let data = fetched.map_err(late).flatten().map_err(|failure| {
                self.warn("cannot fetch an image", &failure);
                IMAGE_UNAVAILABLE
            })?;
            let data = data.ok_or(IMAGES_TOO_LARGE)?;
            room -= data.len();
            images.push(recognise_image(data.into()).ok_or(UNSUPPORTED_MEDIA)?);
        }
        Ok(images)
    }

    /// Logs a failure that the account can go on without.
    pub(super) fn warn(&self, what: &str, failure: &Failure) {
        let reason = self.account.explain(failure);
        tracing::warn!(account = self.account.name(), reason, "{what}");
    }
}
