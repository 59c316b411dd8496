//! Real `resurgo` processes in a scratch home.
//!
//! ```ignore
//! let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
//! let cluster = Cluster::start(model.config()).await?;
//! cluster.client().send("session", "hello", "key").await?;
//! model.wait_for_count("hello", 1).await?;
//! cluster.gateway.restart().await?;
//! model.release();
//! let turn = cluster.client().ask("session", "hello", "key").await?;
//! ```

mod client;
mod installation;
mod node;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use anyhow::{Result, ensure};
pub use rustix::process::Signal;
use serde_json::Value;
use tokio::process::Command;

use self::installation::Installation;
pub use self::{
    client::{AdminClient, Authorization, ChatClient, Client, notices, request},
    installation::{ADMIN_TOKEN, CHAT_TOKEN, PEER_TOKEN, binary, free_address},
    node::Node,
};
use crate::wait::{eventually, in_time};

/// A coordinator and the gateway `a`. More of each can be added.
pub struct Cluster {
    pub gateway: Node,
    pub coordinator: Node,
    installation: Arc<Installation>,
}

/// What a command printed, and its exit code.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cluster {
    /// Writes `config` as the `resurgo.toml`, and starts nothing. Names, addresses and tokens come
    /// from the environment.
    pub fn new(config: impl AsRef<str>) -> Result<Self> {
        let installation = Arc::new(Installation::new()?);
        let coordinator = Node::coordinator(&installation, "coordinator");
        let gateway = Node::gateway(&installation, "a");
        installation.set_env("RESURGO_GATEWAY__COORDINATOR_URL", coordinator.url());
        let cluster = Self { gateway, coordinator, installation };
        cluster.configure(config)?;
        Ok(cluster)
    }

    /// Starts both services on SQLite, and waits until they are ready.
    pub async fn start(config: impl AsRef<str>) -> Result<Self> {
        let cluster = Self::new(config)?;
        cluster.boot().await?;
        Ok(cluster)
    }

    /// As [`Cluster::start`], on the PostgreSQL database at `url`.
    pub async fn start_on(url: &str, config: impl AsRef<str>) -> Result<Self> {
        let cluster = Self::new(config)?;
        cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", url);
        cluster.boot().await?;
        Ok(cluster)
    }

    pub async fn boot(&self) -> Result<()> {
        self.coordinator.start().await?;
        self.gateway.start().await
    }

    /// SIGKILL for both. The coordinator goes first, so that it sees nothing of the gateway's end.
    pub async fn kill(&self) -> Result<()> {
        self.coordinator.kill().await?;
        self.gateway.kill().await
    }

    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        self.boot().await
    }

    /// A further gateway, not yet started.
    pub fn another_gateway(&self, name: &str) -> Node {
        Node::gateway(&self.installation, name)
    }

    /// A further coordinator, not yet started.
    pub fn another_coordinator(&self, name: &str) -> Node {
        Node::coordinator(&self.installation, name)
    }

    /// Replaces the config file.
    pub fn configure(&self, config: impl AsRef<str>) -> Result<()> {
        Ok(fs::write(self.home().join("resurgo.toml"), config.as_ref())?)
    }

    /// For every process that starts from now on.
    pub fn set_env(&self, name: &str, value: impl ToString) {
        self.installation.set_env(name, value);
    }

    pub fn home(&self) -> PathBuf {
        self.installation.home()
    }

    pub fn workspace(&self) -> PathBuf {
        self.home().join("workspace")
    }

    /// A folder for the test's own files. The home folder is inside it.
    pub fn scratch(&self) -> &Path {
        self.installation.root()
    }

    /// Talks to the gateway `a`, as an admin.
    pub fn client(&self) -> Client {
        self.gateway.client()
    }

    /// Talks to the coordinator itself, so it works while no gateway does.
    pub fn admin(&self) -> AdminClient {
        self.coordinator.client().admin()
    }

    /// `resurgo` with `arguments`, set up for the addresses of this coordinator and gateway.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::from(self.installation.command(arguments));
        command.envs(self.coordinator.env()).envs(self.gateway.env());
        // On a busy machine a healthy service may miss the default.
        command.env("RESURGO_DOWN_AFTER", "20s");
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a command to its end, whether or not it succeeds.
    pub async fn try_cli(&self, arguments: &[&str]) -> Result<Output> {
        let output = in_time(&arguments.join(" "), self.command(arguments).output()).await??;
        Ok(Output {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout)?,
            stderr: String::from_utf8(output.stderr)?,
        })
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub async fn cli(&self, arguments: &[&str]) -> Result<String> {
        let output = self.try_cli(arguments).await?;
        ensure!(output.code == Some(0), "resurgo {arguments:?} failed: {output:#?}");
        Ok(output.stdout)
    }

    /// `status` gives up within a second, which a busy machine can take.
    pub async fn status_says(&self, text: &str) -> Result<()> {
        let probe = async || {
            let status = self.cli(&["status"]).await?;
            ensure!(status.to_lowercase().contains(text), "it says {status}");
            Ok(())
        };
        eventually(text, probe).await
    }

    pub async fn cli_json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat()).await?)?)
    }
}
