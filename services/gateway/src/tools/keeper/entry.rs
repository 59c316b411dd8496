//! The keeper process: claim the record, run the command, record the outcome.

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use resurgo_service::failpoint;
use rustix::process::{
    DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior, setsid,
};
use serde::{Deserialize, Serialize};

use super::{
    record::{Outcome, Record},
    shell,
};

/// What a keeper reads from its input. A gateway that dies while writing it starts nothing.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) command: String,
    pub(super) timeout: Duration,
    pub(super) workspace: PathBuf,
    pub(super) read_paths: Vec<PathBuf>,
}

/// The whole of `resurgo keeper`, given the arguments that follow that word.
///
/// It reaps every child of the process, so it needs the process to itself: no async runtime.
pub fn keeper_main(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let kept = match arguments.into_iter().next() {
        Some(path) => keep(&Record { path: path.into().into() }),
        None => Err(io::Error::other("only a gateway starts a keeper, and names its record")),
    };
    let Err(error) = kept else { return ExitCode::SUCCESS };
    // The gateway that would read this may be gone.
    let _ = writeln!(io::stderr(), "{error}");
    ExitCode::FAILURE
}

fn keep(record: &Record) -> io::Result<()> {
    // No signal meant for the gateway's group or terminal reaches a session of its own.
    setsid()?;
    // Orphaned descendants become this process's children, so none can slip away.
    set_child_subreaper(Some(getpid()))?;
    // One thread shares the command's sandbox for a moment, and must not be open to its tracing.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let job: Job = serde_json::from_reader(io::stdin().lock())?;

    failpoint!("keeper-before-record");
    let Some(custody) = record.claim()? else { return Ok(()) };
    failpoint!("keeper-after-record");
    let outcome = if record.cancel_requested() {
        Outcome::cancelled_early()
    } else {
        shell::run(&job, record)
    };
    // First, because what the command left there may be what has filled the disk.
    let _ = fs::remove_dir_all(record.temp_folder());
    failpoint!("keeper-before-outcome");
    custody.finish(outcome)
}
