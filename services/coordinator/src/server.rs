//! Starting and stopping: the store, the engine and the listeners around them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    panic,
    sync::Arc,
};

use futures::{FutureExt, TryFutureExt};
use resurgo_service::{
    auth::{TokenError, Tokens},
    config::{Config, ConfigError},
    readiness::Readiness,
    serve::{ServeError, bind, serve_grpc, serve_http},
};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    engine::Engine,
    store::{Store, StoreError},
};

/// Why a coordinator could not start. A fault of the database is none of these: the coordinator
/// then runs, and is not ready.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Serve(#[from] ServeError),
}

/// Serves until `shutdown`.
pub async fn run(config: Config, shutdown: CancellationToken) -> Result<(), Error> {
    // Before the ports, so that a second coordinator hears what is really in its way.
    let store = open(&config).await?;
    let (grpc, grpc_address) = listen(config.coordinator.listen, "coordinator.listen")?;
    let (http, http_address) = listen(config.coordinator.http_listen, "coordinator.http_listen")?;
    let database = store.name();
    tracing::info!(grpc = %grpc_address, http = %http_address, database, "coordinator listening");

    let readiness = Readiness::new("starting");
    let tls = config.tls.clone();
    let probes = serve_http(http, axum::Router::new(), tls, readiness.clone(), shutdown.clone());
    let url = config.advertise_url(grpc_address);
    tokio::try_join!(serve(config, store, grpc, url, readiness, shutdown), probes.err_into())?;
    Ok(())
}

/// A coordinator inside another program.
pub struct Embedded {
    /// Where its gRPC services are.
    pub url: String,
    task: JoinHandle<Result<(), Error>>,
}

/// Serves gRPC alone, on a free loopback port, until `shutdown`. Fails with
/// [`StoreError::InUse`] while another coordinator has the SQLite file.
pub async fn embed(config: Config, shutdown: CancellationToken) -> Result<Embedded, Error> {
    let store = open(&config).await?;
    let (grpc, address) = listen((Ipv4Addr::LOCALHOST, 0).into(), "the loopback interface")?;
    let url = config.local_url(address);
    let serving = serve(config, store, grpc, url.clone(), Readiness::new("starting"), shutdown);
    Ok(Embedded { url, task: tokio::spawn(serving) })
}

impl Embedded {
    /// Waits until it has shut down and let go of the database.
    pub async fn stopped(self) -> Result<(), Error> {
        join(self.task).await
    }
}

async fn open(config: &Config) -> Result<Store, Error> {
    Ok(match config.database_url()? {
        Some(url) => Store::postgres(&url, config.coordinator.leader_lease)?,
        None => Store::sqlite(&config.home).await?,
    })
}

/// Also gives the address that it got, which differs if the port was 0.
fn listen(address: SocketAddr, key: &'static str) -> Result<(TcpListener, SocketAddr), Error> {
    let listener = bind(address, key)?;
    let bound = listener.local_addr().map_err(|cause| ServeError::Bind { address, key, cause })?;
    Ok((listener, bound))
}

async fn serve(
    config: Config,
    store: Store,
    listener: TcpListener,
    advertise_url: String,
    readiness: Readiness,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let shutdown = shutdown.child_token();
    // The engine must not outlive a server that fails to start.
    let _stop_engine = shutdown.drop_guard_ref();

    let store = Arc::new(store);
    let engine = Engine::new(&config, store.clone(), advertise_url, readiness.clone());
    let routes = api::routes(Tokens::load(&config.home)?, engine.handle(), store);
    let engine = tokio::spawn(engine.run(shutdown.clone()));
    let grpc = serve_grpc(listener, routes, config.tls, readiness, shutdown.clone());
    tokio::try_join!(grpc, join(engine).map(Ok))?;
    Ok(())
}

/// Passes a panic on, so that the process ends and is started again.
async fn join<T>(task: JoinHandle<T>) -> T {
    task.await.unwrap_or_else(|failure| panic::resume_unwind(failure.into_panic()))
}
