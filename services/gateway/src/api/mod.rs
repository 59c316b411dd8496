//! What clients can ask of a gateway. gRPC, the web chat and the HTTP endpoint all call `Chat`.

mod grpc;
mod watch;

use std::sync::Arc;

use prost::Message;
use resurgo_core::{limits, refusal::Refused};
use resurgo_proto::{
    Admit, Bytes, Claim, Input, ListEntriesRequest, ListEntriesResponse, ReplyMode, Role,
    SendMessageRequest, SendMessageResponse, Source, TurnReport, WatchSessionRequest,
};
use resurgo_service::{auth::TokenRole, failpoint, telemetry};
use sha2::{Digest, Sha256};
use tonic::transport::Channel;
use tracing::Instrument;

pub(crate) use self::grpc::routes as grpc_routes;
use self::watch::{Events, Watcher};
use crate::agent::Agent;

#[derive(Clone)]
pub(crate) struct Chat {
    agent: Arc<Agent>,
    /// The boot of a standalone run.
    standalone: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) role: Role,
    pub(crate) traceparent: Option<&'a str>,
}

/// A turn that has been admitted, and what happens in its session from then on.
pub(crate) struct Followed {
    pub(crate) turn_id: String,
    pub(crate) duplicate: bool,
    /// The first is the turn's report.
    pub(crate) events: Events,
}

/// The tokens that may chat.
pub(crate) const CHAT_TOKENS: &[TokenRole] = &[TokenRole::Admin, TokenRole::Chat];

pub(crate) fn role_of(token: TokenRole) -> Role {
    match token {
        TokenRole::Admin => Role::Admin,
        TokenRole::Chat => Role::Chat,
        TokenRole::Peer => Role::Unspecified,
    }
}

impl Chat {
    pub(crate) fn new(agent: Arc<Agent>, standalone: Option<u64>) -> Self {
        Self { agent, standalone }
    }

    pub(crate) async fn send(
        &self,
        caller: Caller<'_>,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Refused> {
        let (TurnReport { turn_id, status, reply, usage }, duplicate) =
            self.admit(caller, request).await?;
        Ok(SendMessageResponse { turn_id, status, reply, duplicate, usage })
    }

    /// Also says whether an earlier call started the turn.
    async fn admit(
        &self,
        caller: Caller<'_>,
        request: SendMessageRequest,
    ) -> Result<(TurnReport, bool), Refused> {
        let span = tracing::info_span!("send_message");
        let admit = self.admission(
            caller.role,
            telemetry::start_trace(&span, caller.traceparent),
            request,
        )?;
        failpoint!("gateway.before_admit");
        let admitted = self.agent.link.admit(admit).instrument(span).await?;
        failpoint!("gateway.before_answer");
        Ok(admitted)
    }

    fn admission(
        &self,
        role: Role,
        traceparent: String,
        mut request: SendMessageRequest,
    ) -> Result<Admit, Refused> {
        if !request.model.is_empty() && !self.agent.models.knows(&request.model) {
            let (model, known) = (limits::clip(&request.model, 100), self.models().join(", "));
            return Err(Refused::invalid(format!(
                "no model {model:?} is configured; use one of {known}"
            )));
        }
        let nonce = rand::random();
        let key = match std::mem::take(&mut request.idempotency_key) {
            key if key.is_empty() => format!("{:032x}", rand::random::<u128>()),
            key => key,
        };
        let wait = std::mem::take(&mut request.wait);
        // What is left of the request is its content.
        let fingerprint = Bytes::copy_from_slice(&Sha256::digest(request.encode_to_vec())[..16]);
        let SendMessageRequest { session, text, images, model, context, client_resumes, .. } =
            request;
        let source = match self.standalone {
            Some(_) => Source::Standalone,
            None if client_resumes => Source::Acp,
            None => Source::Api,
        };
        let claim = Claim {
            source: source.into(),
            requester: if role == Role::Admin { "admin" } else { "chat" }.to_owned(),
            role: role.into(),
            reply_mode: ReplyMode::Auto.into(),
            direct: true,
            model,
            context,
            traceparent,
            pinned_boot: self.standalone.unwrap_or_default(),
            ..Claim::default()
        };
        let input = Some(Input { text, images, ..Input::default() });
        let admit = Admit {
            session,
            key,
            fingerprint,
            nonce,
            input,
            claim: Some(claim),
            wait,
            refusal: String::new(),
        };
        limits::check_admit(&admit).map(|()| admit)
    }

    pub(crate) async fn list(
        &self,
        role: Role,
        request: ListEntriesRequest,
    ) -> Result<ListEntriesResponse, Refused> {
        limits::check_session_key(&request.session)?;
        self.agent.link.read_entries(role, request).await
    }

    /// It is subscribed by the time that it returns.
    pub(crate) async fn watch(
        &self,
        role: Role,
        request: WatchSessionRequest,
    ) -> Result<Events, Refused> {
        limits::check_session_key(&request.session)?;
        Watcher::new(self.agent.clone(), role, request.session).open(request.after).await
    }

    /// Sends a message, and watches its session from then on.
    pub(crate) async fn send_and_watch(
        &self,
        caller: Caller<'_>,
        request: SendMessageRequest,
    ) -> Result<Followed, Refused> {
        limits::check_session_key(&request.session)?;
        let watcher = Watcher::new(self.agent.clone(), caller.role, request.session.clone());
        watcher.subscribe_ahead();
        let (report, duplicate) = self.admit(caller, request).await?;
        Ok(Followed { turn_id: report.turn_id.clone(), duplicate, events: watcher.follow(report) })
    }

    pub(crate) fn models(&self) -> Vec<String> {
        self.agent.models.names().map(str::to_owned).collect()
    }

    /// For calls that carry their caller's own token.
    pub(crate) async fn coordinator(&self) -> Result<Channel, Refused> {
        self.agent.link.channel().await
    }
}
