//! A restart that the agent asks for is reported and continued once, wherever a crash falls.

use std::{
    fs::{self, File},
    time::Duration,
};

use anyhow::Result;
use resurgo_proto::{NoticeKind, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, notices},
    model::{Answer, FakeModel},
    platforms::{Chat, Kind, Said, Sender},
};
use serde_json::json;

use super::{
    add_job, approval, at_rest, be_down_for, count_containing, obey, reports, system_inputs,
    tamper, with_channel,
};

const RESTART: &str = r#"call restart_gateway {"reason": "why not", "continuation": "carry on"}"#;
const UPDATE: &str =
    r#"call restart_gateway {"reason": "news", "continuation": "carry on", "update": true}"#;
const CONTINUATION: &str = "[System] carry on";
const UPDATED: &str = "The gateway has restarted. The update succeeded.";
const UNKNOWN: &str = "It is unknown whether the change took effect";

/// Adds a line to the file `updates` in the scratch folder.
const UPDATE_COMMAND: &str = "[gateway]\nupdate_command = ['sh', '-c', 'echo >> ~/updates']\n";

fn updates(cluster: &Cluster) -> usize {
    fs::read(cluster.scratch().join("updates")).map_or(0, |lines| lines.len())
}

fn boots(log: &str) -> usize {
    log.matches("gateway listening").count()
}

#[tokio::test]
async fn a_lone_gateway_restarts_in_place_and_continues_in_the_same_thread() -> Result<()> {
    for kind in Kind::CHATS {
        let model = FakeModel::start(obey).await?;
        let (platform, cluster) = with_channel(kind, &model.config()).await?;
        let (stage, chat) = (platform.stage(), Chat::Group(1));
        cluster.boot().await?;
        stage.listening().await;
        let thread = Some(stage.say(Said { mention: false, ..Said::new(chat, "a topic") }));
        stage.say(Said { thread, ..Said::new(chat, RESTART) });

        stage.until("the continuation", |it| it.visible.len() >= 3).await;
        at_rest(&cluster).await?;
        let ledger = stage.ledger();
        let ["Restarting the gateway: why not", "The gateway has restarted.", continued] =
            ledger.texts(chat)[..]
        else {
            panic!("{kind:?} shows {:#?}", ledger.visible)
        };
        assert!(continued.ends_with(CONTINUATION));
        assert!(ledger.visible.iter().all(|message| message.thread == thread));
        assert!(model.ledger().about(CONTINUATION)[0].body.contains("The gateway has restarted."));
        assert!(cluster.gateway.is_running() && boots(&cluster.gateway.log()) == 2);
    }
    Ok(())
}

/// Asks for an update from a thread, with one service dying at `failpoint`.
async fn update_with_a_crash(failpoint: &str, outcome: &str, updates_run: usize) -> Result<()> {
    let model = FakeModel::start(obey).await?;
    // Matrix drops a repeated send, so a kill during one leaves no doubt.
    let (platform, cluster) =
        with_channel(Kind::Matrix, &(model.config() + UPDATE_COMMAND)).await?;
    let (stage, chat) = (platform.stage(), Chat::Group(1));
    let mut nodes = [&cluster.gateway, &cluster.coordinator];
    nodes.rotate_left(usize::from(failpoint.starts_with("coordinator")));
    let [victim, survivor] = nodes;
    victim.spawn_failing_at(failpoint)?;
    survivor.start().await?;
    stage.listening().await;

    let thread = Some(stage.say(Said { mention: false, ..Said::new(chat, "a topic") }));
    stage.say(Said { thread, ..Said::new(chat, UPDATE) });
    let approve = format!("/approve {}", approval(&cluster).await?);
    stage.say(Said { thread, ..Said::new(chat, approve) });
    victim.exited().await?;
    victim.spawn(&[])?;
    model.wait_for_count(CONTINUATION, 1).await?;
    at_rest(&cluster).await?;

    let ledger = stage.ledger();
    let texts = ledger.texts(chat);
    let counts = ["Restarting the gateway", outcome, CONTINUATION];
    assert_eq!(counts.map(|it| count_containing(&texts, it)), [1; 3], "{failpoint}: {texts:#?}");
    assert!(texts.len() == 5 && ledger.visible.iter().all(|message| message.thread == thread));
    assert_eq!((model.count(CONTINUATION), updates(&cluster)), (1, updates_run), "{failpoint}");
    Ok(())
}

#[tokio::test]
async fn an_update_is_reported_and_continued_once_wherever_the_gateway_dies() -> Result<()> {
    update_with_a_crash("gateway.restart_requested", UPDATED, 1).await?;
    update_with_a_crash("gateway.restart_applying", UNKNOWN, 0).await?;
    update_with_a_crash("gateway.restart_changed", UNKNOWN, 1).await?;
    update_with_a_crash("gateway.restart_applied", UPDATED, 1).await?;
    update_with_a_crash("gateway.after_goodbye", UPDATED, 1).await
}

#[tokio::test]
async fn an_update_is_reported_and_continued_once_wherever_the_coordinator_dies() -> Result<()> {
    for phase in ["requested", "applying", "applied", "done"] {
        for moment in ["before", "after"] {
            let failpoint = format!("coordinator.{moment}_commit.sentinel_{phase}");
            update_with_a_crash(&failpoint, UPDATED, 1).await?;
        }
    }
    Ok(())
}

/// Both services are down, and the session `main` waits for its restart to end.
async fn stranded() -> Result<(FakeModel, Cluster)> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::new(model.config())?;
    cluster.gateway.spawn_failing_at("gateway.after_goodbye")?;
    cluster.coordinator.start().await?;
    cluster.client().send("main", RESTART, "key").await?;
    cluster.gateway.exited().await?;
    cluster.coordinator.kill().await?;
    Ok((model, cluster))
}

#[tokio::test]
async fn a_gateway_that_is_not_back_in_ten_minutes_is_reported() -> Result<()> {
    let (model, cluster) = stranded().await?;
    be_down_for(&cluster, Duration::from_mins(11)).await?;
    at_rest(&cluster).await?;
    let reports = reports(&cluster, "main", 1).await?;
    assert!(reports.len() == 1 && reports[0].contains("did not come back"), "{reports:?}");
    assert_eq!(model.count(CONTINUATION), 1);
    Ok(())
}

#[tokio::test]
async fn the_debugging_copy_of_a_sentinel_decides_nothing() -> Result<()> {
    let (_model, cluster) = stranded().await?;
    let copy = r#"UPDATE sentinels SET payload_json = '{"phase": "done", "continuation": "no"}'"#;
    tamper(&cluster, copy).await?;
    cluster.boot().await?;
    assert_eq!(system_inputs(&cluster, "main").await?, ["carry on"]);
    Ok(())
}

async fn restless_model() -> Result<FakeModel> {
    FakeModel::start(|request| match request.asks(CONTINUATION) {
        true => Answer::text("It is back."),
        false => {
            let continuation = if request.asks("for ever") { "for ever" } else { "carry on" };
            Answer::call("restart_gateway", json!({ "reason": "x", "continuation": continuation }))
        }
    })
    .await
}

#[tokio::test]
async fn a_restart_loop_is_stopped_by_the_limit_until_the_window_has_passed() -> Result<()> {
    let model = restless_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().send("main", "restart for ever", "key").await?;
    reports(&cluster, "main", 3).await?;
    at_rest(&cluster).await?;

    let entries = cluster.client().entries("main").await?;
    let failures = notices(&entries, NoticeKind::Failure);
    assert_eq!(count_containing(&failures, "limit of 3 restarts in 10 minutes"), 1);
    assert_eq!((model.count("for ever"), boots(&cluster.gateway.log())), (4, 4));

    cluster.coordinator.restart().await?;
    assert_eq!(cluster.client().ask("other", "restart", "1").await?.status(), TurnStatus::Failed);
    cluster.cli(&["restart"]).await?;
    be_down_for(&cluster, Duration::from_mins(10)).await?;
    cluster.client().ask("other", "restart", "2").await?;
    model.wait_for_count(CONTINUATION, 1).await.map(drop)
}

#[tokio::test]
async fn a_job_that_restarts_the_gateway_under_up_does_so_once_a_slot_up_to_the_limit() -> Result<()>
{
    let model = restless_model().await?;
    let cluster = Cluster::new(model.config())?;
    let log = cluster.scratch().join("up.log");
    let file = File::create(&log)?;
    let mut up = cluster.command(&["up"]).stdout(file.try_clone()?).stderr(file).spawn()?;
    cluster.client().ask("main", "/help", "").await?;
    let job = add_job(&cluster, &["--every", "1s", "restart"]).await?;

    model.wait_for_count(CONTINUATION, 3).await?;
    // Each of three runs reports twice, and the fourth once.
    reports(&cluster, "main", 7).await?;
    cluster.cli(&["cron", "pause", &job]).await?;
    at_rest(&cluster).await?;
    let reports = reports(&cluster, "main", 7).await?;
    assert_eq!(count_containing(&reports, "The gateway has restarted."), 3, "{reports:#?}");
    assert!(count_containing(&reports, "limit of 3 restarts") > 0, "{reports:#?}");
    let log = fs::read_to_string(log)?;
    assert!(boots(&log) == 4 && !log.contains("restarting in"), "{log}");
    assert!(up.try_wait()?.is_none());
    Ok(())
}

#[tokio::test]
async fn an_operator_updates_and_a_failed_update_restarts_nothing() -> Result<()> {
    let cluster = Cluster::start(UPDATE_COMMAND).await?;
    cluster.cli(&["restart", "--update"]).await?;
    assert_eq!((updates(&cluster), boots(&cluster.gateway.log())), (1, 2));

    for (config, cause) in [
        ("[gateway]\nupdate_command = ['false']", "exit status: 1"),
        ("", "gateway.update_command"),
    ] {
        cluster.configure(config)?;
        cluster.cli(&["restart"]).await?;
        let before = boots(&cluster.gateway.log());
        let refused = cluster.try_cli(&["restart", "--update"]).await?;
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");
        assert_eq!(cluster.gateway.readiness().await?, Ok(()));
        assert_eq!(boots(&cluster.gateway.log()), before);
    }
    Ok(())
}

#[tokio::test]
async fn neither_a_guest_nor_a_denied_update_restarts_anything() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let (platform, cluster) =
        with_channel(Kind::Telegram, &(model.config() + UPDATE_COMMAND)).await?;
    cluster.boot().await?;
    platform.stage().say(Said { sender: Sender::Guest, ..Said::new(Chat::Direct(1), RESTART) });
    let seen = platform.stage().until("the refusal", |it| !it.visible.is_empty()).await.visible;
    assert!(seen[0].text.contains("for owners only"), "{seen:?}");

    cluster.client().send("main", UPDATE, "key").await?;
    cluster.cli(&["approvals", "deny", &approval(&cluster).await?]).await?;
    assert!(cluster.client().ask("main", UPDATE, "key").await?.reply.contains("denied"));
    assert_eq!((updates(&cluster), boots(&cluster.gateway.log())), (0, 1));
    Ok(())
}
