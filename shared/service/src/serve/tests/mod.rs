//! Tests of real servers and clients on loopback.

mod encryption;
mod forwarding;
mod serving;

use std::net::SocketAddr;

use futures::{StreamExt, stream::BoxStream};
use resurgo_core::refusal::Refused;
use resurgo_proto::{
    GetSetupRequest, GetSetupResponse, LinkRequest, LinkResponse, ReadEntriesRequest,
    ReadEntriesResponse,
    coordinator_service_client::CoordinatorServiceClient,
    coordinator_service_server::{CoordinatorService, CoordinatorServiceServer},
};
use tokio::{net::TcpListener, sync::mpsc, task::JoinHandle};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, transport::Channel};

use super::{GrpcRoutes, ServeError, bind, serve_grpc};
use crate::{
    auth::{Bearer, TokenRole, Tokens},
    client::{Authorized, endpoint},
    config::TlsConfig,
    readiness::Readiness,
    status::{from_status, to_status},
};

/// Answers each frame of a link with a frame, and refuses `GetSetup` with the caller's role.
struct Echo;

#[tonic::async_trait]
impl CoordinatorService for Echo {
    type LinkStream = BoxStream<'static, Result<LinkResponse, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<LinkRequest>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let answers = request.into_inner().map(|frame| frame.map(|_| LinkResponse::default()));
        Ok(Response::new(answers.boxed()))
    }

    async fn read_entries(
        &self,
        _: Request<ReadEntriesRequest>,
    ) -> Result<Response<ReadEntriesResponse>, Status> {
        Ok(Response::new(ReadEntriesResponse::default()))
    }

    async fn get_setup(
        &self,
        request: Request<GetSetupRequest>,
    ) -> Result<Response<GetSetupResponse>, Status> {
        let role = request.extensions().get::<TokenRole>().unwrap();
        Err(to_status(Refused::not_found(format!("nothing for {role}"))))
    }
}

/// Each token is its role's name.
fn routes() -> GrpcRoutes {
    GrpcRoutes::new(Tokens::new(TokenRole::ALL.map(|role| (role, role.name().into()))).unwrap())
}

fn listen() -> (TcpListener, SocketAddr) {
    let listener = bind(([127, 0, 0, 1], 0).into(), "listen").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

struct Running {
    url: String,
    readiness: Readiness,
    shutdown: CancellationToken,
    task: JoinHandle<Result<(), ServeError>>,
}

impl Running {
    fn start(routes: GrpcRoutes, tls: TlsConfig) -> Self {
        let (listener, address) = listen();
        let url = format!("{}://{address}", tls.scheme());
        let (readiness, shutdown) = (Readiness::new("starting"), CancellationToken::new());
        let server = serve_grpc(listener, routes, tls, readiness.clone(), shutdown.clone());
        Self { url, readiness, shutdown, task: tokio::spawn(server) }
    }

    fn echo(tls: TlsConfig) -> Self {
        Self::start(routes().add(&[TokenRole::Peer], CoordinatorServiceServer::new(Echo)), tls)
    }

    fn channel(&self) -> Channel {
        endpoint(&self.url, &TlsConfig::default()).unwrap().connect_lazy()
    }

    async fn stop(self) {
        self.shutdown.cancel();
        self.task.await.unwrap().unwrap();
    }
}

fn client(channel: Channel, token: &str) -> CoordinatorServiceClient<Authorized> {
    CoordinatorServiceClient::with_interceptor(channel, Bearer::new(&token.into()).unwrap())
}

/// How `GetSetup` is refused.
async fn refusal(channel: Channel, token: &str) -> Refused {
    from_status(&client(channel, token).get_setup(GetSetupRequest::default()).await.unwrap_err())
}

/// A link on which frames have passed both ways, twice.
async fn open_link(
    channel: Channel,
) -> (mpsc::UnboundedSender<LinkRequest>, Streaming<LinkResponse>) {
    let (up, frames) = mpsc::unbounded_channel();
    let link = client(channel, "peer").link(UnboundedReceiverStream::new(frames)).await;
    let mut down = link.unwrap().into_inner();
    for _ in 0..2 {
        up.send(LinkRequest::default()).unwrap();
        assert!(down.message().await.unwrap().is_some());
    }
    (up, down)
}
