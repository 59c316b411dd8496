//! What an operator can do to sessions: reset them, and erase them.

use std::fs;

use anyhow::Result;
use resurgo_proto::{SessionState, TurnStatus};
use resurgo_test_support::{
    model::{Answer, FakeModel},
    postgres::Postgres,
};
use serde_json::json;

use crate::databases::{on_both_databases, start_on};

on_both_databases!(
    tombstoned_sessions_are_reset_together_with_their_history_kept,
    a_deleted_session_leaves_none_of_its_content,
);

async fn tombstoned_sessions_are_reset_together_with_their_history_kept(
    postgres: Option<&Postgres>,
) -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("doomed") {
        true => Answer::default().held(),
        false => Answer::echo(request),
    })
    .await?;
    let cluster = start_on(postgres, model.config() + "[recovery]\nmax_attempts = 1").await?;
    let (client, wedged) = (cluster.client(), ["one", "two", "three"]);
    for (earlier, session) in wedged.into_iter().enumerate() {
        client.ask(session, "remember this", "").await?;
        client.send(session, "doomed", "key").await?;
        for calls in 1..=2 {
            model.wait_for_count("doomed", 2 * earlier + calls).await?;
            cluster.gateway.restart().await?;
        }
        client.wait_for_state(session, SessionState::Tombstoned).await?;
    }
    client.send("busy", "doomed", "key").await?;
    cluster.status_says("3 tombstoned sessions").await?;

    assert_eq!(cluster.cli(&["sessions", "reset", "three"]).await?, "Reset 1 session.\n");
    let reset_all = ["sessions", "reset", "--tombstoned", "--keep-history"];
    assert_eq!(cluster.cli(&reset_all).await?, "Reset 2 sessions.\n");
    assert_eq!(cluster.cli(&reset_all).await?, "Reset 0 sessions.\n");

    for session in wedged {
        let text = format!("<{session}>");
        assert_eq!(client.ask(session, &text, "").await?.status(), TurnStatus::Completed);
        let remembers = model.ledger().about(&text)[0].body.contains("remember this");
        assert_eq!(remembers, session != "three");
        assert_eq!(client.ask(session, "doomed", "key").await?.status(), TurnStatus::Abandoned);
    }
    client.wait_for_state("busy", SessionState::Running).await.map(drop)
}

async fn a_deleted_session_leaves_none_of_its_content(postgres: Option<&Postgres>) -> Result<()> {
    let model = FakeModel::start(|request| match request.results().len() {
        0 if request.asks("delegate") => {
            Answer::call("spawn_subagent", json!({ "task": "SECRET" }))
                .then_call("schedule", json!({ "message": "SECRET job", "every": "1h" }))
        }
        _ if request.asks("slow") => Answer::default().held(),
        _ => Answer::echo(request),
    })
    .await?;
    let cluster = start_on(postgres, model.config()).await?;
    let client = cluster.client();
    client.ask("bystander", "PUBLIC", "").await?;
    client.ask("SECRET name", "delegate SECRET", "SECRET key").await?;
    model.wait_for("the child's result", |ledger| ledger.requests.len() == 5).await?;
    client.ask("SECRET name", "/new", "").await?;
    client.send("SECRET name", "slow SECRET", "").await?;
    model.wait_for_count("slow", 1).await?;

    cluster.cli(&["sessions", "delete", "SECRET name"]).await?;
    model.wait_for("the running call to end", |ledger| ledger.open == 0).await?;

    let mut stored = Vec::new();
    if postgres.is_some() {
        cluster.cli(&["backup", "copy"]).await?;
        stored = fs::read(cluster.scratch().join("copy"))?;
    } else {
        for file in ["resurgo.db", "resurgo.db-wal"] {
            stored.extend(fs::read(cluster.home().join(file))?);
        }
    }
    let stored = String::from_utf8_lossy(&stored);
    let holds = |word: &str| {
        let hex = String::from_iter(word.bytes().map(|byte| format!("{byte:02x}")));
        stored.contains(word) || stored.contains(&hex)
    };
    assert!(holds("PUBLIC") && !holds("SECRET"), "{}", cluster.cli(&["sessions"]).await?);

    assert!(!client.ask("SECRET name", "afresh", "SECRET key").await?.duplicate);
    assert_eq!(model.ledger().about("afresh")[0].messages.len(), 1);
    Ok(())
}
