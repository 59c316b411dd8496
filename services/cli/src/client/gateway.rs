//! Calls to a gateway that ride out its restarts, by repeating the same idempotency key.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{bail, ensure};
use resurgo_core::{journal::is_settled, limits::FRAME_BYTES};
use resurgo_proto::{
    ListEntriesRequest, ListEntriesResponse, SendMessageRequest, SendMessageResponse,
    chat_service_client::ChatServiceClient,
};
use resurgo_service::{auth::Bearer, client::Authorized, status::from_status};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, transport::Channel};

use super::{
    Rpc,
    failure::{cause, is_mistrust, unreachable},
};
use crate::output::remark;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A gateway answers within 10 s even while its coordinator is away.
const ATTEMPT: Duration = Duration::from_secs(30);
/// How long to wait for a gateway that has never answered, and so may not exist.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
/// How long to wait for one that has: longer than a drain and a boot.
const OUTAGE: Duration = Duration::from_mins(6);

/// A message with a fresh idempotency key.
pub(crate) fn message(session: &str, text: impl Into<String>) -> SendMessageRequest {
    SendMessageRequest {
        session: session.to_owned(),
        text: text.into(),
        idempotency_key: format!("{:032x}", rand::random::<u128>()),
        ..Default::default()
    }
}

/// Asks for the last `count` entries of `session`.
pub(crate) fn newest(session: &str, count: u32) -> ListEntriesRequest {
    let session = session.to_owned();
    ListEntriesRequest { session, page_size: count, newest: true, ..Default::default() }
}

/// The connection failed, or the service asked for a retry.
pub(super) fn is_transient(status: &Status) -> bool {
    from_status(status).is_retryable()
}

#[derive(Clone)]
pub(crate) struct Gateway {
    chat: ChatServiceClient<Authorized>,
    url: String,
    has_answered: Arc<AtomicBool>,
}

impl Gateway {
    pub(crate) fn new(channel: Channel, bearer: Bearer, url: String) -> Self {
        let chat = ChatServiceClient::with_interceptor(channel, bearer);
        Self {
            chat: chat.max_decoding_message_size(FRAME_BYTES),
            url,
            has_answered: Arc::default(),
        }
    }

    /// The plain client, which repeats nothing.
    pub(crate) fn chat(&self) -> ChatServiceClient<Authorized> {
        self.chat.clone()
    }

    /// Returns once the message is stored.
    pub(crate) async fn submit(
        &self,
        request: &SendMessageRequest,
    ) -> anyhow::Result<SendMessageResponse> {
        self.persist(|| {
            let (mut chat, request) = (self.chat(), request.clone());
            async move { chat.send_message(request).await }
        })
        .await
    }

    /// As [`Self::submit`], but `None` once `cancelled`. A try that is under way is seen through,
    /// so that it cannot arrive after whatever the caller sends next.
    pub(super) async fn submit_unless(
        &self,
        request: &SendMessageRequest,
        cancelled: &CancellationToken,
    ) -> anyhow::Result<Option<SendMessageResponse>> {
        self.persist(|| {
            let (mut chat, request) = (self.chat(), request.clone());
            async move {
                if cancelled.is_cancelled() {
                    return Ok(Response::new(None));
                }
                Ok(chat.send_message(request).await?.map(Some))
            }
        })
        .await
    }

    /// Tries once, and does not tell how that went.
    pub(crate) async fn offer(&self, request: SendMessageRequest) {
        let _ = timeout(ATTEMPT, self.chat().send_message(request)).await;
    }

    /// Returns once the turn that `request` started has settled, however long that takes.
    pub(crate) async fn outcome(
        &self,
        request: &SendMessageRequest,
        accepted: SendMessageResponse,
    ) -> anyhow::Result<SendMessageResponse> {
        let duplicate = accepted.duplicate;
        let mut latest = accepted;
        while !is_settled(latest.status()) {
            let waiting = SendMessageRequest { wait: true, ..request.clone() };
            latest = match self.chat().send_message(waiting).await {
                Err(status) if is_transient(&status) => {
                    // A call that waits has no deadline. One that does not tells how long an
                    // outage has lasted.
                    sleep(RETRY_PAUSE).await;
                    self.submit(request).await?
                }
                answer => answer.rpc()?,
            };
        }
        Ok(SendMessageResponse { duplicate, ..latest })
    }

    pub(crate) async fn entries(
        &self,
        request: &ListEntriesRequest,
    ) -> anyhow::Result<ListEntriesResponse> {
        self.persist(|| {
            let (mut chat, request) = (self.chat(), request.clone());
            async move { chat.list_entries(request).await }
        })
        .await
    }

    /// Hands each page from `request.after` on to `each`.
    pub(crate) async fn each_page(
        &self,
        mut request: ListEntriesRequest,
        mut each: impl FnMut(ListEntriesResponse) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        loop {
            let page = self.entries(&request).await?;
            let next = page
                .entries
                .last()
                .map(|entry| entry.number)
                .filter(|_| page.more && !request.newest);
            each(page)?;
            let Some(after) = next else { return Ok(()) };
            request.after = after;
        }
    }

    /// Repeats `call` through a restart, and says so once.
    pub(super) async fn persist<T, F>(&self, call: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (start, url) = (Instant::now(), &self.url);
        let mut told = false;
        loop {
            let status = match timeout(ATTEMPT, call()).await {
                Ok(Err(status)) if is_transient(&status) => status,
                Ok(answer) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return answer.rpc();
                }
                Err(late) => Status::from_error(late.into()),
            };
            let answered = status.source().is_none();
            let exists = self.has_answered.fetch_or(answered, Ordering::Relaxed) || answered;
            let patience = if exists { OUTAGE } else { FIRST_CONTACT };
            if start.elapsed() > patience || is_mistrust(&status) {
                ensure!(answered, "the gateway at {url} {}", unreachable(&status));
                bail!("gave up after {patience:?}: {}", status.message());
            }
            if !std::mem::replace(&mut told, true) {
                remark!("Waiting for the gateway at {url}: {}", cause(&status));
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
