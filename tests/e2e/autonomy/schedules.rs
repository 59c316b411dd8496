//! Making and managing jobs, by the agent's tools and by `resurgo cron`.

use anyhow::Result;
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    platforms::{Chat, Kind, Said, Sender},
};

use super::{add_job, at_rest, holding_model, obey, reports, schedules, tasks, with_channel};

#[tokio::test]
async fn a_job_reports_to_the_thread_that_made_it_with_its_makers_authority() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let config = model.config() + "[tools]\nguest = ['schedule']";
    let (platform, cluster) = with_channel(Kind::Slack, &config).await?;
    let (stage, chat) = (platform.stage(), Chat::Group(1));
    cluster.boot().await?;
    stage.listening().await;
    let thread = Some(stage.say(Said { mention: false, ..Said::new(chat, "a topic") }));
    let order = r#"call schedule {"message": "stretch", "at": "in 1 second"}"#;
    stage.say(Said { thread, sender: Sender::Guest, ..Said::new(chat, order) });

    let seen = stage.until("the report", |it| it.visible.len() == 2).await.visible;
    assert!(seen.iter().any(|message| message.text.ends_with("The job:\nstretch")), "{seen:?}");
    assert!(seen.iter().all(|message| message.chat == chat && message.thread == thread));
    assert_eq!(model.ledger().about("job is due")[0].tools, ["schedule"]);
    Ok(())
}

#[tokio::test]
async fn the_agent_lists_and_cancels_only_the_jobs_of_its_own_session() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    let say = async |session, text: &str| anyhow::Ok(client.ask(session, text, "").await?.reply);
    let order =
        r#"call schedule {"message": "news", "cron": "0 9 * * *", "timezone": "Asia/Tokyo"}"#;
    say("mine", order).await?;
    let job = schedules(&cluster).await?.remove(0).schedule_id;
    let cancel = format!(r#"call cancel_schedule {{"id": "{job}"}}"#);

    assert_eq!(say("other", "call list_schedules {}").await?, "This chat has no schedules.");
    assert!(say("other", &cancel).await?.contains("has no schedule"));
    cluster.coordinator.restart().await?;
    let listed = say("mine", "call list_schedules {}").await?;
    assert!(listed.starts_with(&format!("{job}: cron 0 9 * * * in Asia/Tokyo")), "{listed}");
    assert!(say("mine", &cancel).await?.starts_with("Removed"));
    assert!(schedules(&cluster).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_operator_pauses_runs_resumes_and_removes_a_job() -> Result<()> {
    let model = holding_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let job = add_job(&cluster, &["--every", "2 days", "tick"]).await?;
    let cron = async |action| cluster.cli(&["cron", action, &job]).await;

    cron("pause").await?;
    assert!(cluster.cli(&["cron", "list"]).await?.contains("paused"));
    cron("run").await?;
    assert!(cluster.try_cli(&["cron", "run", &job]).await?.stderr.contains("is running"));
    model.release();
    reports(&cluster, "main", 1).await?;
    assert!(cron("history").await?.contains("succeeded"));

    cron("resume").await?;
    assert!(cluster.cli(&["cron"]).await?.contains("armed"));
    cron("remove").await?;
    assert!(cluster.try_cli(&["cron", "run", &job]).await?.stderr.contains("no schedule"));
    assert_eq!(model.count("tick"), 1);
    Ok(())
}

#[tokio::test]
async fn a_run_that_answers_no_reply_is_recorded_and_reports_nothing() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text("NO_REPLY\n")).await?;
    let cluster = Cluster::start(model.config()).await?;
    let job = add_job(&cluster, &["--every", "1h", "anything new?"]).await?;
    cluster.cli(&["cron", "run", &job]).await?;
    at_rest(&cluster).await?;

    assert_eq!(tasks(&cluster, &job).await?[0].detail.trim(), "NO_REPLY");
    assert!(cluster.client().entries("main").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn bad_timings_get_a_clear_error_and_change_nothing() -> Result<()> {
    let model = FakeModel::start(obey).await?;
    let cluster = Cluster::start(model.config()).await?;
    for (key, value, zone, cause) in [
        ("cron", "61 * * * *", "UTC", "is no cron expression"),
        ("cron", "0 0 30 2 *", "UTC", "never comes"),
        ("cron", "0 9 * * *", "Berlin", "such as Europe/Berlin"),
        ("at", "2020-01-01 09:00", "UTC", "never comes"),
        ("at", "25:00", "UTC", "is no time"),
        ("every", "10ms", "UTC", "at least a second"),
        ("every", "", "UTC", "exactly one of"),
    ] {
        let flag = format!("--{key}");
        let refused =
            cluster.try_cli(&["cron", "add", &flag, value, "--timezone", zone, "x"]).await?;
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");

        let arguments = serde_json::json!({ "message": "x", key: value, "timezone": zone });
        let turn = cluster.client().ask("s", &format!("call schedule {arguments}"), "").await?;
        assert!(turn.reply.contains(cause), "{turn:?}");
    }
    assert!(
        cluster.try_cli(&["cron", "add", "--every", "1h", " "]).await?.stderr.contains("empty")
    );
    assert!(schedules(&cluster).await?.is_empty());
    assert!(cluster.client().explain("main").await.is_err());
    Ok(())
}
