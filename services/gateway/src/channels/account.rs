//! One bot or webhook endpoint: its adapter, its access policy and its health.

use std::{mem, sync::Arc, time::Duration};

use resurgo_core::{ids::DeliveryId, ingress::Policy, limits, refusal::Refused, time::Time};
use resurgo_proto::{self as proto, Admit, Cursor, Ingest, SendOutcome, command::Body};
use resurgo_service::{failpoint, secrets::Redactor};
use tokio::time::{Instant, timeout};

use super::{
    adapter::{Adapter, Cause, Failure, Outgoing},
    health::Health,
    http::Http,
    metrics::Metrics,
};
use crate::link::Link;

pub(super) struct Account {
    pub(super) policy: Policy,
    pub(super) adapter: Arc<dyn Adapter>,
    pub(super) health: Health,
    pub(super) metrics: Metrics,
    /// The longest wait for one answer of the platform.
    pub(super) timeout: Duration,
    link: Link,
    redactor: Redactor,
}

impl Account {
    pub(super) fn new(
        policy: Policy,
        adapter: Arc<dyn Adapter>,
        link: Link,
        redactor: Redactor,
        http: &Http,
    ) -> Self {
        let metrics = Metrics::of(&policy.account);
        let health = Health::new(&policy.account, link.clone(), metrics.healthy.clone());
        Self { policy, adapter, health, metrics, timeout: http.timeout, link, redactor }
    }

    /// For a send together with its fallbacks.
    fn deadline(&self) -> Duration {
        self.timeout * 2
    }

    pub(super) fn name(&self) -> &str {
        &self.policy.account
    }

    /// Words that are safe to log and store, whatever the platform put in its answer.
    pub(super) fn explain(&self, failure: &Failure) -> String {
        let detail = self.redactor.redact(failure.detail.clone());
        limits::clip(&detail, 400).replace(char::is_control, " ")
    }

    /// Commits messages, together with the cursor that passes them if the account has one.
    pub(super) async fn store(
        &self,
        messages: Vec<Admit>,
        epoch: u64,
        cursor: Option<Cursor>,
    ) -> Result<(), Refused> {
        let count = messages.len() as u64;
        let refused = messages.iter().filter(|admit| !admit.refusal.is_empty()).count() as u64;
        if count > 0 {
            failpoint!("channel-before-store");
        }
        let account = self.name().to_owned();
        self.link.ask(Body::Ingest(Ingest { account, epoch, messages, cursor })).await?;
        if count > 0 {
            failpoint!("channel-after-store");
        }
        self.metrics.admitted.inc_by(count - refused);
        self.metrics.refused.inc_by(refused);
        Ok(())
    }

    pub(super) async fn deliver(&self, send: &proto::Send) -> Result<(), Failure> {
        let (Some(route), Some(chunk)) = (&send.route, &send.chunk) else {
            return Err(Failure::refused("the send has no route or no text"));
        };
        let message = Outgoing {
            id: DeliveryId(send.delivery),
            created: Time(send.created_ms),
            chat: route.chat.clone(),
            thread: &route.thread,
            reply_to: &route.message_id,
            chunk,
            plain: false,
        };
        let result =
            if send.verify { self.verify(message).await } else { self.send(message).await };
        result.map_err(|failure| Failure { detail: self.explain(&failure), ..failure })
    }

    async fn verify(&self, message: Outgoing<'_>) -> Result<(), Failure> {
        match timeout(self.deadline(), self.adapter.find(&message)).await {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => Err(Failure::in_doubt("it is not in the chat's history")),
            // Neither another look nor the refusal of this one can prove that it was not sent.
            Ok(Err(failure)) if failure.is_refusal() => Err(Failure::in_doubt(failure.detail)),
            Ok(Err(failure)) => Err(Failure { outcome: SendOutcome::NotSent, ..failure }),
            Err(_) => Err(Failure::not_sent("the chat's history did not load in time")),
        }
    }

    async fn send(&self, message: Outgoing<'_>) -> Result<(), Failure> {
        let started = Instant::now();
        failpoint!("channel-before-send");
        let result = timeout(self.deadline(), self.send_or_simplify(message))
            .await
            .unwrap_or_else(|_| Err(Failure::in_doubt("no answer in time")));
        failpoint!("channel-after-send");

        let outcome = result.as_ref().map_or_else(|f| f.outcome, |()| SendOutcome::Delivered);
        self.metrics.sent(outcome, started.elapsed());
        match &result {
            Ok(()) => self.health.sending(None),
            // One chat's trouble is not the account's.
            Err(failure) if failure.is_refusal() || failure.cause == Cause::RateLimit => {}
            Err(failure) => self.health.sending(Some(self.explain(failure))),
        }
        result
    }

    /// Tries again only after a certain refusal, and once for each thing that can be changed.
    async fn send_or_simplify(&self, mut message: Outgoing<'_>) -> Result<(), Failure> {
        let mut moved = false;
        loop {
            let Err(failure) = self.adapter.send(&message).await else { return Ok(()) };
            match &failure.cause {
                _ if !failure.is_refusal() => return Err(failure),
                Cause::Markup if !message.plain => message.plain = true,
                Cause::Reference if (message.thread, message.reply_to) != ("", "") => {
                    (message.thread, message.reply_to) = ("", "");
                }
                Cause::Moved(chat) if !mem::replace(&mut moved, true) => {
                    // Message ids do not carry over to the new chat.
                    (message.chat, message.reply_to) = (chat.clone(), "");
                }
                _ => return Err(failure),
            }
        }
    }
}
