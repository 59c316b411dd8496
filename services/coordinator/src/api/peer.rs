//! `CoordinatorService`: what gateways ask.

use futures::{StreamExt, stream::BoxStream};
use resurgo_core::{claim::check_access, limits::check_session_key, refusal::Refused};
use resurgo_proto::{
    GetSetupRequest, GetSetupResponse, LinkRequest, LinkResponse, ListEntriesResponse,
    ReadEntriesRequest, ReadEntriesResponse, coordinator_service_server::CoordinatorService,
};
use tonic::{Request, Status, Streaming};

use super::{Api, Reply, link, paging::page_size, respond};
use crate::store::tables::{entries::Transcript, setups};

#[tonic::async_trait]
impl CoordinatorService for Api {
    type LinkStream = BoxStream<'static, Result<LinkResponse, Status>>;

    async fn link(&self, request: Request<Streaming<LinkRequest>>) -> Reply<Self::LinkStream> {
        let incoming = request.into_inner();
        respond(async { Ok(link::open(self.engine.inbox()?, incoming).await?.boxed()) }).await
    }

    async fn read_entries(
        &self,
        request: Request<ReadEntriesRequest>,
    ) -> Reply<ReadEntriesResponse> {
        let role = request.get_ref().role();
        let range = request.into_inner().range.unwrap_or_default();
        respond(async {
            check_session_key(&range.session)?;
            let db = &mut self.reader().await?;
            let transcript = Transcript::find(db, &range.session).await?;
            check_access(role, &range.session, transcript.as_ref().map(|it| it.open_to_chat))?;
            let session_id = transcript.as_ref().map_or(0, |it| it.session.0);
            let page = match transcript {
                Some(transcript) => transcript.page(db, &range, page_size(range.page_size)).await?,
                None => ListEntriesResponse::default(),
            };
            Ok(ReadEntriesResponse { page: Some(page), session_id })
        })
        .await
    }

    async fn get_setup(&self, request: Request<GetSetupRequest>) -> Reply<GetSetupResponse> {
        respond(async {
            let setup = setups::find(&mut self.reader().await?, &request.get_ref().hash).await?;
            let setup = setup.ok_or_else(|| Refused::not_found("no prompt has that hash"))?;
            Ok(GetSetupResponse { setup: Some(setup) })
        })
        .await
    }
}
