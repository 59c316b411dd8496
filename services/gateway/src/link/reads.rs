//! Reads from the coordinator. They change nothing, so they are retried freely.

use std::time::Duration;

use resurgo_core::{limits::FRAME_BYTES, refusal::Refused};
use resurgo_proto::{
    Bytes, GetSetupRequest, ListEntriesRequest, ListEntriesResponse, ReadEntriesRequest,
    ReadEntriesResponse, Role, Setup, coordinator_service_client::CoordinatorServiceClient,
};
use resurgo_service::{client::Authorized, status::from_status};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Response, Status, transport::Channel};

use super::Link;

const RETRY: Duration = Duration::from_millis(50);

type Client = CoordinatorServiceClient<Authorized>;

impl Link {
    pub(crate) fn channels(&self) -> watch::Receiver<Option<Channel>> {
        self.0.channel.subscribe()
    }

    pub(crate) async fn channel(&self) -> Result<Channel, Refused> {
        let mut channels = self.channels();
        let channel = timeout(self.0.patience, channels.wait_for(Option::is_some)).await;
        channel.ok().and_then(|channel| channel.ok()?.clone()).ok_or_else(|| self.unavailable())
    }

    pub(crate) async fn read_entries(
        &self,
        role: Role,
        range: ListEntriesRequest,
    ) -> Result<ListEntriesResponse, Refused> {
        Ok(self.read_session(role, range).await?.page.unwrap_or_default())
    }

    pub(crate) async fn read_session(
        &self,
        role: Role,
        range: ListEntriesRequest,
    ) -> Result<ReadEntriesResponse, Refused> {
        let request = ReadEntriesRequest { range: Some(range), role: role.into() };
        let response = self.read(|mut client| {
            let request = request.clone();
            async move { client.read_entries(request).await }
        });
        response.await
    }

    pub(crate) async fn read_setup(&self, hash: &Bytes) -> Result<Setup, Refused> {
        let response = self.read(|mut client| {
            let request = GetSetupRequest { hash: hash.clone() };
            async move { client.get_setup(request).await }
        });
        response.await?.setup.ok_or_else(|| Refused::not_found("the turn's prompt is gone"))
    }

    async fn read<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, Refused>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let tries = async {
            loop {
                let client = CoordinatorServiceClient::with_interceptor(
                    self.channel().await?,
                    self.0.bearer.clone(),
                );
                match call(client.max_decoding_message_size(FRAME_BYTES)).await {
                    Ok(response) => return Ok(response.into_inner()),
                    Err(status) if from_status(&status).is_retryable() => sleep(RETRY).await,
                    Err(status) => return Err(from_status(&status)),
                }
            }
        };
        // Boxed, because a gRPC call's state would otherwise swell every turn and every client call.
        timeout(self.0.patience, Box::pin(tries)).await.unwrap_or_else(|_| Err(self.unavailable()))
    }
}
