//! The pages in real Chromium. The browser's side of each test is a scene in `tests/browser/scenes`.

use std::{fs, process::Stdio};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use resurgo_proto::{AddScheduleRequest, ListDeliveriesRequest, SessionState};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, CHAT_TOKEN, Cluster},
    model::{Answer, FakeModel, ModelRequest},
    platforms::{Call, Chat, FakePlatform, Fault, Said, Telegram},
    program::in_repository,
    wait::{eventually, in_time},
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::scripted_model;

/// A running scene. It prints a cue whenever it needs something done, and waits for a line.
struct Scene {
    process: Child,
    cues: Lines<BufReader<ChildStdout>>,
}

impl Scene {
    fn play(name: &str, cluster: &Cluster, token: &str) -> Result<Self> {
        let mut command = Command::new("node");
        command.arg(in_repository(&format!("tests/browser/scenes/{name}.js")));
        command.args([&cluster.gateway.http_url(), token]);
        // Not killed on drop: it closes its browser, and ends, once its input does.
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.context("cannot start node")?;
        let cues = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Self { process, cues })
    }

    async fn on(&mut self, cue: &str, act: impl Future<Output = Result<()>>) -> Result<()> {
        let heard = self.cues.next_line().await?;
        ensure!(heard.as_deref() == Some(cue), "the scene said {heard:?} instead of {cue:?}");
        act.await?;
        Ok(self.process.stdin.as_mut().context("no pipe")?.write_all(b"\n").await?)
    }

    async fn release(&mut self, model: &FakeModel) -> Result<()> {
        let release = async {
            model.release();
            Ok(())
        };
        self.on("release the model", release).await
    }

    /// Each of a scene's waits has a deadline, so it does end.
    async fn end(mut self) -> Result<()> {
        let rest = self.cues.next_line().await?;
        let status = in_time("the scene to end", self.process.wait()).await??;
        ensure!(rest.is_none() && status.success(), "the scene ended with {status}: {rest:?}");
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs Chromium and playwright-core"]
async fn the_page_rides_out_kills_with_one_whole_answer_and_sends_its_outbox_once() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut scene = Scene::play("outage", &cluster, CHAT_TOKEN)?;
    scene.on("kill the gateway", cluster.gateway.kill()).await?;
    scene.on("start the gateway", cluster.gateway.start()).await?;
    scene.release(&model).await?;

    scene.on("kill the gateway", cluster.gateway.kill()).await?;
    let doomed = async {
        cluster.gateway.spawn_failing_at("gateway.before_answer")?;
        cluster.gateway.ready().await
    };
    scene.on("start a gateway that dies before it acknowledges", doomed).await?;
    let replace = async {
        cluster.gateway.exited().await?;
        cluster.gateway.start().await
    };
    scene.on("replace it", replace).await?;
    scene.end().await?;
    assert_eq!(cluster.client().explain("outage").await?.turns.len(), 2);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and playwright-core"]
async fn a_resend_notice_outlasts_a_reload_and_the_buttons_approve_stop_and_start_over()
-> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::new(model.config())?;
    cluster.coordinator.start().await?;
    cluster.gateway.spawn_failing_at("file-before-rename")?;
    cluster.gateway.ready().await?;
    let mut scene = Scene::play("effects", &cluster, ADMIN_TOKEN)?;
    let replace = async {
        cluster.gateway.exited().await?;
        cluster.gateway.start().await
    };
    scene.on("replace the gateway once it has died", replace).await?;
    scene.end().await?;
    assert_eq!(fs::read_to_string(cluster.workspace().join("runs"))?, "ran\n");
    assert_eq!(model.count("write"), 1);
    assert_eq!(model.ledger().about("a picture")[0].turn()[0].images.len(), 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and playwright-core"]
async fn markup_from_a_user_a_model_or_a_tool_stays_text_and_fetches_nothing() -> Result<()> {
    let markup = "<img src=/beacon onerror=alert(1)> <script>alert(2)</script> \
                  [link](javascript:alert(3)) ![image](https://elsewhere.example/beacon.png) **bold**";
    let model = FakeModel::start(move |request| match request.results()[..] {
        [] => Answer::call("read_file", json!({ "path": "markup", "<b>": markup })),
        [_] => Answer::call("read_file", json!({ "path": "markup" })),
        _ => Answer::text(format!("Done: {markup}")),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    fs::write(cluster.workspace().join("markup"), markup)?;
    cluster.client().ask("<b>a/b?c#d", markup, "").await?;
    Scene::play("markup", &cluster, ADMIN_TOKEN)?.end().await
}

#[tokio::test]
#[ignore = "needs Chromium and playwright-core"]
async fn a_tombstone_is_explained_and_an_operator_reopens_the_session() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config() + "[recovery]\nmax_attempts = 2").await?;
    cluster.client().send("wedged", "slow", "").await?;
    for calls in 1..=3 {
        model.wait_for_count("slow", calls).await?;
        cluster.gateway.restart().await?;
    }
    Scene::play("tombstone", &cluster, ADMIN_TOKEN)?.end().await?;
    assert_eq!((model.count("slow"), model.count("anyone there?")), (3, 1));
    Ok(())
}

fn busy_agent(request: &ModelRequest) -> Answer {
    const REPORT: &str = "The release is ready, apart from one thing.\n\n\
        | Check | Result |\n|---|---|\n| Tests | 412 passed |\n| Changelog | **no entry for 2.4** |\n\n\
        I can write the entry from `git log v2.3..HEAD`. Shall I?";
    match request.results().len() {
        0 if request.asks("release") => {
            Answer::call("read_file", json!({ "path": "CHANGELOG.md" }))
        }
        1 if request.asks("release") && request.attempt == 1 => Answer::text(REPORT).held(),
        1 if request.asks("release") => Answer::text(REPORT),
        0 if request.asks("go ahead") => {
            Answer::call("exec", json!({ "command": "git log --oneline v2.3..HEAD" }))
        }
        0 if request.asks("back up") => {
            Answer::call("spawn_subagent", json!({ "task": "Copy the archive, slowly" }))
        }
        _ if request.asks("slowly") => Answer::text("Copied.").held(),
        _ => Answer::text("It is under way."),
    }
}

/// An installation with something on every tab of the control page.
async fn keep_busy(cluster: &Cluster, model: &FakeModel, telegram: &Telegram) -> Result<()> {
    let client = cluster.client();
    let names = Vec::from_iter((1..=60).map(|number| format!("ticket-{number}")));
    try_join_all(names.iter().map(|name| client.ask(name, "hello", ""))).await?;
    try_join_all(names.iter().map(|name| client.ask("long", name, ""))).await?;

    fs::write(cluster.workspace().join("CHANGELOG.md"), "## 2.3\n")?;
    client.send("release-2.4", "Is the release ready to ship?", "").await?;
    model.wait_for_count("release", 2).await?;
    cluster.gateway.restart().await?;
    client.send("release-2.4", "Yes, go ahead.", "").await?;
    client.wait_for_state("release-2.4", SessionState::Waiting).await?;

    client.ask("backups", "back up the archive", "").await?;
    let [session, message, cron] =
        ["backups", "Check last night's backup", "0 7 29 2 *"].map(String::from);
    cluster
        .admin()
        .add_schedule(AddScheduleRequest { session, message, cron, ..Default::default() })
        .await?;

    telegram.stage().fail(Call::Send, Fault::Refuse, usize::MAX);
    telegram.stage().say(Said::new(Chat::Direct(1), "hello"));
    let dead_letter = async || {
        let request = ListDeliveriesRequest { dead_letters: true, ..Default::default() };
        cluster
            .admin()
            .list_deliveries(request)
            .await?
            .into_inner()
            .deliveries
            .pop()
            .context("none")
    };
    eventually("a dead letter", dead_letter).await?;
    telegram.stage().heal();
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and playwright-core"]
async fn every_page_fits_a_phone_and_the_control_pages_actions_work() -> Result<()> {
    let (model, telegram) = (FakeModel::start(busy_agent).await?, Telegram::start().await);
    let cluster = Cluster::new(model.config() + &telegram.config())?;
    telegram.env().into_iter().for_each(|(name, value)| cluster.set_env(name, value));
    cluster.boot().await?;
    keep_busy(&cluster, &model, &telegram).await?;

    Scene::play("control", &cluster, ADMIN_TOKEN)?.end().await?;
    telegram.stage().until("the retried letter", |ledger| ledger.visible.len() == 1).await;
    assert!(cluster.client().explain("ticket-1").await.is_err());
    Ok(())
}
