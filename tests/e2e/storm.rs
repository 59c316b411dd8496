//! Short storms, and one turn that kills its gateway every time.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use resurgo_proto::{GetStatusRequest, TurnStatus};
use resurgo_storm::{Database, Storm};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
};

async fn weather_a_storm(database: Database) -> Result<()> {
    let report = Storm { seed: 1, kills: 20, database }.run().await?;
    assert!(report.audit.is_clean() && report.kills == 20 && report.audit.turns > 0, "{report}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_storm_loses_and_repeats_nothing() -> Result<()> {
    weather_a_storm(Database::Sqlite).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_storm_loses_and_repeats_nothing_on_postgres() -> Result<()> {
    weather_a_storm(Database::Postgres).await
}

#[tokio::test]
async fn a_turn_that_always_kills_its_gateway_takes_none_of_200_others_with_it() -> Result<()> {
    // The others are slow enough to be in flight whenever they share a gateway with the poison.
    let model = FakeModel::start(|request| match request.asks("poison") {
        true => Answer::default().then_keep_alives(),
        false => Answer::echo(request).held().after(Duration::from_millis(150)),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    let others = Vec::from_iter((0..200).map(|number| format!("turn-{number:03}")));
    let (earlier, later) = others.split_at(100);
    for names in [earlier, &["poison".to_owned()], later] {
        try_join_all(names.iter().map(|name| client.send(name, name, "key"))).await?;
    }

    for calls in 1..=4 {
        model.wait_for_count("poison", calls).await?;
        if calls <= 2 {
            model.wait_for("all 201 turns to be in flight", |ledger| ledger.open == 201).await?;
        }
        cluster.gateway.kill().await?;
        if calls == 2 {
            model.release();
        }
        cluster.gateway.start().await?;
    }

    assert_eq!(client.ask("poison", "poison", "key").await?.status(), TurnStatus::Abandoned);
    for turn in try_join_all(others.iter().map(|name| client.ask(name, name, "key"))).await? {
        assert_eq!(turn.status(), TurnStatus::Completed, "{turn:?}");
    }
    let status = cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
    assert_eq!((status.counts.unwrap().tombstoned_sessions, model.count("poison")), (1, 4));
    Ok(())
}
