//! Two coordinators on PostgreSQL: one leads, and the other forwards and takes over.

use std::time::Instant;

use anyhow::{Result, ensure};
use resurgo_proto::{GetStatusRequest, TurnStatus};
use resurgo_test_support::{
    cluster::{CHAT_TOKEN, Cluster, Node, Signal},
    model::FakeModel,
    postgres::Postgres,
    wait::eventually,
};
use tonic::Code;

use crate::{
    api::assert_refused,
    gateways::{Load, stepping_model},
    watching::until_completed,
};

/// The cluster's own coordinator leads. The gateway `a` tries it first, and `b` the standby.
struct Pair {
    cluster: Cluster,
    standby: Node,
    b: Node,
    postgres: Postgres,
    url: String,
}

impl Pair {
    async fn start(model: &FakeModel) -> Result<Self> {
        let (postgres, cluster) = (Postgres::start()?, Cluster::new(model.config())?);
        let url = postgres.database()?;
        cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", &url);
        let (standby, b) = (cluster.another_coordinator("standby"), cluster.another_gateway("b"));
        let (first, second) = (cluster.coordinator.url(), standby.url());
        cluster.gateway.set_env("RESURGO_GATEWAY__COORDINATOR_URL", format!("{first},{second}"));
        b.set_env("RESURGO_GATEWAY__COORDINATOR_URL", format!("{second},{first}"));
        cluster.boot().await?;
        standby.start().await?;
        b.start().await?;
        Ok(Self { cluster, standby, b, postgres, url })
    }

    fn load(&self) -> Load {
        Load::on(&[&self.cluster.gateway, &self.b])
    }

    /// Waits until the database names `node` as its leader.
    async fn led_by(&self, node: &Node) -> Result<()> {
        let since = Instant::now();
        let leads = async || {
            ensure!(node.metric("resurgo_leader", &[]).await? == 1.0, "it stands by");
            Ok(())
        };
        eventually(&format!("{} to lead", node.name), leads).await?;
        eprintln!("{} leads after {:?}.", node.name, since.elapsed());
        let leader = self.postgres.sql(&self.url, "SELECT address FROM leadership")?;
        assert_eq!(leader.trim(), node.url());
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_forwards_links_and_admin_calls_with_the_callers_token() -> Result<()> {
    let model = FakeModel::echo().await?;
    let pair = Pair::start(&model).await?;
    let mut events = pair.b.client().watch("s", Some(0)).await?;
    let turn = pair.cluster.client().ask("s", "hello", "key").await?;
    assert_eq!(until_completed(&mut events, &turn.turn_id).await?.streamed, turn.reply);
    assert_eq!(pair.b.client().ask("s", "again", "").await?.status(), TurnStatus::Completed);

    for node in [&pair.standby, &pair.b] {
        assert_eq!(node.client().explain("s").await?.turns.len(), 2);
        let status = node.client_with(CHAT_TOKEN).admin().get_status(GetStatusRequest {}).await;
        assert_refused(status, Code::PermissionDenied, "FORBIDDEN", "admin");
    }
    pair.led_by(&pair.cluster.coordinator).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_lead_passes_back_and_forth_under_load_and_no_turn_notices() -> Result<()> {
    let model = stepping_model().await?;
    let pair = Pair::start(&model).await?;
    let (first, second) = (&pair.cluster.coordinator, &pair.standby);
    let trouble = async {
        first.kill().await?;
        pair.led_by(second).await?;
        first.start().await?;
        Load::progress(&model).await?;
        second.stop().await?;
        pair.led_by(first).await
    };
    pair.load().goes_on_through(&model, trouble).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_leader_that_wakes_after_it_was_replaced_commits_nothing_and_stands_by() -> Result<()> {
    let model = stepping_model().await?;
    let pair = Pair::start(&model).await?;
    let old = &pair.cluster.coordinator;
    let commits = async || old.metric("resurgo_commits_total", &[]).await;
    let trouble = async {
        old.signal(Signal::STOP)?;
        pair.led_by(&pair.standby).await?;
        Load::progress(&model).await?;
        old.signal(Signal::CONT)?;
        old.wait_for_log("standing by").await?;
        let before = commits().await?;
        Load::progress(&model).await?;
        assert!(before > 0.0 && commits().await? == before);
        pair.led_by(&pair.standby).await
    };
    pair.load().goes_on_through(&model, trouble).await?;
    old.client().explain("s0").await.map(drop)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_leader_whose_epoch_has_passed_acknowledges_nothing() -> Result<()> {
    let model = FakeModel::echo().await?;
    let Pair { cluster, standby, postgres, url, .. } = &Pair::start(&model).await?;
    let usurp =
        "UPDATE leadership SET epoch = epoch + 1, address = 'ADDRESS', expires_at = 'infinity'";
    standby.signal(Signal::STOP)?;
    postgres.sql(url, &usurp.replace("ADDRESS", &standby.url()))?;

    let client = cluster.client();
    let refused = async {
        cluster.coordinator.wait_for_log("another coordinator has taken the lead").await?;
        assert_eq!(postgres.sql(url, "SELECT count(*) FROM turns")?.trim(), "0");
        postgres.sql(url, "UPDATE leadership SET expires_at = '-infinity'")
    };
    let (turn, _) = tokio::try_join!(client.ask("s", "hello", "key"), refused)?;
    assert_eq!((turn.status(), model.count("hello")), (TurnStatus::Completed, 1));
    Ok(())
}
