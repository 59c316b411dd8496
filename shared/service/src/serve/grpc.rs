//! The gRPC server: services behind their token checks, beside health and reflection.

use std::convert::Infallible;

use axum::response::Response;
use http::Request;
use resurgo_core::limits;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{
    Code,
    body::Body,
    server::NamedService,
    service::{InterceptorLayer, Routes},
};
use tonic_health::{ServingStatus, server::HealthReporter};
use tonic_reflection::server::Builder as Reflection;
use tower::{Service, ServiceBuilder, util::MapResponseLayer};

use super::{ServeError, connections::Server};
use crate::{
    auth::{Require, TokenRole, Tokens},
    config::TlsConfig,
    readiness::Readiness,
    status::to_status,
    telemetry::metrics,
    tls::{self, Anonymous},
};

/// The services of one server. There is no way to add one without saying who may call it.
pub struct GrpcRoutes {
    tokens: Tokens,
    routes: Routes,
    names: Vec<&'static str>,
}

impl GrpcRoutes {
    pub fn new(tokens: Tokens) -> Self {
        Self { tokens, routes: Routes::default(), names: Vec::new() }
    }

    /// Serves `service` to `roles`. Handlers find the [`TokenRole`] in the request's extensions.
    pub fn add<S>(mut self, roles: &'static [TokenRole], service: S) -> Self
    where
        S: Service<Request<Body>, Response = http::Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        let stack = ServiceBuilder::new()
            // Outermost, so that refused calls are counted too.
            .layer(MapResponseLayer::new(counted))
            // Before the service, so that no byte of a stranger's message is decoded or forwarded.
            .layer(InterceptorLayer::new(Require::new(self.tokens.clone(), roles)))
            .map_request(|request: Request<axum::body::Body>| request.map(Body::new))
            .map_response(naming_the_limits)
            .service(service);
        let router = self.routes.into_axum_router();
        self.routes = router.route_service(&format!("/{}/{{*method}}", S::NAME), stack).into();
        self.names.push(S::NAME);
        self
    }
}

/// Serves until `shutdown`, then gives open calls about a second. Fails only at the start.
pub async fn serve_grpc(
    listener: TcpListener,
    routes: GrpcRoutes,
    tls: TlsConfig,
    readiness: Readiness,
    shutdown: CancellationToken,
) -> Result<(), ServeError> {
    let GrpcRoutes { routes, names, .. } = routes;
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = routes
        .add_service(health)
        .add_service(reflection(&names).build_v1()?)
        .add_service(reflection(&names).build_v1alpha()?);
    let server = Server {
        routes: routes.prepare().into_axum_router(),
        anonymous_routes: None,
        tls: tls::acceptor(&tls, Anonymous::Refused)?,
        shutdown,
    };
    tokio::select! {
        // Health goes first, so that no call finds it still at its default of serving.
        biased;
        () = report_health(&readiness, &reporter, &names) => {}
        () = server.run(listener) => {}
    }
    Ok(())
}

fn reflection(names: &[&str]) -> Reflection<'static> {
    let builder = Reflection::configure()
        .register_encoded_file_descriptor_set(resurgo_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        // So that tools such as grpcurl can print the details of an error.
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
    names.iter().fold(builder, |builder, name| builder.with_service_name(*name))
}

async fn report_health(readiness: &Readiness, reporter: &HealthReporter, names: &[&str]) {
    let mut states = readiness.subscribe();
    states.mark_changed();
    while states.changed().await.is_ok() {
        let ready = states.borrow_and_update().is_ok();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        // The empty name stands for the whole server.
        for name in names.iter().chain(&[""]) {
            reporter.set_service_status(name, status).await;
        }
    }
}

/// tonic refuses a huge message by its declared length, in words that name none of our limits.
fn naming_the_limits(response: Response<Body>) -> Response<Body> {
    match code_of(&response) {
        Code::OutOfRange => to_status(limits::far_too_large()).into_http(),
        _ => response,
    }
}

fn counted<B>(response: Response<B>) -> Response<B> {
    metrics::count_grpc(code_of(&response));
    response
}

/// A call that fails before its first message has its status in the headers.
fn code_of<B>(response: &Response<B>) -> Code {
    response.headers().get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()))
}
