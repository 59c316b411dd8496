//! Breaks in the link between a gateway and the coordinator. However it fails, a turn starts once.

use anyhow::Result;
use resurgo_proto::{SendMessageRequest, SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, Node, request},
    model::{Answer, FakeModel},
    proxy::{Direction, Proxy},
    wait::eventually,
};
use tonic::Code;

/// The gateway `b` reaches the coordinator through the proxy.
struct Stage {
    b: Node,
    cluster: Cluster,
    proxy: Proxy,
    model: FakeModel,
}

impl Stage {
    async fn start() -> Result<Self> {
        let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
        let cluster = Cluster::start(model.config()).await?;
        let proxy = Proxy::to(cluster.coordinator.grpc).await?;
        let b = cluster.another_gateway("b");
        b.set_env("RESURGO_GATEWAY__COORDINATOR_URL", proxy.url());
        b.start().await?;
        Ok(Self { b, cluster, proxy, model })
    }

    /// Kills `a` in mid-turn, so that the recovery goes to `b`, whose link has stalled.
    async fn dispatch_into_a_stall(&self, direction: Direction) -> Result<()> {
        self.cluster.client().send("s", "hello", "key").await?;
        self.model.wait_for_count("hello", 1).await?;
        self.proxy.stall(direction);
        self.cluster.gateway.kill().await?;
        eventually("the dispatch", async || {
            let explained = self.cluster.coordinator.client().explain("s").await?;
            anyhow::ensure!(explained.events.iter().any(|event| event.gateway == "b"));
            Ok(())
        })
        .await
    }

    async fn completes_with(&self, model_calls: usize, attempts: u32) -> Result<()> {
        // The answer to a command shows that the link is back, and so that any offer was repeated.
        self.b.client().send("s", "/status", "status").await?;
        self.model.wait_for_count("hello", model_calls).await?;
        self.model.release();
        assert_eq!(self.b.client().ask("s", "hello", "key").await?.status(), TurnStatus::Completed);
        assert_eq!(self.model.count("hello"), model_calls);
        assert_eq!(self.b.client().explain("s").await?.turns[0].attempts, attempts);
        Ok(())
    }
}

#[tokio::test]
async fn a_cut_just_before_a_dispatch_is_accepted_starts_the_turn_once() -> Result<()> {
    let stage = Stage::start().await?;
    stage.dispatch_into_a_stall(Direction::ToClient).await?;
    assert_eq!(stage.model.count("hello"), 1);
    stage.proxy.cut();
    stage.completes_with(2, 1).await
}

#[tokio::test]
async fn a_cut_just_after_a_dispatch_is_accepted_starts_the_turn_once() -> Result<()> {
    let stage = Stage::start().await?;
    stage.dispatch_into_a_stall(Direction::ToServer).await?;
    stage.proxy.cut();
    stage.model.wait_for_count("hello", 2).await?;
    stage.proxy.cut();
    stage.completes_with(2, 1).await
}

#[tokio::test]
async fn a_cut_just_after_an_admission_commits_starts_the_turn_once() -> Result<()> {
    let stage = Stage::start().await?;
    stage.proxy.stall(Direction::ToClient);
    let client = stage.b.client();
    let sending = tokio::spawn(async move { client.call(request("s", "hello", "key")).await });
    stage.cluster.client().wait_for_state("s", SessionState::Running).await?;
    assert_eq!(stage.model.count("hello"), 0);

    stage.proxy.cut();
    assert!(!sending.await??.duplicate);
    stage.completes_with(1, 0).await
}

#[tokio::test]
async fn a_message_with_no_key_is_given_one_so_that_a_cut_does_not_double_it() -> Result<()> {
    let stage = Stage::start().await?;
    stage.proxy.stall(Direction::ToClient);
    let client = stage.b.client();
    let sending = tokio::spawn(async move { client.call(request("s", "hello", "")).await });
    stage.cluster.client().wait_for_state("s", SessionState::Running).await?;

    stage.proxy.cut();
    assert!(!sending.await??.duplicate);
    assert_eq!(stage.b.client().explain("s").await?.turns.len(), 1);
    assert!(!stage.b.client().send("s", "hello", "").await?.duplicate);
    Ok(())
}

#[tokio::test]
async fn a_call_that_comes_while_the_coordinator_is_down_is_answered_once_it_is_back() -> Result<()>
{
    let cluster = Cluster::start("[gateway]\ncoordinator_wait = '1m'").await?;
    cluster.coordinator.kill().await?;
    cluster.gateway.not_ready_because("no link").await?;
    let client = cluster.client();
    let comeback = async {
        // It follows the message on the same connection.
        let unknown = SendMessageRequest { model: "other".into(), ..request("s", "hello", "") };
        assert_eq!(client.call(unknown).await.unwrap_err().code(), Code::InvalidArgument);
        cluster.coordinator.start().await
    };
    let (answer, started) = tokio::join!(client.call(request("s", "hello", "key")), comeback);
    assert!(!answer?.duplicate);
    started
}

#[tokio::test]
async fn a_call_waits_for_the_coordinator_and_then_fails_as_retryable() -> Result<()> {
    let cluster = Cluster::start("[gateway]\ncoordinator_wait = '300ms'").await?;
    cluster.coordinator.kill().await?;
    let refusal = cluster.client().call(request("s", "hello", "key")).await.unwrap_err();
    assert!(refusal.code() == Code::Unavailable && refusal.message().contains("coordinator"));

    cluster.coordinator.start().await?;
    assert_eq!(cluster.client().ask("s", "hello", "key").await?.status(), TurnStatus::Completed);
    Ok(())
}

#[tokio::test]
async fn a_second_gateway_of_the_same_name_waits_until_the_first_is_gone() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let twin = cluster.another_gateway("twin");
    twin.spawn(&[("RESURGO_GATEWAY__NAME", "a")])?;
    twin.not_ready_because("name").await?;
    cluster.gateway.kill().await?;
    twin.ready().await
}
