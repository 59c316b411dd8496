//! The file tools. Every path is opened relative to one folder handle, so none can lead out.

mod draft;
mod error;
mod read;
mod search;
#[cfg(test)]
mod tests;
mod write;

use std::{
    fs::File,
    io,
    path::{self, Component, Path, PathBuf},
    sync::{Arc, Mutex},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions, OpenOptionsExt},
};
use resurgo_core::catalog::{self, Builtin};
use resurgo_service::config::create_private_dir;
use rustix::fs::OFlags;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;

use self::error::FileError;
use super::{Output, identity};

#[derive(Debug, thiserror::Error)]
#[error("cannot open the workspace {path}: {cause}; check tools.workspace")]
pub struct WorkspaceError {
    path: PathBuf,
    cause: io::Error,
}

/// The folder in which the agent works. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Workspace(Arc<Root>);

#[derive(Debug)]
struct Root {
    dir: Dir,
    /// With links resolved.
    path: PathBuf,
    /// As the operator wrote it. An absolute path may start with either.
    alias: PathBuf,
    id: String,
    /// Held from an edit's read to its write, so that two edits of one file both count.
    editing: Mutex<()>,
}

impl Workspace {
    /// Opens the folder, and creates it if it is missing.
    pub fn open(path: &Path) -> Result<Self, WorkspaceError> {
        let root = Root::open(path).map_err(|cause| WorkspaceError { path: path.into(), cause })?;
        root.remove_abandoned_drafts();
        Ok(Self(Arc::new(root)))
    }

    /// The same on every gateway that shares this folder.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// A command such as `git clean` removes the identity, and the next gateway would then take this
    /// folder for another.
    pub fn restore_id(&self) {
        if let Err(error) = identity::of_or(&self.0.path, self.0.id.clone()) {
            tracing::warn!(%error, "cannot restore the workspace's {}", identity::FILE);
        }
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Runs one of the five file tools.
    pub async fn call(&self, name: &str, arguments: &str) -> Output {
        let (root, name, arguments) = (self.0.clone(), name.to_owned(), arguments.to_owned());
        match spawn_blocking(move || root.call(&name, &arguments)).await {
            Ok(Ok(text)) => Output::Done(text),
            Ok(Err(error @ FileError::NotSynced(_))) => Output::MayHaveRun(error.to_string()),
            Ok(Err(error)) => Output::Failed(error.to_string()),
            Err(error) => Output::MayHaveRun(format!("the tool did not finish: {error}")),
        }
    }

    /// The clean text of an instruction file, if there is one with anything in it. This blocks.
    pub fn read_instruction(&self, name: &str) -> Option<String> {
        match self.0.read_instruction(name) {
            Ok(text) => Some(text).filter(|text| !text.is_empty()),
            Err(FileError::Missing) => None,
            Err(error) => {
                tracing::warn!(file = name, %error, "skipping an instruction file");
                None
            }
        }
    }
}

impl Root {
    fn open(path: &Path) -> io::Result<Self> {
        create_private_dir(path)?;
        Ok(Self {
            dir: Dir::open_ambient_dir(path, ambient_authority())?,
            path: path.canonicalize()?,
            alias: path::absolute(path)?,
            id: identity::of(path)?,
            editing: Mutex::default(),
        })
    }

    fn call(&self, name: &str, arguments: &str) -> Result<String, FileError> {
        match Builtin::named(name) {
            Some(Builtin::ReadFile) => self.read_file(parse(arguments)?),
            Some(Builtin::ListDir) => self.list_dir(parse(arguments)?),
            Some(Builtin::SearchFiles) => self.search_files(parse(arguments)?),
            Some(Builtin::WriteFile) => self.write_file(parse(arguments)?),
            Some(Builtin::EditFile) => self.edit_file(parse(arguments)?),
            _ => Err(FileError::UnknownTool(name.to_owned())),
        }
    }

    /// Makes `path` relative to the workspace. The folder handle, not this, does the confining.
    fn relative(&self, path: &str) -> PathBuf {
        let path = Path::new(path);
        let inside = path.strip_prefix(&self.path).or_else(|_| path.strip_prefix(&self.alias));
        let parts = inside.unwrap_or(path).components();
        let path: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        if path.as_os_str().is_empty() { ".".into() } else { path }
    }

    /// Opens a regular file. A pipe or a device is refused, without waiting for its other end.
    fn open_file(&self, path: &Path) -> Result<File, FileError> {
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file = self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?;
        FileError::unless_regular(&file.metadata()?)?;
        Ok(file.into_std())
    }
}

fn parse<T: DeserializeOwned>(arguments: &str) -> Result<T, FileError> {
    catalog::arguments(arguments).map_err(FileError::Arguments)
}
