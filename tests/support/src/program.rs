//! Other people's programs, found on `PATH`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::wait::in_time;

const LOG_LINES_SHOWN: usize = 30;

/// `path`, from the top of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn read_from_repository(path: &str) -> Result<String> {
    fs::read_to_string(in_repository(path)).with_context(|| format!("cannot read {path}"))
}

/// Runs a command that must succeed, and returns what it printed.
pub async fn run(command: &mut Command) -> Result<String> {
    let name = name(command);
    let output = in_time(&name, command.kill_on_drop(true).output()).await?;
    let output = output.with_context(|| missing(&name))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{name} ended with {}:\n{stderr}{stdout}", output.status);
    Ok(stdout.into_owned())
}

/// A server. Dropping it kills it and prints the end of its log, which a failed test then shows.
pub struct Daemon {
    name: String,
    log: NamedTempFile,
    _child: Child,
}

impl Daemon {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let (name, log) = (name(command), NamedTempFile::new()?);
        let output = File::options().append(true).open(log.path())?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).kill_on_drop(true);
        Ok(Self { _child: command.spawn().with_context(|| missing(&name))?, name, log })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let log = fs::read_to_string(self.log.path()).unwrap_or_default();
        let lines = Vec::from_iter(log.lines());
        let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        eprintln!("--- the end of the log of {}\n{end}", self.name);
    }
}

/// The body of a successful GET, in plain HTTP.
pub async fn get(url: &str, query: &[(&str, &str)]) -> Result<String> {
    drop(resurgo_service::tls::provider().install_default());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let response = client.get(url).query(query).send().await?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{url} {query:?} answers {status}: {body}");
    Ok(body)
}

fn name(command: &Command) -> String {
    command.as_std().get_program().display().to_string()
}

fn missing(name: &str) -> String {
    format!("cannot run {name}; `.ci/install` installs it")
}
