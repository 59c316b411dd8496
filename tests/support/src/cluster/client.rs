//! A gRPC client with the calls that tests make most.

use anyhow::{Result, ensure};
use resurgo_proto::{
    Entry, GetSessionRequest, GetSessionResponse, ListEntriesRequest, Notice, NoticeKind,
    SendMessageRequest, SendMessageResponse, SessionState, WatchSessionRequest,
    WatchSessionResponse, admin_service_client::AdminServiceClient,
    chat_service_client::ChatServiceClient, entry::Body,
};
use tonic::{
    Code, Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use crate::wait::eventually;

pub type ChatClient = ChatServiceClient<InterceptedService<Channel, Authorization>>;
pub type AdminClient = AdminServiceClient<InterceptedService<Channel, Authorization>>;

#[derive(Clone)]
pub struct Authorization(AsciiMetadataValue);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// Connects on first use, and again after a break. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    authorization: Authorization,
}

/// A message that does not wait for its turn.
pub fn request(session: &str, text: &str, key: &str) -> SendMessageRequest {
    SendMessageRequest {
        session: session.to_owned(),
        text: text.to_owned(),
        idempotency_key: key.to_owned(),
        ..SendMessageRequest::default()
    }
}

/// The texts of the notices of one kind.
pub fn notices(entries: &[Entry], wanted: NoticeKind) -> Vec<&str> {
    let texts = entries.iter().filter_map(|entry| match &entry.body {
        Some(Body::Notice(notice @ Notice { text, .. })) if notice.kind() == wanted => {
            Some(&**text)
        }
        _ => None,
    });
    texts.collect()
}

impl Client {
    pub fn new(url: &str, token: &str) -> Self {
        Self::over(Endpoint::from_shared(url.to_owned()).expect("a URL").connect_lazy(), token)
    }

    pub fn over(channel: Channel, token: &str) -> Self {
        let authorization = Authorization(format!("Bearer {token}").parse().expect("plain text"));
        Self { channel, authorization }
    }

    pub fn chat(&self) -> ChatClient {
        ChatServiceClient::with_interceptor(self.channel.clone(), self.authorization.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> AdminClient {
        AdminServiceClient::with_interceptor(self.channel.clone(), self.authorization.clone())
    }

    /// One call, with no retry.
    pub async fn call(&self, request: SendMessageRequest) -> Result<SendMessageResponse, Status> {
        Ok(self.chat().send_message(request).await?.into_inner())
    }

    /// Repeats the call while it fails as a crash makes it fail. A refusal comes back as a
    /// [`Status`] inside the error.
    pub async fn insist(&self, request: SendMessageRequest) -> Result<SendMessageResponse> {
        let attempt = async || match self.call(request.clone()).await {
            Err(status) if is_outage(&status) => Err(status.into()),
            answer => Ok(answer),
        };
        Ok(eventually(&format!("an answer in {}", request.session), attempt).await??)
    }

    /// Returns once the message is acknowledged.
    pub async fn send(&self, session: &str, text: &str, key: &str) -> Result<SendMessageResponse> {
        self.insist(request(session, text, key)).await
    }

    /// Returns once the turn has settled. With a key that was sent before, it waits for that turn.
    pub async fn ask(&self, session: &str, text: &str, key: &str) -> Result<SendMessageResponse> {
        self.insist(SendMessageRequest { wait: true, ..request(session, text, key) }).await
    }

    /// The whole transcript, with what `/new` has archived.
    pub async fn entries(&self, session: &str) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let request = ListEntriesRequest {
                session: session.to_owned(),
                after: entries.last().map_or(0, |last| last.number),
                page_size: 1000,
                include_archived: true,
                ..ListEntriesRequest::default()
            };
            let page = self.chat().list_entries(request).await?.into_inner();
            entries.extend(page.entries);
            if !page.more {
                return Ok(entries);
            }
        }
    }

    pub async fn watch(
        &self,
        session: &str,
        after: Option<u64>,
    ) -> Result<Streaming<WatchSessionResponse>> {
        let request = WatchSessionRequest { session: session.to_owned(), after };
        Ok(self.chat().watch_session(request).await?.into_inner())
    }

    /// A session's state, turns and recovery events.
    pub async fn explain(&self, session: &str) -> Result<GetSessionResponse> {
        let request = GetSessionRequest { session: session.to_owned() };
        Ok(self.admin().get_session(request).await?.into_inner())
    }

    pub async fn wait_for_state(
        &self,
        session: &str,
        wanted: SessionState,
    ) -> Result<GetSessionResponse> {
        let attempt = async || {
            let explained = self.explain(session).await?;
            let state = explained.session.as_ref().map(|session| session.state());
            ensure!(state == Some(wanted), "it is {state:?}");
            Ok(explained)
        };
        eventually(&format!("{session} to be {wanted:?}"), attempt).await
    }
}

/// A broken connection shows as any of several codes, and only then has a transport error as its
/// source.
fn is_outage(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}
