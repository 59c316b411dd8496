//! The crash-loop breaker holds back side services, and nothing else.

use std::time::Duration;

use anyhow::{Result, ensure};
use resurgo_core::time::Time;
use resurgo_test_support::{
    cluster::Cluster,
    platforms::{Chat, Kind, Said},
    wait::eventually,
};

use super::{add_job, at_rest, holding_model, reports, set_clock, status, tasks, with_channel};

#[tokio::test]
async fn three_crashes_stop_channels_and_jobs_until_the_window_drains() -> Result<()> {
    let model = holding_model().await?;
    let (platform, cluster) = with_channel(Kind::Telegram, &model.config()).await?;
    let (stage, chat) = (platform.stage(), Chat::Direct(1));
    cluster.boot().await?;
    cluster.gateway.restart().await?;
    let first_unclean_boot = Time(status(&cluster).await?.gateways[0].started_ms);
    cluster.gateway.restart().await?;
    stage.say(Said::new(chat, "before"));
    model.wait_for_count("before", 1).await?;
    cluster.gateway.kill().await?;
    stage.say(Said::new(chat, "during"));
    cluster.gateway.start().await?;

    // Recovery, the outbox and the API go on.
    let job = add_job(&cluster, &["--at", "in 1ms", "tea"]).await?;
    model.release();
    stage.until("the recovered reply", |it| it.visible.len() == 1).await;
    assert!(cluster.client().ask("s", "hello", "").await?.reply.ends_with("hello"));
    eventually("the metric", async || {
        ensure!(cluster.coordinator.metric("resurgo_breakers_tripped", &[]).await? == 1.0);
        Ok(())
    })
    .await?;
    cluster.status_says("tripped").await?;
    assert!(cluster.try_cli(&["doctor"]).await?.stdout.contains("resurgo breaker clear"));
    at_rest(&cluster).await?;
    assert_eq!((stage.ledger().listeners, model.count("during")), (0, 0));
    assert!(tasks(&cluster, &job).await?.is_empty());

    // Only the coordinator restarts, to move its clock close to the end of the window.
    set_clock(&cluster, first_unclean_boot + Duration::from_secs(5 * 60 - 2));
    cluster.coordinator.restart().await?;
    let ledger = stage.until("the held message's reply", |it| it.visible.len() == 2).await;
    assert!(ledger.texts(chat)[1].ends_with("during"));
    assert!(reports(&cluster, "main", 1).await?[0].ends_with("tea"));
    Ok(())
}

#[tokio::test]
async fn clean_restarts_do_not_count_and_an_operator_can_clear_the_breaker() -> Result<()> {
    let (platform, cluster) = with_channel(Kind::Slack, "[recovery]\nbreaker_boots = 2").await?;
    let breaker = async |cluster: &Cluster| {
        let gateway = status(cluster).await?.gateways.remove(0);
        anyhow::Ok((gateway.unclean_boots, gateway.breaker_tripped))
    };
    cluster.boot().await?;
    cluster.cli(&["restart"]).await?;
    cluster.gateway.stop().await?;
    cluster.gateway.start().await?;
    assert_eq!(breaker(&cluster).await?, (0, false));

    cluster.gateway.restart().await?;
    cluster.restart().await?;
    assert_eq!(breaker(&cluster).await?, (2, true));
    platform.stage().until("no open socket", |it| it.listeners == 0).await;

    assert!(cluster.try_cli(&["breaker", "clear", "b"]).await?.stderr.contains("no gateway named"));
    cluster.cli(&["breaker", "clear", "a"]).await?;
    assert_eq!(breaker(&cluster).await?, (0, false));
    platform.stage().listening().await;
    Ok(())
}
