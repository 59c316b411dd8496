//! The manual's grpcurl examples, run from its own text.

use std::{env, fs, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use resurgo_proto::{GetStatusRequest, ListTasksRequest, SessionState, TaskState, TurnStatus};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, Cluster, binary},
    model::{Answer, FakeModel, ModelRequest},
    platforms::{Call, Chat, FakePlatform, Fault, Said, Webhook},
    postgres::Postgres,
    program::{in_repository, read_from_repository, run},
    wait::{eventually, until},
};
use serde_json::{Deserializer, Value, json};
use tokio::process::Command;

const PAGE: &str = "docs/api.md";
const DOCUMENTED_ADDRESS: &str = "127.0.0.1:7410";

/// A `sh` block, and the block after it if that shows what it prints.
struct Example<'a> {
    script: &'a str,
    shown: Shown<'a>,
}

enum Shown<'a> {
    Nothing,
    /// A `json` block: part of the first message, with `…` for any text.
    Message(&'a str),
    /// A `text` block: some of the lines of an error.
    Error(&'a str),
}

fn examples(page: &str) -> Vec<Example<'_>> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let mut examples: Vec<Example> = Vec::new();
    for (language, text) in blocks {
        match (language, examples.last_mut()) {
            ("sh", _) => examples.push(Example { script: text, shown: Shown::Nothing }),
            ("json", Some(last)) => last.shown = Shown::Message(text),
            ("text", Some(last)) => last.shown = Shown::Error(text),
            _ => {}
        }
    }
    examples
}

/// The grpcurl commands on every other page, without the commands around them.
fn commands_elsewhere() -> Result<Vec<String>> {
    let mut pages = vec![in_repository("README.md")];
    for entry in fs::read_dir(in_repository("docs"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.is_file() && page.extension().is_some_and(|it| it == "md"));
    let mut commands = Vec::new();
    for page in pages.iter().filter(|page| !page.ends_with(PAGE)) {
        let text = fs::read_to_string(page)?.replace("\\\n", "");
        commands.extend(text.lines().filter(|it| it.starts_with("grpcurl -")).map(str::to_owned));
    }
    Ok(commands)
}

fn resembles(actual: &Value, shown: &Value) -> bool {
    match shown {
        Value::Object(fields) => fields.iter().all(|(key, shown)| resembles(&actual[key], shown)),
        Value::Array(items) => items.iter().enumerate().all(|(at, it)| resembles(&actual[at], it)),
        _ => actual == shown || (shown == "…" && actual.is_string()),
    }
}

fn script(request: &ModelRequest) -> Answer {
    if request.asks("research for ever") {
        Answer::text("noted").held()
    } else if !request.results().is_empty() {
        Answer::text("done")
    } else if request.asks("start a helper") {
        Answer::call("spawn_subagent", json!({ "task": "research for ever" }))
    } else if request.asks("run a command") {
        Answer::call("exec", json!({ "command": "echo ran > proof" }))
    } else {
        Answer::echo(request)
    }
}

/// An installation with something for each example to act on.
struct Scene {
    cluster: Cluster,
    webhook: Webhook,
    model: FakeModel,
}

impl Scene {
    async fn new() -> Result<Self> {
        let (model, webhook) = (FakeModel::start(script).await?, Webhook::start(false).await);
        let cluster = Cluster::new(model.config() + &webhook.config())?;
        webhook.env().into_iter().for_each(|(name, value)| cluster.set_env(name, value));
        Ok(Self { cluster, webhook, model })
    }

    /// Makes a running task, an open approval and two dead letters.
    async fn prepare(&self) -> Result<()> {
        let client = self.cluster.client();
        client.ask("parent", "start a helper", "key").await?;
        self.model.wait_for_count("research for ever", 1).await?;
        client.send("ops", "run a command", "key").await?;
        client.wait_for_state("ops", SessionState::Waiting).await?;

        self.webhook.attach(&self.cluster.gateway.http_url());
        let stage = self.webhook.stage();
        stage.fail(Call::Send, Fault::Refuse, usize::MAX);
        for chat in [1, 2] {
            stage.say(Said::new(Chat::Direct(chat), "hello"));
        }
        self.dead_letters(2).await?;
        stage.heal();
        Ok(())
    }

    async fn dead_letters(&self, wanted: u64) -> Result<()> {
        eventually("the dead letters", async || {
            let status = self.cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
            ensure!(status.counts.unwrap_or_default().dead_letters == wanted, "{status:?}");
            Ok(())
        })
        .await
    }

    async fn shell(&self, script: &str, address: SocketAddr) -> Result<String> {
        let folder = binary().parent().context("the binary has no folder")?.display().to_string();
        let script = script.replace(DOCUMENTED_ADDRESS, &address.to_string());
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &script]).current_dir(self.cluster.scratch());
        bash.env("PATH", format!("{folder}:{}", env::var("PATH")?));
        bash.env("RESURGO_HOME", self.cluster.home()).env("RESURGO_ADMIN_TOKEN", ADMIN_TOKEN);
        run(&mut bash).await
    }

    /// Runs the page from top to bottom, with its `AdminService` calls sent to `admin`.
    async fn follow_the_page(&self, admin: SocketAddr) -> Result<()> {
        let page = read_from_repository(PAGE)?;
        let examples = examples(&page);
        let function = examples.iter().find(|it| it.script.starts_with("rpc()"));
        let function = function.context("the page defines no `rpc`")?.script;
        for Example { script, shown } in &examples {
            let address =
                if script.contains("AdminService") { admin } else { self.cluster.gateway.grpc };
            let outcome = self.shell(&format!("{function}{script}"), address).await;
            check(outcome, shown).with_context(|| format!("in the example\n{script}"))?;
        }
        self.check_effects().await
    }

    async fn check_effects(&self) -> Result<()> {
        // The helper's parent is told which task was cancelled, so its answer is held too.
        self.model.release();
        let gateway = &self.cluster.gateway;
        until("the restart", || gateway.log().matches("gateway listening").count() == 2).await?;
        gateway.ready().await?;

        let client = self.cluster.client();
        assert!(client.explain("demo").await.is_err(), "the session was not deleted");
        let approved = client.ask("ops", "run a command", "key").await?;
        assert_eq!(approved.status(), TurnStatus::Completed);
        assert_eq!(fs::read_to_string(self.cluster.workspace().join("proof"))?, "ran\n");
        let tasks = client.admin().list_tasks(ListTasksRequest::default()).await?.into_inner();
        assert!(tasks.tasks.iter().any(|task| task.state() == TaskState::Cancelled), "{tasks:?}");
        self.webhook.stage().until("the retried reply", |it| it.visible.len() == 1).await;
        self.dead_letters(0).await
    }
}

fn check(outcome: Result<String>, shown: &Shown) -> Result<()> {
    match (shown, outcome) {
        (Shown::Error(lines), Err(error)) => {
            ensure!(lines.lines().all(|line| error.to_string().contains(line)), error);
        }
        (Shown::Error(_), Ok(output)) => bail!("it was not refused: {output}"),
        (Shown::Message(shown), output) => {
            let output = output?;
            let first = Deserializer::from_str(&output).into_iter().next().context("no output")?;
            ensure!(resembles(&first?, &serde_json::from_str(shown)?), "it printed {output}");
        }
        (Shown::Nothing, output) => drop(output?),
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs grpcurl and jq"]
async fn the_manual_shows_every_call_and_each_example_works_through_a_gateway() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.boot().await?;
    scene.prepare().await?;
    let gateway = scene.cluster.gateway.grpc;
    scene.follow_the_page(gateway).await?;
    assert!(fs::read(scene.cluster.scratch().join("backup.db"))?.starts_with(b"SQLite format 3"));
    for command in commands_elsewhere()? {
        scene.shell(&command, gateway).await.context(command)?;
    }

    let page = read_from_repository(PAGE)?;
    for service in ["ChatService", "AdminService"] {
        let list = format!("grpcurl -plaintext {gateway} list resurgo.v1.{service}");
        for method in scene.shell(&list, gateway).await?.lines() {
            let call = method.trim_start_matches("resurgo.v1.").replace('.', "/");
            assert!(page.contains(&format!("rpc {call}")), "{PAGE} has no example of {call}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs grpcurl, jq and PostgreSQL"]
async fn every_admin_example_works_through_a_standby() -> Result<()> {
    let postgres = Postgres::start()?;
    let scene = Scene::new().await?;
    scene.cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", postgres.database()?);
    scene.cluster.set_env("RESURGO_COORDINATOR__LEADER_LEASE", "1m");
    scene.cluster.boot().await?;
    let standby = scene.cluster.another_coordinator("standby");
    standby.start().await?;
    scene.prepare().await?;
    scene.follow_the_page(standby.grpc).await?;
    assert_eq!(standby.metric("resurgo_leader", &[]).await?, 0.0);
    Ok(())
}
