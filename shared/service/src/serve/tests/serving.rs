//! Ports, tokens, health, reflection, probes and shutdown.

use axum::Router;
use futures::stream;
use resurgo_proto::ErrorReason;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use super::*;
use crate::serve::serve_http;

#[tokio::test]
async fn a_port_in_use_is_named_with_its_key() {
    let (_held, address) = listen();
    let error = bind(address, "gateway.listen").unwrap_err().to_string();
    assert!(error.starts_with(&format!("{address} is in use")) && error.contains("gateway.listen"));
}

#[tokio::test]
async fn a_service_is_reached_only_with_a_token_of_its_role() {
    let channel = Running::echo(TlsConfig::default()).channel();
    assert_eq!(refusal(channel.clone(), "peer").await.message, "nothing for peer");
    assert_eq!(refusal(channel.clone(), "chat").await.reason, ErrorReason::Forbidden);
    assert_eq!(refusal(channel, "guess").await.reason, ErrorReason::Unauthenticated);
}

#[tokio::test]
async fn health_needs_no_token_and_follows_readiness() {
    let server = Running::echo(TlsConfig::default());
    let watch = HealthClient::new(server.channel()).watch(HealthCheckRequest::default()).await;
    let mut states = watch.unwrap().into_inner();
    assert_eq!(states.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    server.readiness.set(Ok(()));
    assert_eq!(states.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn reflection_lists_only_what_is_served() {
    let mut client = ServerReflectionClient::new(Running::echo(TlsConfig::default()).channel());
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let request = ServerReflectionRequest { message_request, ..Default::default() };
    let mut answers = client.server_reflection_info(stream::iter([request])).await.unwrap();
    let answer = answers.get_mut().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = answer else { panic!("{answer:?}") };
    let names: Vec<_> = list.service.into_iter().map(|service| service.name).collect();
    assert_eq!(names, ["grpc.health.v1.Health", "resurgo.v1.CoordinatorService"]);
}

#[tokio::test]
async fn shutdown_cuts_a_stream_that_would_never_end_and_the_caller_may_retry() {
    let server = Running::echo(TlsConfig::default());
    let (_up, mut down) = open_link(server.channel()).await;
    server.stop().await;
    assert!(from_status(&down.message().await.unwrap_err()).is_retryable());
}

#[tokio::test]
async fn probes_give_the_reason_and_every_metric_has_the_prefix() {
    let _ = crate::tls::provider().install_default();
    let ((listener, address), readiness) = (listen(), Readiness::new("the disk is full"));
    let (tls, shutdown) = Default::default();
    tokio::spawn(serve_http(listener, Router::new(), tls, readiness.clone(), shutdown));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let get = async |path: &str| {
        let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };

    assert_eq!(get("/healthz").await.0, 200);
    assert_eq!(get("/readyz").await, (503, "not ready: the disk is full\n".into()));
    readiness.set(Ok(()));
    assert_eq!(get("/readyz").await.0, 200);

    let metrics = get("/metrics").await.1;
    assert!(metrics.contains("\nresurgo_process_resident_memory_bytes "), "{metrics}");
    assert!(metrics.lines().all(|line| line.starts_with('#') || line.starts_with("resurgo_")));
}
