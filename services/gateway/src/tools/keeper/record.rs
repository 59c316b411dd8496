//! A command's record: one file, whose existence means "never start this again".
//!
//! | The file | The command |
//! |---|---|
//! | is missing | has not started |
//! | is locked | has a live keeper |
//! | is unlocked and holds an outcome | has ended |
//! | is unlocked and holds none | is lost: its keeper died |
//!
//! A record is locked before it gets its name, so a live keeper never looks dead.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use prost::Message;
use resurgo_proto::{TaskReport, TaskState};
use tempfile::NamedTempFile;

const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
const RECORD: &str = "record";

/// How a command ended, and what the model is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub(super) state: TaskState,
    pub(super) output: String,
}

impl Outcome {
    pub(super) fn never_started(cause: impl std::fmt::Display) -> Self {
        Self { state: TaskState::Failed, output: format!("The command never started: {cause}") }
    }

    pub(super) fn cancelled_early() -> Self {
        let output = "The command was cancelled before it started.".into();
        Self { state: TaskState::Cancelled, output }
    }

    pub(super) fn lost(cause: impl std::fmt::Display) -> Self {
        let output = format!("The command may have run, in whole or in part: {cause}");
        Self { state: TaskState::Lost, output }
    }

    pub(super) fn into_report(self, task: u64) -> TaskReport {
        TaskReport { task, state: self.state.into(), output: self.output }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) path: PathBuf,
}

/// The right to run a command, and the duty to record its outcome. Holds the record's lock.
#[derive(Debug)]
pub(super) struct Custody(File);

impl Record {
    pub(super) fn of_call(folder: &Path, call_id: &str) -> Self {
        let escape = |byte| match byte {
            b'0'..=b'9' | b'a'..=b'z' | b'_' | b'-' => char::from(byte).to_string(),
            _ => format!("%{byte:02x}"),
        };
        let name: String = call_id.bytes().map(escape).collect();
        Self { path: folder.join(format!("call-{name}.{RECORD}")) }
    }

    /// Creates the record durably, unless somebody else has.
    pub(super) fn claim(&self) -> io::Result<Option<Custody>> {
        self.publish(self.draft()?)
    }

    /// Creates the record with its outcome already in it, unless somebody else has created it.
    pub(super) fn forestall(&self, outcome: Outcome) -> io::Result<()> {
        let draft = self.draft()?;
        write_outcome(draft.as_file(), outcome)?;
        self.publish(draft).map(drop)
    }

    /// Swaps the file whole, so that the record is never missing.
    pub(super) fn forget_output(&self, state: TaskState) -> io::Result<()> {
        let (draft, output) = (self.draft()?, "[The output is no longer kept.]".into());
        write_outcome(draft.as_file(), Outcome { state, output })?;
        draft.persist(&self.path)?;
        Ok(())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let draft = NamedTempFile::new_in(self.folder())?;
        draft.as_file().lock()?;
        Ok(draft)
    }

    fn publish(&self, draft: NamedTempFile) -> io::Result<Option<Custody>> {
        match draft.persist_noclobber(&self.path) {
            Ok(file) => {
                File::open(self.folder())?.sync_all()?;
                Ok(Some(Custody(file)))
            }
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(refused) => Err(refused.error),
        }
    }

    /// The outcome, or `None` while the keeper lives.
    pub(super) fn outcome(&self) -> io::Result<Option<Outcome>> {
        let mut file = File::open(&self.path)?;
        match file.try_lock_shared() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // The length in front tells a whole outcome from a torn one.
        Ok(Some(match TaskReport::decode_length_delimited(bytes.as_slice()) {
            Ok(report) if report.state() != TaskState::Unspecified => {
                Outcome { state: report.state(), output: report.output }
            }
            _ => Outcome::lost("its keeper died without recording an outcome."),
        }))
    }

    /// A file, unlike a signal, reaches a keeper from another container.
    pub(super) fn request_cancel(&self) -> io::Result<()> {
        File::create(self.path.with_extension("cancel")).map(drop)
    }

    pub(super) fn cancel_requested(&self) -> bool {
        self.path.with_extension("cancel").exists()
    }

    pub(super) fn temp_folder(&self) -> PathBuf {
        self.path.with_extension("tmp")
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl Custody {
    pub(super) fn finish(self, outcome: Outcome) -> io::Result<()> {
        write_outcome(&self.0, outcome)
    }
}

fn write_outcome(mut file: &File, outcome: Outcome) -> io::Result<()> {
    file.write_all(&outcome.into_report(0).encode_length_delimited_to_vec())?;
    file.sync_data()
}

/// Removes the old files of commands that have no live keeper.
pub(super) fn prune(folder: &Path, now: SystemTime) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Another gateway may be pruning too, so whatever is gone or stuck is passed over.
        let Ok(metadata) = entry.metadata() else { continue };
        let (path, name) = (entry.path(), entry.file_name());
        let ours =
            name.to_str().is_some_and(|name| name.starts_with("call-") || name.starts_with(".tmp"));
        let live = || matches!(Record { path: path.with_extension(RECORD) }.outcome(), Ok(None));
        if ours && metadata.modified()? + KEPT_FOR < now && !live() {
            let _ =
                if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }
    Ok(())
}
