//! One service, whose name, addresses and log outlive each of its processes.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, ExitStatus, Stdio},
    sync::{Arc, LazyLock, Mutex, MutexGuard},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{ADMIN_TOKEN, Client, Installation, free_address};
use crate::wait::{eventually, until};

const LOG_LINES_SHOWN: usize = 40;

/// Keeps no connection, since each belongs to the runtime of one test.
static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    drop(resurgo_service::tls::provider().install_default());
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.pool_max_idle_per_host(0).build().expect("the settings are valid")
});

/// Dropping it kills the process and prints the end of its log, which a failed test then shows.
pub struct Node {
    pub name: String,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    service: &'static str,
    installation: Arc<Installation>,
    env: Mutex<BTreeMap<String, String>>,
    wrapper: Mutex<Vec<String>>,
    process: Mutex<Option<Child>>,
}

impl Node {
    pub(super) fn gateway(installation: &Arc<Installation>, name: &str) -> Self {
        let node = Self::new(installation, "gateway", name);
        node.set_env("RESURGO_GATEWAY__NAME", name);
        node
    }

    pub(super) fn coordinator(installation: &Arc<Installation>, name: &str) -> Self {
        Self::new(installation, "coordinator", name)
    }

    fn new(installation: &Arc<Installation>, service: &'static str, name: &str) -> Self {
        let grpc = free_address();
        let node = Self {
            name: name.to_owned(),
            grpc,
            http: (grpc.ip(), grpc.port() + 1).into(),
            service,
            installation: installation.clone(),
            env: Mutex::default(),
            wrapper: Mutex::default(),
            process: Mutex::default(),
        };
        let table = service.to_uppercase();
        node.set_env(&format!("RESURGO_{table}__LISTEN"), node.grpc);
        node.set_env(&format!("RESURGO_{table}__HTTP_LISTEN"), node.http);
        node
    }

    /// For this node's later processes. It beats the cluster's environment.
    pub fn set_env(&self, name: &str, value: impl ToString) {
        self.env.lock().expect("not poisoned").insert(name.to_owned(), value.to_string());
    }

    /// Has a program such as `strace`, with these arguments, start this node's later processes.
    pub fn run_under(&self, wrapper: &[&str]) {
        *self.wrapper.lock().expect("not poisoned") = wrapper.iter().map(|&it| it.into()).collect();
    }

    pub(super) fn env(&self) -> BTreeMap<String, String> {
        self.env.lock().expect("not poisoned").clone()
    }

    /// Starts a process, with `env` for this one life, and does not wait for it.
    pub fn spawn(&self, env: &[(&str, &str)]) -> Result<()> {
        ensure!(!self.is_running(), "{} is running already", self.name);
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let wrapper = self.wrapper.lock().expect("not poisoned").clone();
        let mut command = self.installation.command_under(&wrapper, &[self.service]);
        command.envs(self.env()).envs(env.iter().copied());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        *self.process() = Some(
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?,
        );
        Ok(())
    }

    /// Starts a process that kills itself at `failpoint`, and does not wait for it.
    pub fn spawn_failing_at(&self, failpoint: &str) -> Result<()> {
        self.spawn(&[("RESURGO_FAILPOINT", failpoint)])
    }

    pub async fn start(&self) -> Result<()> {
        self.spawn(&[])?;
        self.ready().await
    }

    /// Waits until `/readyz` answers 200. Fails at once if the process ends.
    pub async fn ready(&self) -> Result<()> {
        let probe = async || {
            if self.is_running()
                && let Err(reason) = self.readiness().await?
            {
                bail!(reason);
            }
            Ok(())
        };
        eventually(&format!("{} to be ready", self.name), probe).await?;
        ensure!(self.is_running(), "{} ended while it was starting", self.name);
        Ok(())
    }

    /// What `/readyz` says: ready, or the reason why not.
    pub async fn readiness(&self) -> Result<Result<(), String>> {
        let response = self.request(reqwest::Method::GET, "/readyz").send().await?;
        Ok(if response.status().is_success() { Ok(()) } else { Err(response.text().await?) })
    }

    /// Waits until it is not ready, for a reason that contains `text`.
    pub async fn not_ready_because(&self, text: &str) -> Result<()> {
        let probe = async || match self.readiness().await? {
            Err(reason) if reason.contains(text) => Ok(()),
            readiness => bail!("it says {readiness:?}"),
        };
        eventually(&format!("{} to report {text:?}", self.name), probe).await
    }

    pub fn pid(&self) -> Result<Pid> {
        ensure!(self.is_running(), "{} is not running", self.name);
        self.process().as_ref().map(Pid::from_child).context("no process")
    }

    pub fn is_running(&self) -> bool {
        self.process().as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid()?, signal)?)
    }

    pub async fn exited(&self) -> Result<ExitStatus> {
        until(&format!("{} to exit", self.name), || !self.is_running()).await?;
        Ok(self.process().as_mut().context("it was never started")?.wait()?)
    }

    /// SIGKILL, if it runs.
    pub async fn kill(&self) -> Result<()> {
        let killed = self.process().as_mut().map(Child::kill).transpose()?;
        if killed.is_some() {
            self.exited().await?;
        }
        Ok(())
    }

    /// SIGTERM, and the wait for a clean exit.
    pub async fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let status = self.exited().await?;
        ensure!(status.success(), "{} ended with {status}", self.name);
        Ok(())
    }

    /// SIGKILL, and a new process.
    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        self.start().await
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.grpc)
    }

    pub fn http_url(&self) -> String {
        format!("http://{}", self.http)
    }

    /// A gRPC client with the admin token.
    pub fn client(&self) -> Client {
        self.client_with(ADMIN_TOKEN)
    }

    pub fn client_with(&self, token: &str) -> Client {
        Client::new(&self.url(), token)
    }

    /// An HTTP request with no token.
    pub fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        HTTP.request(method, self.http_url() + path)
    }

    pub async fn metrics(&self) -> Result<String> {
        let response = self.request(reqwest::Method::GET, "/metrics").send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    /// The sum of the samples of `name` that have all of `labels`.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let mut sum = 0.0;
        for (series, value) in self.metrics().await?.lines().filter_map(|it| it.rsplit_once(' ')) {
            let has =
                |(label, value): &(&str, &str)| series.contains(&format!("{label}={value:?}"));
            if series.split('{').next() == Some(name) && labels.iter().all(has) {
                sum += value.parse::<f64>()?;
            }
        }
        Ok(sum)
    }

    /// What all of its processes have printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// For a node that has passed its part of a test, so that only the logs of failures show.
    pub fn forget_log(&self) -> Result<()> {
        Ok(fs::remove_file(self.log_path())?)
    }

    pub async fn wait_for_log(&self, text: &str) -> Result<()> {
        until(&format!("{text:?} in the log of {}", self.name), || self.log().contains(text)).await
    }

    fn log_path(&self) -> PathBuf {
        self.installation.root().join(format!("{}-{}.log", self.service, self.name))
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().expect("not poisoned")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut child) = self.process().take() {
            drop((child.kill(), child.wait()));
        }
        let log = self.log();
        if !log.is_empty() && std::env::var_os("RESURGO_TEST_QUIET").is_none() {
            let lines = Vec::from_iter(log.lines());
            let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- the end of the log of {} {}\n{end}", self.service, self.name);
        }
    }
}
