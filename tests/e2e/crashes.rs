//! What a SIGKILL of either service does to the turns in flight.

use std::fs;

use anyhow::Result;
use futures::future::try_join_all;
use resurgo_proto::{NoticeKind, SessionState, TurnStatus, watch_session_response::Event};
use resurgo_test_support::{
    cluster::{Cluster, notices, request},
    model::{Answer, FakeModel},
    postgres::Postgres,
    wait::in_time,
};
use serde_json::json;
use tonic::Code;
use tonic_types::StatusExt;

async fn holding_model() -> Result<FakeModel> {
    FakeModel::start(|request| Answer::echo(request).held()).await
}

async fn two_hundred_turns_resume_once(model: &FakeModel, cluster: &Cluster) -> Result<()> {
    let client = cluster.client();
    let names = Vec::from_iter((0..200).map(|number| format!("turn-{number:03}")));
    try_join_all(names.iter().map(|name| client.send(name, name, "key"))).await?;
    model.wait_for("200 open calls", |ledger| ledger.open == 200).await?;

    cluster.gateway.restart().await?;
    model.wait_for("200 more calls", |ledger| ledger.requests.len() == 400).await?;
    model.release();

    let turns = try_join_all(names.iter().map(|name| client.ask(name, name, "key"))).await?;
    let ledger = model.ledger();
    for (name, turn) in names.iter().zip(turns) {
        assert!(turn.duplicate && turn.status() == TurnStatus::Completed, "{turn:?}");
        assert!(turn.reply.ends_with(name));
        let [first, resumed] = ledger.about(name)[..] else { panic!("not two calls for {name}") };
        assert!(resumed.extends(first) && resumed.has_restart_note() && !first.has_restart_note());
    }
    let completed = [("action", "resume"), ("status", "completed")];
    let counted = cluster.coordinator.metric("openclaw_session_recovery_total", &completed).await?;
    assert_eq!(counted, 200.0);
    cluster.coordinator.wait_for_log("main-session-restart-recovery").await
}

#[tokio::test]
async fn two_hundred_turns_each_resume_once_after_the_gateway_is_killed() -> Result<()> {
    let model = holding_model().await?;
    two_hundred_turns_resume_once(&model, &Cluster::start(model.config()).await?).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_hundred_turns_each_resume_once_on_postgres() -> Result<()> {
    let (model, postgres) = (holding_model().await?, Postgres::start()?);
    let cluster = Cluster::start_on(&postgres.database()?, model.config()).await?;
    two_hundred_turns_resume_once(&model, &cluster).await
}

#[tokio::test]
async fn a_killed_coordinator_repeats_no_model_call_and_charges_nothing() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    client.send("s", "hello", "key").await?;
    model.wait_for_count("hello", 1).await?;

    cluster.coordinator.kill().await?;
    model.release();
    model.wait_for("the answer to end", |ledger| ledger.open == 0).await?;
    cluster.coordinator.start().await?;

    assert_eq!(client.ask("s", "hello", "key").await?.status(), TurnStatus::Completed);
    assert_eq!(model.count("hello"), 1);
    let explained = client.explain("s").await?;
    assert_eq!((explained.turns[0].attempts, explained.events.len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_kill_during_a_write_gives_one_notice_and_no_second_write() -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("save") {
        true => Answer::call("write_file", json!({ "path": "note.txt", "content": "first" })),
        false => Answer::echo(request),
    })
    .await?;
    let cluster = Cluster::new(model.config())?;
    cluster.coordinator.start().await?;
    cluster.gateway.spawn_failing_at("gateway.after_unsafe_tool")?;
    cluster.gateway.ready().await?;
    let client = cluster.client();
    drop(client.call(request("s", "save it", "key")).await);
    cluster.gateway.exited().await?;

    let note = cluster.workspace().join("note.txt");
    assert_eq!(fs::read_to_string(&note)?, "first");
    fs::write(&note, "changed since")?;
    cluster.gateway.start().await?;
    let turn = client.ask("s", "save it", "key").await?;
    assert_eq!(turn.status(), TurnStatus::NeedsResend);
    assert!(turn.reply.contains("write_file") && turn.reply.contains("note.txt"), "{turn:?}");

    cluster.restart().await?;
    assert_eq!(client.ask("s", "and now?", "next").await?.status(), TurnStatus::Completed);
    assert_eq!(notices(&client.entries("s").await?, NoticeKind::Resend), [&turn.reply]);
    assert_eq!((fs::read_to_string(&note)?, model.count("save")), ("changed since".into(), 1));
    assert!(model.ledger().about("and now?")[0].body.contains("may have run"));
    Ok(())
}

#[tokio::test]
async fn the_draft_of_a_write_that_a_kill_cut_short_is_removed_by_the_next_gateway() -> Result<()> {
    let save = json!({ "path": "notes/a.txt", "content": "first" });
    let model = FakeModel::start(move |_| Answer::call("write_file", save.clone())).await?;
    let cluster = Cluster::new(model.config())?;
    cluster.coordinator.start().await?;
    cluster.gateway.spawn_failing_at("file-before-rename")?;
    cluster.gateway.ready().await?;
    drop(cluster.client().call(request("s", "save it", "key")).await);
    cluster.gateway.exited().await?;

    let files_in = |folder| fs::read_dir(cluster.workspace().join(folder)).map(Iterator::count);
    assert_eq!((files_in(".")?, files_in("notes")?), (3, 1));
    cluster.gateway.start().await?;
    assert_eq!((files_in(".")?, files_in("notes")?), (2, 0));
    Ok(())
}

#[tokio::test]
async fn a_resumed_turn_keeps_its_finished_steps() -> Result<()> {
    let model = FakeModel::start(|request| match request.results()[..] {
        [] => Answer::call("read_file", json!({ "path": "a.txt" })),
        [content, ..] => Answer::text(format!("It says {content}")).held(),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    fs::write(cluster.workspace().join("a.txt"), "before")?;
    cluster.client().send("s", "read it", "key").await?;
    model.wait_for_count("read it", 2).await?;

    fs::write(cluster.workspace().join("a.txt"), "after")?;
    cluster.gateway.restart().await?;
    model.release();
    assert_eq!(cluster.client().ask("s", "read it", "key").await?.reply, "It says before");
    assert_eq!(model.count("read it"), 3);
    Ok(())
}

#[tokio::test]
async fn a_resumed_turn_keeps_its_prompt_and_its_tools_and_the_next_gets_the_new_ones() -> Result<()>
{
    let model = FakeModel::start(|request| match request.results()[..] {
        [] => Answer::call("list_dir", json!({ "path": "." })),
        _ => Answer::echo(request).held(),
    })
    .await?;
    let cluster = Cluster::start(model.config() + "[agent]\ninstructions = 'Old.'").await?;
    cluster.client().send("s", "first", "key").await?;
    model.wait_for_count("first", 2).await?;

    cluster.configure(model.config() + "[agent]\ninstructions = 'New.'\n[tools]\nexec = 'deny'")?;
    cluster.restart().await?;
    model.release();
    cluster.client().ask("s", "second", "").await?;
    let ledger = model.ledger();
    let (resumed, next) = (ledger.about("first")[2], ledger.about("second")[0]);
    assert!(resumed.system.starts_with("Old.") && resumed.offers("exec"));
    assert!(next.system.starts_with("New.") && !next.offers("exec"));
    Ok(())
}

#[tokio::test]
async fn a_turn_killed_at_every_resume_gets_three_attempts_and_a_tombstone() -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("doomed") {
        true => Answer::echo(request).held(),
        false => Answer::echo(request),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    client.send("s", "doomed", "key").await?;
    client.send("s", "queued", "queued").await?;
    for calls in 1..=4 {
        model.wait_for_count("doomed", calls).await?;
        cluster.gateway.restart().await?;
    }

    let explained = client.wait_for_state("s", SessionState::Tombstoned).await?;
    assert_eq!(explained.turns[0].attempts, 3);
    assert_eq!(client.ask("s", "doomed", "key").await?.status(), TurnStatus::Abandoned);
    let declined = client.ask("s", "queued", "queued").await?;
    assert!(declined.status() == TurnStatus::Abandoned && !declined.reply.is_empty());
    let refusal = client.call(request("s", "anyone there?", "")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert_eq!(refusal.get_details_error_info().unwrap().reason, "SESSION_TOMBSTONED");
    assert!(refusal.message().contains("/new"));
    assert!(cluster.cli(&["explain", "s"]).await?.contains("/new"));
    assert_eq!(client.ask("other", "hello", "").await?.status(), TurnStatus::Completed);

    client.ask("s", "/new", "new").await?;
    assert_eq!(client.ask("s", "afresh", "").await?.status(), TurnStatus::Completed);
    assert_eq!((model.count("doomed"), model.count("queued")), (4, 0));
    let ledger = model.ledger();
    let notes = ledger.about("doomed")[3].messages.iter().filter(|it| it.is_restart_note());
    assert_eq!(notes.count(), 1);
    assert_eq!(ledger.about("afresh")[0].messages.len(), 1);
    Ok(())
}

#[tokio::test]
async fn keys_and_queued_messages_survive_a_kill_of_both_services() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    let mut ids = Vec::new();
    for text in ["one", "two", "three"] {
        ids.push(client.send("s", text, text).await?.turn_id);
    }
    model.wait_for_count("one", 1).await?;

    cluster.restart().await?;
    model.wait_for_count("one", 2).await?;
    model.release();
    client.ask("s", "three", "three").await?;
    client.ask("s", "/new", "new").await?;
    cluster.restart().await?;

    for (text, id) in ["one", "two", "three"].into_iter().zip(ids) {
        let turn = client.ask("s", text, text).await?;
        assert!(turn.duplicate && turn.turn_id == id && turn.reply.ends_with(text), "{turn:?}");
    }
    assert!(client.ask("s", "/new", "new").await?.duplicate);
    let ledger = model.ledger();
    let asked = ledger.requests.iter().filter_map(|it| it.user_text().split_whitespace().last());
    assert_eq!(Vec::from_iter(asked), ["one", "one", "two", "three"]);
    Ok(())
}

#[tokio::test]
async fn a_resume_that_fails_frees_the_session_and_counts_as_no_success() -> Result<()> {
    let model = FakeModel::start(|request| match (request.asks("first"), request.attempt) {
        (true, 1) => Answer::echo(request).held(),
        (true, _) => Answer::error(401, "the key was revoked"),
        _ => Answer::echo(request),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    client.send("s", "first", "key").await?;
    model.wait_for_count("first", 1).await?;
    cluster.gateway.restart().await?;

    let turn = client.ask("s", "first", "key").await?;
    assert!(turn.status() == TurnStatus::Failed && turn.reply.contains("revoked"), "{turn:?}");
    assert_eq!(client.ask("s", "second", "").await?.status(), TurnStatus::Completed);
    for (status, count) in [("completed", 0.0), ("failed", 1.0)] {
        let labels = [("status", status)];
        assert_eq!(
            cluster.coordinator.metric("openclaw_session_recovery_total", &labels).await?,
            count
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_watcher_on_another_gateway_is_told_to_discard_a_cut_stream() -> Result<()> {
    let model = FakeModel::start(|request| match request.attempt {
        1 => Answer::text("half a").then_hold(),
        _ => Answer::text_in_chunks("a whole answer", 3),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let other = cluster.another_gateway("b");
    other.start().await?;
    let mut events = other.client().watch("s", Some(0)).await?;
    cluster.client().send("s", "hello", "key").await?;

    let mut shown = String::new();
    while let Some(response) = in_time("an event", events.message()).await?? {
        match response.event {
            Some(Event::Delta(text)) => shown += &text,
            Some(Event::Discard(_)) => shown.clear(),
            Some(Event::Turn(turn)) if turn.status() == TurnStatus::Completed => break,
            _ => {}
        }
        if shown == "half a" {
            cluster.gateway.kill().await?;
        }
    }
    assert_eq!(shown, "a whole answer");
    Ok(())
}
