//! How every gRPC client connects.

use std::time::Duration;

use tonic::{
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use crate::{
    auth::Bearer,
    config::TlsConfig,
    serve::{CONNECTION_WINDOW, STREAM_WINDOW},
    tls::{self, TlsError},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Together these notice a frozen or cut-off server in less than a gateway's lease.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The transport of a client that was made with `with_interceptor(channel, bearer)`.
pub type Authorized = InterceptedService<Channel, Bearer>;

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{0:?} is not a URL such as http://127.0.0.1:7410")]
    Url(String),
    #[error("cannot set up TLS for {url}; check the files in [tls]")]
    Setup { url: String, source: tonic::transport::Error },
}

/// An `https` URL uses TLS, as `tls` describes it.
pub fn endpoint(url: &str, tls: &TlsConfig) -> Result<Endpoint, EndpointError> {
    let endpoint = Endpoint::from_shared(url.to_owned())
        .map_err(|_| EndpointError::Url(url.to_owned()))?
        .tcp_nodelay(true)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    match endpoint.uri().scheme_str() {
        Some("http") => Ok(endpoint),
        Some("https") => endpoint
            .tls_config(tls::connector(tls)?.timeout(CONNECT_TIMEOUT))
            .map_err(|source| EndpointError::Setup { url: url.to_owned(), source }),
        _ => Err(EndpointError::Url(url.to_owned())),
    }
}
