//! `WatchSession`, and calls that wait, across gateways and restarts.

use anyhow::{Context, Result};
use resurgo_core::limits::MIB;
use resurgo_proto::{
    DeleteSessionRequest, TurnStatus, WatchSessionResponse, watch_session_response::Event,
};
use resurgo_test_support::{
    cluster::{Cluster, Signal},
    model::{Answer, FakeModel},
    wait::in_time,
};
use tonic::Streaming;

/// What a watcher is shown.
#[derive(Debug, Default)]
pub(crate) struct Shown {
    pub(crate) entries: Vec<u64>,
    pub(crate) streamed: String,
}

/// Reads `events` up to the completion of the turn `turn_id`.
pub(crate) async fn until_completed(
    events: &mut Streaming<WatchSessionResponse>,
    turn_id: &str,
) -> Result<Shown> {
    let mut shown = Shown::default();
    loop {
        let response = in_time("an event", events.message()).await??.context("the watch ended")?;
        assert!(!response.turn_id.is_empty(), "{response:?}");
        match response.event.context("an empty event")? {
            Event::Entry(entry) => shown.entries.push(entry.number),
            Event::Delta(text) => shown.streamed += &text,
            Event::Discard(_) => shown.streamed.clear(),
            Event::Turn(turn) => {
                if turn.turn_id == turn_id && turn.status() == TurnStatus::Completed {
                    return Ok(shown);
                }
            }
        }
    }
}

#[tokio::test]
async fn a_watch_starts_after_any_entry_and_on_any_gateway() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text_in_chunks("a streamed answer", 5).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let other = cluster.another_gateway("b");
    other.start().await?;
    model.release();
    cluster.client().ask("s", "one", "").await?;
    model.hold();

    let mut watches = Vec::new();
    for gateway in [&cluster.gateway, &other] {
        for (after, first) in [(Some(0), 1), (Some(1), 2), (None, 3), (Some(u64::MAX), 3)] {
            watches.push((gateway.client().watch("s", after).await?, first));
        }
    }
    let turn = cluster.client().send("s", "two", "key").await?;
    let elsewhere = other.client();
    let waiting = tokio::spawn(async move { elsewhere.ask("s", "two", "key").await });
    model.wait_for_count("two", 1).await?;
    model.release();

    assert_eq!(waiting.await??.reply, "a streamed answer");
    for (mut events, first) in watches {
        let shown = until_completed(&mut events, &turn.turn_id).await?;
        assert_eq!(shown.entries, Vec::from_iter(first..=4));
        assert_eq!(shown.streamed, "a streamed answer");
    }
    Ok(())
}

#[tokio::test]
async fn a_watcher_is_given_what_its_gateway_missed_while_the_coordinator_restarted() -> Result<()>
{
    let cluster = Cluster::start("").await?;
    let other = cluster.another_gateway("b");
    other.start().await?;
    let mut events = other.client().watch("s", Some(0)).await?;

    other.signal(Signal::STOP)?;
    cluster.coordinator.restart().await?;
    cluster.client().ask("s", "one", "").await?;
    let last = cluster.client().ask("s", "two", "").await?;
    other.signal(Signal::CONT)?;
    assert_eq!(until_completed(&mut events, &last.turn_id).await?.entries, [1, 2, 3, 4]);
    Ok(())
}

#[tokio::test]
async fn a_watcher_that_does_not_read_holds_up_no_turn_and_misses_no_entry() -> Result<()> {
    // More bytes than a connection buffers, in more deltas than a gateway keeps.
    let model = FakeModel::start(|_| Answer::text_in_chunks(&"x".repeat(MIB), 1000)).await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut events = cluster.client().watch("s", Some(0)).await?;

    let client = cluster.client();
    for _ in 0..4 {
        assert_eq!(client.ask("s", "talk", "").await?.reply.len(), MIB);
        client.ask("s", "/new", "").await?;
    }
    let last = client.ask("s", "talk", "").await?;
    let shown = until_completed(&mut events, &last.turn_id).await?;
    assert!(shown.entries.is_sorted_by(|a, b| a < b) && shown.entries.ends_with(&[17, 18]));
    Ok(())
}

#[tokio::test]
async fn a_watch_follows_a_deleted_session_into_its_successor() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.client().ask("s", "one", "").await?;
    let other = cluster.another_gateway("b");
    other.start().await?;
    let mut events = other.client().watch("s", None).await?;

    // By the time that the watcher looks, the successor is as long as the deleted session was.
    other.signal(Signal::STOP)?;
    cluster.admin().delete_session(DeleteSessionRequest { session: "s".into() }).await?;
    let turn = cluster.client().ask("s", "two", "").await?;
    other.signal(Signal::CONT)?;
    assert_eq!(until_completed(&mut events, &turn.turn_id).await?.entries, [1, 2]);
    Ok(())
}
