//! A service that is set up wrongly ends with the cause if only its operator can mend it, and
//! otherwise stays up, not ready, until the fault clears.

use std::{fs, net::TcpListener};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use resurgo_core::PROTOCOL;
use resurgo_proto::{
    Hello, LinkRequest, TurnStatus, coordinator_service_client::CoordinatorServiceClient,
    directive::Body,
};
use resurgo_service::auth::Bearer;
use resurgo_test_support::{
    cluster::{Cluster, Node, PEER_TOKEN, free_address},
    model::FakeModel,
    postgres::Postgres,
    wait::in_time,
};
use tonic::transport::Endpoint;

async fn assert_refuses(node: &Node, causes: &[&str]) -> Result<()> {
    let before = node.log().len();
    node.spawn(&[])?;
    assert_eq!(node.exited().await?.code(), Some(1));
    let said = node.log().split_off(before);
    assert!(causes.iter().all(|cause| said.contains(cause)), "{said}");
    Ok(())
}

async fn assert_serves(node: &Node) -> Result<()> {
    node.ready().await?;
    assert_eq!(node.client().ask("s", "hello", "").await?.status(), TurnStatus::Completed);
    Ok(())
}

#[tokio::test]
async fn a_bad_config_is_refused_with_its_file_its_line_and_the_remedy() -> Result<()> {
    let cluster = Cluster::new("")?;
    for (config, causes) in [
        ("[gateway]\n\nnmae = 'a'", ["resurgo.toml, line 3", "`drain_timeout`"]),
        ("[gateway]\ndrain_timeout = 5", ["line 2", "duration"]),
        ("[model]\nprovider = 'acme'", ["line 2", "anthropic"]),
        ("[agent]\ntimezone = 'Mars/Olympus'", ["line 2", "Mars/Olympus"]),
        ("[model", ["resurgo.toml", "line 1"]),
    ] {
        cluster.configure(config)?;
        assert_refuses(&cluster.gateway, &causes).await?;
        assert_refuses(&cluster.coordinator, &causes).await?;
    }
    cluster.configure("")?;
    cluster.set_env("RESURGO_GATEWAY__MAX_TURNS", "many");
    assert_refuses(&cluster.gateway, &["RESURGO_GATEWAY__MAX_TURNS"]).await?;
    cluster.set_env("RESURGO_CONFIG", "missing.toml");
    assert_refuses(&cluster.coordinator, &["missing.toml"]).await
}

#[tokio::test]
async fn a_port_in_use_is_named_with_its_key() -> Result<()> {
    let cluster = Cluster::new("")?;
    let Cluster { gateway, coordinator, .. } = &cluster;
    for (node, address, key) in [
        (gateway, gateway.grpc, "gateway.listen"),
        (gateway, gateway.http, "gateway.http_listen"),
        (coordinator, coordinator.grpc, "coordinator.listen"),
        (coordinator, coordinator.http, "coordinator.http_listen"),
    ] {
        let _occupant = TcpListener::bind(address)?;
        assert_refuses(node, &[&format!("{address} is in use"), key]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_second_coordinator_is_refused_until_the_first_has_died() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let second = cluster.another_coordinator("second");
    assert_refuses(&second, &["another coordinator is using", "resurgo.db"]).await?;
    assert_serves(&cluster.gateway).await?;
    cluster.coordinator.kill().await?;
    second.start().await
}

#[tokio::test]
async fn a_missing_api_key_is_named_and_secrets_can_come_from_files() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::new(model.config() + "api_key_env = 'MODEL_KEY'")?;
    assert_refuses(&cluster.gateway, &["MODEL_KEY is not set"]).await?;

    for name in ["MODEL_KEY", "RESURGO_ADMIN_TOKEN", "RESURGO_PEER_TOKEN"] {
        let file = cluster.scratch().join(name);
        fs::write(&file, format!("secret-of-{name}\r\n"))?;
        cluster.set_env(name, "");
        cluster.set_env(&format!("{name}_FILE"), file.display());
    }
    cluster.boot().await?;
    cluster.gateway.client_with("secret-of-RESURGO_ADMIN_TOKEN").ask("s", "hello", "").await?;
    assert_eq!(model.ledger().requests[0].headers["authorization"], "Bearer secret-of-MODEL_KEY");
    assert!(!(cluster.gateway.log() + &cluster.coordinator.log()).contains("secret-of"));
    Ok(())
}

#[tokio::test]
async fn a_gateway_with_the_wrong_peer_token_says_so_until_the_tokens_agree() -> Result<()> {
    let cluster = Cluster::new("")?;
    cluster.gateway.spawn(&[])?;
    cluster.gateway.not_ready_because("no link to").await?;
    cluster.coordinator.spawn(&[("RESURGO_PEER_TOKEN", "another-peer-token")])?;
    cluster.gateway.not_ready_because("does not accept the peer token").await?;
    cluster.coordinator.restart().await?;
    assert_serves(&cluster.gateway).await
}

#[tokio::test]
async fn a_gateway_that_clashes_with_a_live_one_waits_for_it_to_go() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let (namesake, stranger) = (cluster.another_gateway("namesake"), cluster.another_gateway("b"));
    namesake.spawn(&[("RESURGO_GATEWAY__NAME", "a")])?;
    stranger.spawn(&[("RESURGO_TOOLS__WORKSPACE", "elsewhere")])?;
    namesake.not_ready_because("another gateway named \"a\" is connected").await?;
    stranger.not_ready_because("its workspace is not that of the gateway \"a\"").await?;

    namesake.kill().await?;
    cluster.gateway.stop().await?;
    assert_serves(&stranger).await
}

#[tokio::test]
async fn a_gateway_of_another_protocol_is_told_both_versions() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let channel = Endpoint::from_shared(cluster.coordinator.url())?.connect().await?;
    let bearer = Bearer::new(&PEER_TOKEN.into()).context("no header value")?;
    let hello = Hello { protocol: PROTOCOL + 1, name: "newer".into(), boot: 1, ..Hello::default() };
    let frames = stream::iter([LinkRequest { hello: Some(hello), ..LinkRequest::default() }]);

    let mut link = CoordinatorServiceClient::with_interceptor(channel, bearer);
    let mut answers = link.link(frames.chain(stream::pending())).await?.into_inner();
    let answer = in_time("an answer", answers.message()).await??.context("no answer")?;
    let Some(Body::Rejection(rejection)) = &answer.directives[0].body else { panic!("{answer:?}") };
    let versions = format!("protocol {} and the coordinator {PROTOCOL}", PROTOCOL + 1);
    assert!(rejection.reason.contains(&versions) && !rejection.boot_over, "{rejection:?}");
    assert_serves(&cluster.gateway).await
}

#[tokio::test]
async fn an_unreachable_database_shows_in_both_services_without_its_password() -> Result<()> {
    let cluster = Cluster::new("")?;
    let url = format!("postgres://resurgo:the-password@{}/resurgo", free_address());
    cluster.coordinator.spawn(&[("RESURGO_COORDINATOR__DATABASE_URL", &url)])?;
    cluster.gateway.spawn(&[])?;
    cluster.coordinator.not_ready_because("the database cannot be reached").await?;
    cluster.gateway.not_ready_because("the database cannot be reached").await?;

    let status = cluster.try_cli(&["status"]).await?;
    assert!(status.code == Some(1) && status.stdout.contains("cannot be reached"), "{status:?}");
    assert!(!(cluster.coordinator.log() + &status.stdout).contains("the-password"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_coordinator_waits_out_a_database_that_is_down_or_read_only() -> Result<()> {
    let (postgres, cluster) = (Postgres::start()?, Cluster::new("")?);
    let url = postgres.database()?;
    let set_read_only = |value: &str| {
        postgres.sql(&url, &format!("ALTER SYSTEM SET default_transaction_read_only = {value}"))?;
        postgres.sql(&url, "SELECT pg_reload_conf()")
    };
    set_read_only("on")?;
    postgres.crash()?;
    let url_file = cluster.scratch().join("database-url");
    fs::write(&url_file, format!("{url}\n"))?;
    cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL_FILE", url_file.display());

    cluster.coordinator.spawn(&[])?;
    cluster.gateway.spawn(&[])?;
    cluster.coordinator.not_ready_because("cannot be reached").await?;
    postgres.resume()?;
    for _ in ["with no tables yet", "in service"] {
        set_read_only("on")?;
        cluster.coordinator.not_ready_because("read-only").await?;
        cluster.gateway.not_ready_because("read-only").await?;
        set_read_only("off")?;
        assert_serves(&cluster.gateway).await?;
    }
    Ok(())
}
