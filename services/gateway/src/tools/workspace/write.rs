//! `write_file` and `edit_file`. After a crash a file holds all of the old text or all of the new.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use cap_std::fs::{OpenOptions, Permissions};
use resurgo_core::limits::MIB;
use resurgo_service::failpoint;
use serde::Deserialize;

use super::{FileError, Root};
use crate::{lock, tools::identity::OWN_PREFIX};

const EDIT_MIB: usize = 16;

#[derive(Deserialize)]
pub(super) struct WriteFile {
    path: String,
    content: String,
}

#[derive(Deserialize)]
pub(super) struct EditFile {
    path: String,
    old: String,
    new: String,
}

impl Root {
    pub(super) fn write_file(&self, request: WriteFile) -> Result<String, FileError> {
        if request.path.ends_with('/') {
            return Err(FileError::Folder);
        }
        self.replace(&self.relative(&request.path), &request.content)?;
        Ok(format!("Wrote {} bytes to {}.", request.content.len(), request.path))
    }

    pub(super) fn edit_file(&self, request: EditFile) -> Result<String, FileError> {
        let path = self.relative(&request.path);
        let _editing = lock(&self.editing);
        let mut bytes = Vec::new();
        self.open_file(&path)?.take((EDIT_MIB * MIB) as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > EDIT_MIB * MIB {
            return Err(FileError::TooLarge(EDIT_MIB));
        }
        let text = String::from_utf8(bytes).map_err(|_| FileError::NotText)?;
        self.replace(&path, &edit(text, &request.old, &request.new)?)?;
        Ok(format!("Edited {}.", request.path))
    }

    fn replace(&self, path: &Path, content: &str) -> Result<(), FileError> {
        let (path, permissions) = self.destination(path)?;
        let folder = path.with_file_name(".");
        self.create_folder(&folder)?;
        let draft = self.announce_draft(&folder)?;
        self.write_draft(&draft.path, content, permissions)?;
        failpoint!("file-before-rename");
        self.dir.rename(&draft.path, &self.dir, &path)?;
        self.sync_folder(&folder).map_err(FileError::NotSynced)
    }

    /// The file that a write to `path` replaces, behind any links, and the mode to keep.
    fn destination(&self, path: &Path) -> Result<(PathBuf, Option<Permissions>), FileError> {
        let (path, permissions) = match self.dir.metadata(path).map_err(FileError::from) {
            Ok(metadata) => {
                FileError::unless_regular(&metadata)?;
                (self.dir.canonicalize(path)?, Some(metadata.permissions()))
            }
            Err(FileError::Missing) => (path.to_owned(), None),
            Err(error) => return Err(error),
        };
        let name = path.file_name().ok_or(FileError::Folder)?;
        if name.as_encoded_bytes().starts_with(OWN_PREFIX.as_bytes()) {
            return Err(FileError::Reserved);
        }
        Ok((path, permissions))
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        if self.dir.is_dir(folder) {
            return Ok(());
        }
        self.dir.create_dir_all(folder.components().as_path())?;
        folder.ancestors().skip(1).try_for_each(|parent| self.sync_folder(&parent.join(".")))
    }

    fn write_draft(&self, path: &Path, content: &str, mode: Option<Permissions>) -> io::Result<()> {
        let mut file = self.dir.open_with(path, OpenOptions::new().write(true).create_new(true))?;
        if let Some(mode) = mode {
            file.set_permissions(mode)?;
        }
        file.write_all(content.as_bytes())?;
        file.sync_all()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.dir.open(folder)?.sync_all()
    }
}

/// Replaces the one occurrence of `old`. The model is shown plain line ends, so they match either
/// kind, and the new text gets the kind that the file has at that place.
fn edit(mut text: String, old: &str, new: &str) -> Result<String, FileError> {
    let [plain, old, new] = [&text, old, new].map(|text| text.replace("\r\n", "\n"));
    if old.is_empty() {
        return Err(FileError::NothingToReplace);
    }
    let start = plain.find(&old).ok_or(FileError::NoMatch)?;
    if plain.rfind(&old) != Some(start) {
        return Err(FileError::Ambiguous);
    }
    let [start, end] = [start, start + old.len()].map(|position| {
        let dropped = text.match_indices("\r\n").enumerate();
        position + dropped.take_while(|(before, (at, _))| at - before < position).count()
    });
    let line_end = text[start..].find('\n').map(|at| start + at).or_else(|| text.rfind('\n'));
    let crlf = line_end.is_some_and(|at| text[..at].ends_with('\r'));
    text.replace_range(start..end, &if crlf { new.replace('\n', "\r\n") } else { new });
    Ok(text)
}
