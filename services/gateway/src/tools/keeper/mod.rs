//! Shell commands that run exactly once, each under a keeper process that outlives the gateway.
//!
//! This file is the gateway's side. The two sides meet only in a command's [`record`].

mod descendants;
mod entry;
mod record;
mod shell;
#[cfg(test)]
mod tests;

use std::{
    env, io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use backon::{ExponentialBuilder, Retryable};
use resurgo_proto::{RunTask, TaskReport, TaskState};
use resurgo_service::{
    config::{ToolsConfig, create_private_dir},
    failpoint,
    secrets::Redactor,
};
use tokio::{io::AsyncWriteExt, task::spawn_blocking};

pub use self::entry::keeper_main;
use self::{
    entry::Job,
    record::{Outcome, Record},
};
use super::{identity, process};
use crate::lock;

/// How often a keeper that somebody else started is looked at, and a keeper looks for a cancel.
const POLL: Duration = Duration::from_millis(50);
/// The first pruning waits as long after the first task, which shows that a coordinator is there.
/// After any outage, old outcomes are thus reported before their records go.
const PRUNE_EVERY: Duration = Duration::from_mins(10);
/// Names this very program, even after an update has replaced or removed its file.
const THIS_PROGRAM: &str = "/proc/self/exe";

#[derive(Debug, thiserror::Error)]
#[error("cannot open the keeper records in {path}: {cause}; check tools.keeper_dir")]
pub struct KeepersError {
    path: PathBuf,
    cause: io::Error,
}

/// Starts keepers, and reads their records. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Keepers(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    config: ToolsConfig,
    redactor: Redactor,
    id: String,
    program: PathBuf,
    pruned: Mutex<Option<Instant>>,
}

impl Keepers {
    pub fn open(config: &ToolsConfig, redactor: Redactor) -> Result<Self, KeepersError> {
        Self::with_program(config, redactor, THIS_PROGRAM.into())
    }

    fn with_program(
        config: &ToolsConfig,
        redactor: Redactor,
        program: PathBuf,
    ) -> Result<Self, KeepersError> {
        let folder = &config.keeper_dir;
        let id = create_private_dir(folder)
            .and_then(|()| identity::of(folder))
            .map_err(|cause| KeepersError { path: folder.clone(), cause })?;
        let pruned = Mutex::default();
        Ok(Self(Arc::new(Shared { config: config.clone(), redactor, id, program, pruned })))
    }

    /// The same on every gateway that sees these records.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Sees that the command has been started once, or is cancelled, and waits for its end.
    ///
    /// Any gateway may call this for one task any number of times, also at once. Dropping the
    /// future leaves the command alone.
    pub async fn run(&self, task: &RunTask) -> TaskReport {
        self.prune_if_due();
        let record = Record::of_call(&self.0.config.keeper_dir, &task.call_id);
        let mut outcome = match self.ensure_record(&record, task).await {
            Ok(()) => wait_for_outcome(&record).await.unwrap_or_else(unreadable),
            Err(error) => match record.path.try_exists() {
                Ok(false) => Outcome::never_started(format_args!("it has no record: {error}")),
                _ => unreadable(error),
            },
        };
        failpoint!("task-before-report");
        outcome.output = self.0.redactor.redact(outcome.output);
        outcome.into_report(task.task)
    }

    /// For once the outcome is committed: from then on only its session holds the output, and
    /// deleting that erases it.
    pub async fn forget_output(&self, task: &RunTask, state: TaskState) {
        let record = Record::of_call(&self.0.config.keeper_dir, &task.call_id);
        if let Err(error) = blocking(move || record.forget_output(state)).await {
            tracing::warn!(%error, "cannot remove a command's output from its record");
        }
    }

    async fn ensure_record(&self, record: &Record, task: &RunTask) -> io::Result<()> {
        if task.cancel {
            let record = record.clone();
            return blocking(move || {
                record.request_cancel()?;
                forestall(&record, Outcome::cancelled_early())
            })
            .await;
        }
        if tokio::fs::try_exists(&record.path).await? {
            return Ok(());
        }
        // In a task of its own, so that a caller who gives up cannot cut the job short.
        let keeper = run_keeper(self.0.program.clone(), record.clone(), self.job(task));
        let complaint = tokio::spawn(keeper).await?.unwrap_or_else(|error| error.to_string());
        // A keeper that left no record started nothing, and this keeps it so.
        let outcome = Outcome::never_started(format_args!("its keeper failed: {complaint}"));
        let record = record.clone();
        blocking(move || forestall(&record, outcome)).await
    }

    fn job(&self, task: &RunTask) -> Job {
        let config = &self.0.config;
        Job {
            command: task.command.clone(),
            timeout: match task.timeout_seconds {
                0 => config.exec_timeout,
                seconds => Duration::from_secs(seconds.into()),
            },
            workspace: config.workspace.clone(),
            read_paths: config.read_paths.clone(),
        }
    }

    fn prune_if_due(&self) {
        let mut pruned = lock(&self.0.pruned);
        if pruned.get_or_insert_with(Instant::now).elapsed() > PRUNE_EVERY {
            *pruned = Some(Instant::now());
            let folder = self.0.config.keeper_dir.clone();
            spawn_blocking(move || {
                if let Err(error) = record::prune(&folder, SystemTime::now()) {
                    tracing::warn!(%error, "cannot prune the keeper records");
                }
            });
        }
    }
}

/// Runs a keeper until it exits, and returns what it complained of.
async fn run_keeper(program: PathBuf, record: Record, job: Job) -> io::Result<String> {
    let job = serde_json::to_vec(&job)?;
    let mut command = process::command(program);
    command.arg0("resurgo").arg("keeper").arg(&record.path);
    command.envs(env::var_os("RESURGO_FAILPOINT").map(|place| ("RESURGO_FAILPOINT", place)));
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut keeper = tokio::process::Command::from(command).spawn()?;
    failpoint!("task-before-job");
    if let Some(mut input) = keeper.stdin.take() {
        // A keeper that stops reading says why below.
        let _ = input.write_all(&job).await;
    }
    failpoint!("task-after-job");
    let ended = keeper.wait_with_output().await?;
    Ok(format!("{} ({})", String::from_utf8_lossy(&ended.stderr).trim(), ended.status))
}

fn forestall(record: &Record, outcome: Outcome) -> io::Result<()> {
    if record.path.try_exists()? { Ok(()) } else { record.forestall(outcome) }
}

/// Whoever started the keeper has already waited for its exit, and so never sleeps here.
async fn wait_for_outcome(record: &Record) -> io::Result<Outcome> {
    loop {
        let read = || {
            let record = record.clone();
            blocking(move || record.outcome())
        };
        // A passing fault, such as a shortage of descriptors, must not lose a live command.
        if let Some(outcome) = read.retry(ExponentialBuilder::new()).await? {
            return Ok(outcome);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn unreadable(error: io::Error) -> Outcome {
    Outcome::lost(format_args!("its record cannot be used: {error}"))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
