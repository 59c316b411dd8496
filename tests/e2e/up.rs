//! The supervisor, and the demo.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use resurgo_proto::{SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, Signal},
    model::{Answer, FakeModel},
    wait::{eventually, in_time, until},
};
use rustix::process::{Pid, getsid, kill_process};
use serde_json::json;
use tokio::process::Child;

/// `resurgo up` on a cluster's addresses.
struct Up<'a> {
    cluster: &'a Cluster,
    process: Child,
    pid: Pid,
}

impl<'a> Up<'a> {
    async fn start(cluster: &'a Cluster) -> Result<Self> {
        let log = File::create(cluster.scratch().join("up.log"))?;
        let process = cluster.command(&["up"]).stdout(log.try_clone()?).stderr(log).spawn()?;
        let pid = process.id().and_then(|id| Pid::from_raw(id as i32)).context("it has ended")?;
        let up = Self { cluster, process, pid };
        up.says("Resurgo is up.").await?;
        Ok(up)
    }

    fn output(&self) -> String {
        fs::read_to_string(self.cluster.scratch().join("up.log")).unwrap_or_default()
    }

    async fn says(&self, text: &str) -> Result<()> {
        until(text, || self.output().contains(text)).await.with_context(|| self.output())
    }

    /// Zombies included.
    fn children(&self) -> Vec<Pid> {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        pids.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter(|pid| stat(*pid).is_some_and(|(_, parent)| parent == self.pid))
            .collect()
    }

    fn child(&self, service: &str) -> Result<Pid> {
        let runs = |pid: &Pid| {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            line.split('\0').nth(1) == Some(service)
        };
        self.children().into_iter().find(runs).with_context(|| format!("no {service} runs"))
    }
}

/// A process's state and parent.
fn stat(pid: Pid) -> Option<(String, Pid)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.to_owned(), Pid::from_raw(fields.next()?.parse().ok()?)?))
}

fn is_dead(pid: Pid) -> bool {
    stat(pid).is_none_or(|(state, _)| state == "Z")
}

#[tokio::test]
async fn up_serves_with_no_config_and_no_home_folder() -> Result<()> {
    let cluster = Cluster::new("")?;
    fs::remove_dir_all(cluster.home())?;
    cluster.set_env("RESURGO_ADMIN_TOKEN", "");
    let up = Up::start(&cluster).await?;

    assert!(cluster.cli(&["send", "hello"]).await?.contains("offline model"));
    let (output, token) = (up.output(), cluster.cli(&["token"]).await?);
    assert!(output.contains(&cluster.gateway.http_url()) && output.contains(" chat\n"), "{output}");
    assert!(!output.contains(token.trim()), "a log must hold no token");
    Ok(())
}

#[tokio::test]
async fn up_restarts_whichever_child_dies() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::new(model.config())?;
    let up = Up::start(&cluster).await?;
    cluster.client().send("s", "hello", "key").await?;
    model.wait_for_count("hello", 1).await?;

    kill_process(up.child("gateway")?, Signal::KILL)?;
    model.wait_for_count("hello", 2).await?;
    kill_process(up.child("coordinator")?, Signal::KILL)?;
    up.says("The coordinator died of signal 9").await?;
    model.release();

    assert_eq!(cluster.client().ask("s", "hello", "key").await?.status(), TurnStatus::Completed);
    assert_eq!(model.count("hello"), 2);
    Ok(())
}

#[tokio::test]
async fn up_keeps_the_coordinator_until_the_gateway_has_drained() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::new(model.config())?;
    let mut up = Up::start(&cluster).await?;
    cluster.client().send("s", "slow", "key").await?;
    model.wait_for_count("slow", 1).await?;

    kill_process(up.pid, Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;
    assert_eq!(cluster.coordinator.readiness().await?, Ok(()));
    model.release();
    assert!(in_time("up to end", up.process.wait()).await??.success());

    cluster.coordinator.start().await?;
    let explained = cluster.coordinator.client().explain("s").await?;
    assert_eq!((explained.turns[0].status(), explained.events.len()), (TurnStatus::Completed, 0));
    Ok(())
}

#[tokio::test]
async fn the_children_die_with_up_and_the_next_one_starts_cleanly() -> Result<()> {
    let cluster = Cluster::new("")?;
    let mut up = Up::start(&cluster).await?;
    let children = [up.child("coordinator")?, up.child("gateway")?];
    let first = cluster.client().ask("s", "hello", "key").await?;

    up.process.kill().await?;
    until("the children to die", || children.into_iter().all(is_dead)).await?;
    let _up = Up::start(&cluster).await?;
    assert_eq!(cluster.client().ask("s", "hello", "key").await?.turn_id, first.turn_id);
    Ok(())
}

/// Runs a command that notes its keeper in the file `began`, and lasts until that file is gone.
async fn command_model() -> Result<FakeModel> {
    let command = "echo $PPID > began; while [ -e began ]; do sleep 0.02; done; echo finished";
    FakeModel::start(move |request| match request.results()[..] {
        [] => Answer::call("exec", json!({ "command": command })),
        [output, ..] => Answer::text(output),
    })
    .await
}

/// Returns the path of `began`.
async fn begin_command(cluster: &Cluster) -> Result<PathBuf> {
    let client = cluster.client();
    client.send("s", "run it", "key").await?;
    client.wait_for_state("s", SessionState::Waiting).await?;
    let pending = cluster.cli_json(&["approvals"]).await?;
    let id = pending["approvals"][0]["request"]["approval_id"].as_str().context("no approval")?;
    client.ask("s", &format!("/approve {id}"), "").await?;
    let began = cluster.workspace().join("began");
    until("the command to begin", || fs::read(&began).is_ok_and(|it| it.ends_with(b"\n"))).await?;
    Ok(began)
}

#[tokio::test]
async fn up_adopts_and_reaps_the_keeper_of_a_dead_gateway() -> Result<()> {
    let model = command_model().await?;
    let cluster = Cluster::new(model.config())?;
    let up = Up::start(&cluster).await?;
    let (client, began) = (cluster.client(), begin_command(&cluster).await?);

    kill_process(up.child("gateway")?, Signal::KILL)?;
    let keeper = eventually("the keeper's adoption", async || up.child("keeper")).await?;
    fs::remove_file(began)?;
    assert!(client.ask("s", "run it", "key").await?.reply.contains("finished"));
    until("the keeper to be reaped", || !up.children().contains(&keeper)).await
}

#[tokio::test]
async fn a_keeper_leads_a_session_of_its_own_and_outlives_up() -> Result<()> {
    let model = command_model().await?;
    let cluster = Cluster::new(model.config())?;
    let mut up = Up::start(&cluster).await?;
    let began = begin_command(&cluster).await?;
    let keeper = Pid::from_raw(fs::read_to_string(&began)?.trim().parse()?).context("no keeper")?;
    assert_eq!(getsid(Some(keeper))?, keeper);

    let children = [up.child("coordinator")?, up.child("gateway")?];
    up.process.kill().await?;
    until("the children to die", || children.into_iter().all(is_dead)).await?;
    let _up = Up::start(&cluster).await?;
    fs::remove_file(began)?;
    assert!(cluster.client().ask("s", "run it", "key").await?.reply.starts_with("finished"));
    Ok(())
}

#[tokio::test]
async fn up_ends_with_the_reason_when_a_child_cannot_start() -> Result<()> {
    let cluster = Cluster::new("")?;
    let occupant = TcpListener::bind(cluster.gateway.http)?;
    let refused = cluster.try_cli(&["up"]).await?;
    let expected = format!("{} is in use", cluster.gateway.http);
    ensure!(refused.code == Some(1) && refused.stderr.contains(&expected), "{refused:?}");
    drop(occupant);

    cluster.configure("[tools]\nworkspace = '.'")?;
    let refused = cluster.try_cli(&["up"]).await?;
    ensure!(refused.code == Some(1) && refused.stderr.contains("tools.workspace"), "{refused:?}");
    assert!(cluster.coordinator.readiness().await.is_err(), "the coordinator was left running");
    Ok(())
}

#[tokio::test]
async fn the_demo_keeps_every_promise_and_leaves_nothing_behind() -> Result<()> {
    let cluster = Cluster::new("this config is not read")?;
    let temporary = cluster.scratch().join("tmp");
    fs::create_dir(&temporary)?;
    cluster.set_env("TMPDIR", temporary.display());

    let story = cluster.cli(&["demo"]).await?;
    assert!(story.contains("kill -9") && story.contains("decided to resume"), "{story}");
    assert_eq!(story.matches("   ok  ").count(), 6, "{story}");
    assert_eq!(fs::read_dir(temporary)?.count(), 0);
    assert!(!cluster.home().join("resurgo.db").exists());
    Ok(())
}
