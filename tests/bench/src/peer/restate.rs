//! Restate's server with its default settings, and a worker from `tests/bench/restate`.

use std::{
    env,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use resurgo_test_support::cluster::free_address;
use rustix::process::Pid;
use serde_json::json;
use tempfile::TempDir;

use super::Peer;
use crate::{http::Connection, load::Interface, stand_in::StandIn, system::Tree};

const INGRESS_PORT: u16 = 8080;
const ADMIN_PORT: u16 = 9070;
const WORKER_PORT: u16 = 9080;

#[derive(Clone, Copy)]
pub(crate) enum Sdk {
    Rust,
    TypeScript,
}

pub(crate) struct Restate {
    sdk: Sdk,
    ip: IpAddr,
    installed: PathBuf,
    model_url: String,
    data: TempDir,
    children: Vec<Child>,
}

impl Restate {
    pub(crate) fn new(sdk: Sdk, stand_in: &StandIn) -> Result<Self> {
        Ok(Self {
            sdk,
            ip: free_address().ip(),
            installed: env::var_os("RESTATE_DIR").context("use tests/bench/run")?.into(),
            model_url: stand_in.model_url() + "/chat/completions",
            data: TempDir::with_prefix("restate-")?,
            children: Vec::new(),
        })
    }

    fn at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    fn server(&self) -> Command {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let package = format!("node_modules/@restatedev/restate-server-linux-{architecture}");
        let mut command = Command::new(self.installed.join(package).join("bin/restate-server"));
        let ip = self.ip.to_string();
        command.args(["--no-logo", "--log-filter", "warn", "--listen-mode", "tcp"]);
        command.args(["--bind-ip", &ip, "--advertised-host", &ip]);
        command.env("RESTATE_DISABLE_TELEMETRY", "true").env("DO_NOT_TRACK", "1");
        command
    }

    fn worker(&self) -> Command {
        let mut command = match self.sdk {
            Sdk::Rust => Command::new(self.installed.join("target/release/restate-worker")),
            Sdk::TypeScript => {
                let mut node = Command::new("node");
                node.arg(self.installed.join("worker.mjs"));
                node.env("NODE_ENV", "production").env("RESTATE_LOGGING", "WARN");
                node
            }
        };
        command.env("LISTEN", self.at(WORKER_PORT).to_string()).env("MODEL_URL", &self.model_url);
        command
    }

    fn end(&mut self) {
        Tree::of(self.children.iter().map(Pid::from_child)).kill();
        self.children.drain(..).for_each(|mut child| drop(child.wait()));
    }
}

impl Peer for Restate {
    fn start(&mut self) -> Result<()> {
        for mut command in [self.server(), self.worker()] {
            command.current_dir(&self.data).stdout(Stdio::null()).stderr(Stdio::null());
            self.children.push(command.spawn().with_context(|| format!("cannot run {command:?}"))?);
        }
        Ok(())
    }

    async fn register(&self) -> Result<()> {
        Connection::to(self.at(WORKER_PORT)).await?;
        let worker = json!({ "uri": format!("http://{}", self.at(WORKER_PORT)) }).to_string();
        Connection::to(self.at(ADMIN_PORT)).await?.post("/deployments", "", &worker).await.map(drop)
    }

    async fn kill(&mut self) -> Result<()> {
        self.end();
        Ok(())
    }

    fn interface(&self) -> Interface {
        Interface::Restate(self.at(INGRESS_PORT))
    }

    fn processes(&self) -> Result<Tree> {
        Ok(Tree::of(self.children.iter().map(Pid::from_child)))
    }
}

impl Drop for Restate {
    fn drop(&mut self) {
        self.end();
    }
}
