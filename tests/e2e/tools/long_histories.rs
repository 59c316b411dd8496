//! Neither memory nor storage grows faster than it must, however long the history.

use std::fs;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use resurgo_core::{
    compaction::SUMMARY_PROMPT,
    limits::{KIB, MIB},
};
use resurgo_proto::{ListEntriesRequest, SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, Node},
    model::{Answer, FakeModel},
};
use serde_json::json;

use super::rig::assert_says;

/// Less than any of these histories.
const SLACK: usize = 8 * MIB;

/// The memory that is the process's own, in bytes.
fn memory(node: &Node) -> Result<usize> {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid()?.as_raw_pid()))?;
    let kib = status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(kib.context("no RssAnon")?.parse::<usize>()? * KIB)
}

fn memories(cluster: &Cluster) -> Result<[usize; 2]> {
    Ok([memory(&cluster.coordinator)?, memory(&cluster.gateway)?])
}

fn assert_memory_near(cluster: &Cluster, empty: [usize; 2]) -> Result<()> {
    let now = memories(cluster)?;
    assert!(now.iter().zip(empty).all(|(now, empty)| *now < empty + SLACK), "{empty:?} to {now:?}");
    Ok(())
}

#[tokio::test]
async fn twenty_recoveries_in_a_session_of_19_000_entries_take_no_more_memory() -> Result<()> {
    let model = FakeModel::start(|request| match request {
        _ if request.system == SUMMARY_PROMPT => Answer::text("Much was asked for."),
        _ if request.asks("many calls") => (0..250).fold(Answer::text(""), |answer, _| {
            answer.then_call("exec", json!({ "command": "x".repeat(KIB / 2) }))
        }),
        _ if request.asks("interrupted") && request.attempt == 1 => Answer::echo(request).held(),
        _ => Answer::echo(request),
    })
    .await?;
    let cluster = Cluster::start(model.config() + "context_tokens = 16000").await?;
    let client = cluster.client();
    client.ask("s", "hello", "").await?;
    let empty = memories(&cluster)?;

    // Stopping a turn gives each of its open calls a result, all in one commit.
    for _ in 0..76 {
        client.send("s", "many calls", "").await?;
        client.wait_for_state("s", SessionState::Waiting).await?;
        client.ask("s", "/stop", "").await?;
    }
    let page = ListEntriesRequest { session: "s".into(), page_size: 1, ..Default::default() };
    assert!(client.chat().list_entries(page).await?.into_inner().last_number > 19_000);

    for round in 0..20 {
        let text = format!("interrupted {round:02}");
        client.send("s", &text, &text).await?;
        model.wait_for_count(&text, 1).await?;
        cluster.restart().await?;
        assert_eq!(client.ask("s", &text, &text).await?.status(), TurnStatus::Completed);
        assert_eq!(client.ask("other", "hello", "").await?.status(), TurnStatus::Completed);
        assert!(model.ledger().about(&text)[1].body.len() < 16 * KIB);
        assert_memory_near(&cluster, empty)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_turn_behind_48_mib_of_input_that_no_model_has_seen_does_not_load_it_all() -> Result<()> {
    let model = FakeModel::start(|request| match request {
        _ if request.system == SUMMARY_PROMPT => Answer::text("Much was asked for."),
        _ if request.asks("block") => Answer::echo(request).held(),
        _ => Answer::echo(request),
    })
    .await?;
    let cluster = Cluster::start(model.config() + "context_tokens = 16000").await?;
    let client = cluster.client();
    client.send("s", "block", "").await?;
    model.wait_for_count("block", 1).await?;
    let empty = memory(&cluster.gateway)?;
    for _ in 0..96 {
        client.send("s", &"x".repeat(512 * KIB), "").await?;
    }
    client.ask("s", "/stop", "").await?;
    cluster.restart().await?;

    assert_eq!(client.ask("s", "hello", "").await?.status(), TurnStatus::Completed);
    assert!(model.ledger().about("hello")[0].body.contains("Much was asked for."));
    assert!(memory(&cluster.gateway)? < empty + 3 * SLACK);
    Ok(())
}

#[tokio::test]
async fn a_thousand_full_sessions_cost_a_chat_in_one_of_them_no_memory() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let client = cluster.client();
    client.ask("first", "hello", "").await?;
    let empty = memories(&cluster)?;

    let text = "x".repeat(32 * KIB);
    let fill = async |number: usize| client.ask(&format!("s{number}"), &text, "").await.map(drop);
    stream::iter(0..1000).map(fill).buffer_unordered(50).try_collect::<()>().await?;
    cluster.restart().await?;
    assert_eq!(client.ask("s500", "hello", "").await?.status(), TurnStatus::Completed);
    assert_memory_near(&cluster, empty)
}

#[tokio::test]
async fn a_turn_that_calls_tools_for_ever_ends_at_100_steps_and_stores_only_those() -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("for ever") {
        true => Answer::call("list_dir", json!({ "path": "." })),
        false => Answer::text("noted"),
    })
    .await?;
    let cluster = Cluster::start(model.config() + "context_tokens = 400000").await?;
    let client = cluster.client();
    let stored = async |name: &str| {
        cluster.cli(&["backup", name]).await?;
        anyhow::Ok(fs::metadata(cluster.scratch().join(name))?.len() as usize)
    };
    client.ask("s", &"word".repeat(200_000), "").await?;
    let before = stored("before").await?;

    client.send("s", "for ever", "key").await?;
    for steps in 1..=100 {
        model.wait_for_count("for ever", steps).await?;
    }
    let turn = client.ask("s", "for ever", "key").await?;
    assert_eq!((turn.status(), model.count("for ever")), (TurnStatus::Failed, 100));
    assert_says(&turn.reply, "limit of 100 model steps");
    assert!(stored("after").await? < before + 200 * KIB);

    assert_eq!(client.ask("s", "go on", "").await?.reply, "noted");
    assert!(model.ledger().requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    Ok(())
}
