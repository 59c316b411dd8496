//! `ChatService`, and `AdminService` forwarded to the coordinator.

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use resurgo_core::limits::REQUEST_BYTES;
use resurgo_proto::{
    ListEntriesRequest, ListEntriesResponse, Role, SendMessageRequest, SendMessageResponse,
    WatchSessionRequest, WatchSessionResponse,
    admin_service_server::AdminServiceServer,
    chat_service_server::{ChatService, ChatServiceServer},
};
use resurgo_service::{
    auth::{TokenRole, Tokens},
    forward::Forward,
    serve::GrpcRoutes,
    status::to_status,
};
use tonic::{Extensions, Request, Response, Status};

use super::{CHAT_TOKENS, Caller, Chat, role_of};

pub(crate) fn routes(chat: Chat, tokens: Tokens) -> GrpcRoutes {
    let patience = chat.agent.config.gateway.coordinator_wait;
    let admin = Forward::<AdminServiceServer<()>>::watching(chat.agent.link.channels(), patience);
    GrpcRoutes::new(tokens)
        .add(CHAT_TOKENS, ChatServiceServer::new(chat).max_decoding_message_size(REQUEST_BYTES))
        .add(&[TokenRole::Admin], admin)
}

#[tonic::async_trait]
impl ChatService for Chat {
    type WatchSessionStream = BoxStream<'static, Result<WatchSessionResponse, Status>>;

    async fn send_message(
        &self,
        request: Request<SendMessageRequest>,
    ) -> Result<Response<SendMessageResponse>, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let traceparent = metadata.get("traceparent").and_then(|value| value.to_str().ok());
        let caller = Caller { role: role(&extensions), traceparent };
        self.send(caller, request).await.map(Response::new).map_err(to_status)
    }

    async fn watch_session(
        &self,
        request: Request<WatchSessionRequest>,
    ) -> Result<Response<Self::WatchSessionStream>, Status> {
        let events = self
            .watch(role(request.extensions()), request.into_inner())
            .await
            .map_err(to_status)?;
        Ok(Response::new(events.map_err(to_status).boxed()))
    }

    async fn list_entries(
        &self,
        request: Request<ListEntriesRequest>,
    ) -> Result<Response<ListEntriesResponse>, Status> {
        self.list(role(request.extensions()), request.into_inner())
            .await
            .map(Response::new)
            .map_err(to_status)
    }
}

fn role(extensions: &Extensions) -> Role {
    extensions.get().copied().map_or(Role::Unspecified, role_of)
}
