//! Nothing that a dead process owned stays wedged, and no history poisons its session.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use resurgo_core::compaction::SUMMARY_PROMPT;
use resurgo_proto::{NoticeKind, TurnStatus, entry::Body};
use resurgo_test_support::{
    cluster::{Cluster, Signal, notices},
    model::{Answer, FakeModel},
    wait::until,
};
use serde_json::json;

async fn model_that_holds(marker: &'static str) -> Result<FakeModel> {
    FakeModel::start(move |request| match request.asks(marker) {
        true => Answer::echo(request).held(),
        false => Answer::echo(request),
    })
    .await
}

#[tokio::test]
async fn a_session_whose_resumed_turn_is_killed_too_answers_the_next_message() -> Result<()> {
    let model = model_that_holds("old").await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    client.send("s", "old", "old").await?;
    for calls in 1..=2 {
        model.wait_for_count("old", calls).await?;
        cluster.restart().await?;
    }
    client.send("s", "new", "new").await?;
    model.release();

    for text in ["old", "new"] {
        assert!(client.ask("s", text, text).await?.reply.ends_with(text));
    }
    assert_eq!((model.count("old"), model.count("new")), (3, 1));
    Ok(())
}

#[tokio::test]
async fn messages_sent_while_the_budget_runs_out_are_declined_and_new_acts_at_once() -> Result<()> {
    let model = model_that_holds("doomed").await?;
    let cluster = Cluster::start(model.config() + "[recovery]\nmax_attempts = 1").await?;
    let client = cluster.client();
    client.send("s", "doomed", "doomed").await?;
    model.wait_for_count("doomed", 1).await?;
    cluster.gateway.restart().await?;
    model.wait_for_count("doomed", 2).await?;
    for text in ["one", "two"] {
        client.send("s", text, text).await?;
    }
    cluster.gateway.restart().await?;

    assert_eq!(client.ask("s", "/new", "new").await?.status(), TurnStatus::Completed);
    for text in ["one", "two"] {
        let turn = client.ask("s", text, text).await?;
        assert!(turn.status() == TurnStatus::Abandoned && turn.reply.contains("/new"), "{turn:?}");
    }
    let entries = client.entries("s").await?;
    let [notice] = notices(&entries, NoticeKind::Tombstone)[..] else { panic!("{entries:?}") };
    assert!(notice.contains("2 messages"), "{notice}");
    assert_eq!(client.ask("s", "three", "").await?.status(), TurnStatus::Completed);
    Ok(())
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn a_successor_with_the_same_pid_starts_with_nothing_to_clean_up() -> Result<()> {
    let model = model_that_holds("hello").await?;
    let cluster = Cluster::new(model.config() + "[recovery]\nlease = '10m'")?;
    let nodes = [&cluster.coordinator, &cluster.gateway];
    for node in nodes {
        // Each life is the first process of a new PID namespace.
        node.run_under(&["unshare", "--map-root-user", "--pid", "--kill-child"]);
    }
    cluster.boot().await?;
    cluster.client().send("s", "hello", "key").await?;
    model.wait_for_count("hello", 1).await?;

    cluster.kill().await?;
    for node in nodes {
        until("its port to close", || std::net::TcpStream::connect(node.http).is_err()).await?;
    }
    cluster.boot().await?;
    model.wait_for_count("hello", 2).await?;
    model.release();
    assert_eq!(cluster.client().ask("s", "hello", "key").await?.status(), TurnStatus::Completed);
    Ok(())
}

#[tokio::test]
async fn a_gateway_started_during_anothers_drain_finishes_its_long_job_once() -> Result<()> {
    let model = model_that_holds("long").await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().send("s", "long", "key").await?;
    model.wait_for_count("long", 1).await?;
    cluster.gateway.signal(Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;

    let successor = cluster.another_gateway("b");
    successor.start().await?;
    cluster.gateway.stop().await?;
    model.wait_for_count("long", 2).await?;
    model.release();

    let client = successor.client();
    assert_eq!(client.ask("s", "long", "key").await?.status(), TurnStatus::Completed);
    let entries = client.entries("s").await?;
    let replies = entries.iter().filter(|entry| matches!(entry.body, Some(Body::Response(_))));
    assert_eq!((replies.count(), model.count("long")), (1, 2));
    Ok(())
}

#[tokio::test]
async fn a_tool_heavy_history_can_be_trimmed_at_every_boundary() -> Result<()> {
    const STEPS: usize = 6;
    // Each conversation counts down to its overflow, and every other summary is refused.
    static UNTIL_OVERFLOW: AtomicUsize = AtomicUsize::new(0);
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let model = FakeModel::start(|request| {
        if request.system == SUMMARY_PROMPT {
            let refused = REQUESTS.load(Ordering::Relaxed).is_multiple_of(2);
            return if refused { Answer::error(400, "no") } else { Answer::text("A summary") };
        }
        let read = json!({ "path": "page" });
        match REQUESTS.fetch_add(1, Ordering::Relaxed) {
            number if number == UNTIL_OVERFLOW.load(Ordering::Relaxed) => Answer::overflow(),
            number if number % STEPS == STEPS - 1 => Answer::text("Done"),
            number => (0..number % 3)
                .fold(Answer::call("read_file", &read), |it, _| it.then_call("read_file", &read)),
        }
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    fs::write(cluster.workspace().join("page"), "words ".repeat(50))?;

    let client = cluster.client();
    for boundary in 1..2 * STEPS {
        UNTIL_OVERFLOW.store(boundary, Ordering::Relaxed);
        REQUESTS.store(0, Ordering::Relaxed);
        let session = format!("s{boundary}");
        for text in ["first", "second"] {
            assert_eq!(client.ask(&session, text, text).await?.reply, "Done");
        }
        let entries = client.entries(&session).await?;
        assert!(entries.iter().any(|entry| matches!(entry.body, Some(Body::Summary(_)))));
    }
    assert_eq!(model.take_violations(), [""; 0]);
    Ok(())
}
