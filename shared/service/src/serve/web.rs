//! The HTTP server: a service's own routes, beside metrics and probes.

use axum::{Router, extract::State, response::Response, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower::util::MapResponseLayer;

use super::{ServeError, connections::Server};
use crate::{
    config::TlsConfig,
    readiness::Readiness,
    telemetry::metrics,
    tls::{self, Anonymous},
};

/// Serves `routes`, `/metrics`, `/healthz` and `/readyz` until `shutdown`, then gives open requests
/// about a second. `routes` check their own tokens. Fails only at the start.
pub async fn serve_http(
    listener: TcpListener,
    routes: Router,
    tls: TlsConfig,
    readiness: Readiness,
    shutdown: CancellationToken,
) -> Result<(), ServeError> {
    let probes = Router::new()
        .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::FORMAT)], metrics::render())))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(readiness);
    // Kubernetes cannot show a certificate when it probes.
    let anonymous_routes = tls.client_auth.then(|| {
        probes.clone().fallback((StatusCode::FORBIDDEN, "this needs a client certificate\n"))
    });
    let routes = routes.layer(MapResponseLayer::new(counted)).merge(probes).with_state(());
    let tls = tls::acceptor(&tls, Anonymous::Connected)?;
    Server { routes, anonymous_routes, tls, shutdown }.run(listener).await;
    Ok(())
}

async fn ready(State(readiness): State<Readiness>) -> (StatusCode, String) {
    match readiness.get() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
    }
}

fn counted(response: Response) -> Response {
    metrics::count_http(response.status());
    response
}
