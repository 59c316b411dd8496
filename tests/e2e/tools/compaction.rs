//! Conversations that outgrow the model's context. The fake refuses any request that parts a call
//! from its result.

use std::{collections::BTreeSet, fs};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use resurgo_core::compaction::SUMMARY_PROMPT;
use resurgo_proto::{TurnStatus, entry::Body};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel, ModelRequest, Role},
};
use serde_json::json;

use super::rig::assert_says;

const CONTEXT_TOKENS: usize = 6000;
const SUMMARY: &str = "They spoke of many things.";

fn tokens(count: usize) -> String {
    "word".repeat(count)
}

fn is_compacted(request: &ModelRequest) -> bool {
    request.messages[0].text.contains("no longer fits")
}

/// `summary` answers each request for one, and `script` the others.
async fn start(
    summary: Answer,
    script: impl Fn(&ModelRequest) -> Answer + Send + Sync + 'static,
) -> Result<(FakeModel, Cluster)> {
    let model = FakeModel::start(move |request| match request.system == SUMMARY_PROMPT {
        true => summary.clone(),
        false => script(request),
    })
    .await?;
    let config = format!("{}context_tokens = {CONTEXT_TOKENS}", model.config());
    let cluster = Cluster::start(config).await?;
    fs::write(cluster.workspace().join("page"), tokens(100))?;
    Ok((model, cluster))
}

async fn complete(cluster: &Cluster, session: &str, text: &str) -> Result<()> {
    let turn = cluster.client().ask(session, text, "").await?;
    ensure!(turn.status() == TurnStatus::Completed, "{turn:?}");
    Ok(())
}

fn read_two_pages() -> Answer {
    let page = json!({ "path": "page" });
    Answer::call("read_file", &page).then_call("read_file", &page)
}

#[tokio::test]
async fn near_the_limit_older_history_is_summarised_and_the_transcript_stays_whole() -> Result<()> {
    let (model, cluster) = start(Answer::text(SUMMARY), |_| Answer::text("noted")).await?;
    for number in 0..12 {
        complete(&cluster, "s", &format!("fact-{number:02} {}", tokens(800))).await?;
    }
    let before = model.ledger();
    assert!(before.requests.iter().all(|request| request.body.len() < CONTEXT_TOKENS * 4));
    let asked = before.requests.iter().find(|request| request.system == SUMMARY_PROMPT);
    assert_says(&asked.expect("a request for a summary").body, "fact-00");

    cluster.restart().await?;
    complete(&cluster, "s", "after a restart").await?;
    let after = model.ledger();
    let last = after.about("after a restart")[0];
    assert!(last.extends(before.about("fact-11")[0]));
    assert!(last.body.contains(SUMMARY) && !last.body.contains("fact-00"));
    let entries = cluster.client().entries("s").await?;
    assert_eq!(entries.iter().filter(|it| matches!(it.body, Some(Body::Input(_)))).count(), 13);
    assert_says(&cluster.cli(&["history", "s"]).await?, "fact-11");
    Ok(())
}

#[tokio::test]
async fn on_an_overflow_error_history_is_summarised_and_the_request_made_again() -> Result<()> {
    let (model, cluster) = start(Answer::text(SUMMARY), |request| match request.messages.len() {
        ..5 => Answer::text("noted"),
        _ => Answer::overflow(),
    })
    .await?;
    for text in ["one", "two", "three"] {
        complete(&cluster, "s", text).await?;
    }
    let ledger = model.ledger();
    let [refused, accepted] = ledger.about("three")[..] else { panic!("not two requests") };
    assert!(!is_compacted(refused) && accepted.messages[0].text.contains(SUMMARY));
    Ok(())
}

#[tokio::test]
async fn if_the_summary_fails_history_is_cut_and_the_turn_keeps_its_request() -> Result<()> {
    let (model, cluster) = start(Answer::error(403, "no summaries"), |request| {
        if is_compacted(request) { Answer::text("done") } else { read_two_pages() }
    })
    .await?;
    complete(&cluster, "s", "read on and on").await?;
    let last = model.ledger().requests.pop().expect("a request");
    assert_says(&last.messages[0].text, "The user asked: read on and on");
    assert!(!last.results().is_empty());
    cluster.gateway.wait_for_log("cutting history without a summary").await
}

#[tokio::test]
async fn a_kill_during_the_summary_loses_nothing() -> Result<()> {
    let (model, cluster) = start(Answer::text(SUMMARY).held(), |_| Answer::text("noted")).await?;
    complete(&cluster, "s", &format!("first {}", tokens(3000))).await?;
    let second = format!("second {}", tokens(1500));
    cluster.client().send("s", &second, "key").await?;
    model.wait_for("the request for a summary", |ledger| ledger.requests.len() == 2).await?;
    cluster.restart().await?;
    model.release();

    assert_eq!(cluster.client().ask("s", &second, "key").await?.reply, "noted");
    let last = model.ledger().requests.pop().expect("a request");
    assert!(last.asks("second") && last.body.contains(SUMMARY) && last.has_restart_note());
    Ok(())
}

#[tokio::test]
async fn a_message_that_can_never_fit_fails_with_the_reason_and_spoils_nothing() -> Result<()> {
    let (_model, cluster) = start(Answer::text(SUMMARY), |request| {
        let fits = request.body.len() < CONTEXT_TOKENS * 4;
        if fits { Answer::text("noted") } else { Answer::overflow() }
    })
    .await?;
    complete(&cluster, "s", "hello").await?;
    let turn = cluster.client().ask("s", &tokens(10 * CONTEXT_TOKENS), "").await?;
    assert_eq!(turn.status(), TurnStatus::Failed);
    assert_says(&turn.reply, "does not fit the model's context");
    complete(&cluster, "s", "something shorter").await
}

#[tokio::test]
async fn a_cut_at_any_boundary_of_a_tool_heavy_history_gives_a_valid_request() -> Result<()> {
    const STEPS: usize = 5;
    let (model, cluster) = start(Answer::error(403, "no summaries"), |request| match request {
        _ if request.asks("probe") && !is_compacted(request) => Answer::overflow(),
        _ if request.asks("research") && request.results().len() < 2 * STEPS => read_two_pages(),
        _ => Answer::text("done"),
    })
    .await?;
    // The longer the probe, the less room is left for what came before it, so that from one session
    // to the next the cut is due one result later.
    let probe = async |padding: usize| {
        let session = format!("s{padding}");
        complete(&cluster, &session, &format!("research {}", tokens(2200))).await?;
        complete(&cluster, &session, &format!("probe {}", tokens(padding))).await
    };
    try_join_all((500..=2000).step_by(75).map(probe)).await?;

    let ledger = model.ledger();
    let results = |it: &ModelRequest| it.messages.iter().filter(|it| it.role == Role::Tool).count();
    let kept = ledger.about("probe").into_iter().filter(|it| is_compacted(it)).map(results);
    assert_eq!(BTreeSet::from_iter(kept), BTreeSet::from_iter((0..=STEPS).map(|step| 2 * step)));
    Ok(())
}
