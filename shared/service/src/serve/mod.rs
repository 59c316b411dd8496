//! Listening and serving: one accept loop under both the gRPC and the HTTP server.

mod connections;
mod grpc;
#[cfg(test)]
mod tests;
mod web;

use std::{io, net::SocketAddr};

use tokio::net::{TcpListener, TcpSocket};

pub use self::{
    grpc::{GrpcRoutes, serve_grpc},
    web::serve_http,
};
use crate::tls::TlsError;

/// Holds the largest text message, so that sending one waits for no round trip.
pub(crate) const STREAM_WINDOW: u32 = 2 << 20;
/// Bounds what one connection can make its peer buffer.
pub(crate) const CONNECTION_WINDOW: u32 = 32 << 20;
/// Room for all clients to reconnect at once after a restart.
const BACKLOG: u32 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("{address} is in use; stop what listens there, or set {key} to another address")]
    InUse { address: SocketAddr, key: &'static str },
    #[error("cannot listen on {address}: {cause}; check {key}")]
    Bind { address: SocketAddr, key: &'static str, cause: io::Error },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot serve reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Listens on `address`, which the config key `key` has set. Port 0 picks a free port.
pub fn bind(address: SocketAddr, key: &'static str) -> Result<TcpListener, ServeError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A restart must not wait for the old process's connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => ServeError::InUse { address, key },
        _ => ServeError::Bind { address, key, cause },
    })
}
