//! Accepts connections, speaks TLS and HTTP on them, and ends them at shutdown.

use std::{error::Error, io, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{CONNECTION_WINDOW, STREAM_WINDOW};

/// How long calls may go on after shutdown. Streams never end by themselves, so they are cut then.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds clients that vanished while they watched a quiet session.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Lets one connection wait on all the turns of a gateway, and watch them too.
const STREAMS: u32 = 20_000;

type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Server {
    pub(super) routes: Router,
    /// What a TLS caller without a client certificate gets, if not the same.
    pub(super) anonymous_routes: Option<Router>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) shutdown: CancellationToken,
}

impl Server {
    pub(super) async fn run(self, mut listener: TcpListener) {
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                // This `accept` pauses and tries again when the process is out of descriptors.
                (socket, peer) = Listener::accept(&mut listener) => {
                    let server = server.clone();
                    connections.spawn(async move {
                        if let Err(error) = server.connect(socket).await {
                            tracing::debug!(%peer, %error, "a connection failed");
                        }
                    });
                }
                Some(_) = connections.join_next() => {}
                () = server.shutdown.cancelled() => break,
            }
        }
        drop(listener);
        let all_closed = async { while connections.join_next().await.is_some() {} };
        let _ = timeout(SHUTDOWN_GRACE, all_closed).await;
        connections.shutdown().await;
    }

    async fn connect(&self, socket: TcpStream) -> Result<(), Failure> {
        socket.set_nodelay(true)?;
        // hyper's own timeout starts only once it knows which HTTP this is.
        timeout(HANDSHAKE_TIMEOUT, socket.readable()).await.map_err(io::Error::from)??;
        let Some(tls) = &self.tls else { return self.speak(socket, &self.routes).await };
        let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket));
        let stream = handshake.await.map_err(io::Error::from)??;
        let is_anonymous = stream.get_ref().1.peer_certificates().is_none();
        let limited = self.anonymous_routes.as_ref().filter(|_| is_anonymous);
        self.speak(stream, limited.unwrap_or(&self.routes)).await
    }

    async fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        routes: &Router,
    ) -> Result<(), Failure> {
        let protocols = protocols();
        let service = TowerToHyperService::new(routes.clone());
        let mut connection = Box::pin(protocols.serve_connection(TokioIo::new(stream), service));
        if let Some(ended) = self.shutdown.run_until_cancelled(connection.as_mut()).await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // With a timer, hyper closes a connection that sends no request head for 30 seconds.
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(STREAMS)
        // A client that cancels all its calls at once is not attacking.
        .max_pending_accept_reset_streams(STREAMS as usize)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    builder
}
