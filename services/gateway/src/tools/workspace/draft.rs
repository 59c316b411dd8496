//! A write goes to a hidden draft beside its file. A locked note at the top of the workspace says
//! where, so that the draft of a gateway that died can be found without a search.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, OpenOptions};

use super::{FileError, Root};
use crate::tools::identity::OWN_PREFIX;

const PATH_BYTES: u64 = 4096;

/// Dropping it removes the draft, if that has not been renamed, and then the note.
pub(super) struct Draft<'a> {
    pub(super) path: PathBuf,
    dir: &'a Dir,
    id: String,
    note: File,
}

impl<'a> Draft<'a> {
    fn new(dir: &'a Dir, folder: &Path, id: String, note: File) -> Self {
        Self { path: folder.join(format!("{OWN_PREFIX}draft-{id}")), dir, id, note }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = self.dir.remove_file(&self.path);
        let _ = self.dir.remove_file(note_name(&self.id));
    }
}

impl Root {
    /// Names a draft in `folder`, and leaves its creation to the caller.
    pub(super) fn announce_draft(&self, folder: &Path) -> io::Result<Draft<'_>> {
        let id = format!("{:016x}", rand::random::<u64>());
        let mut options = OpenOptions::new();
        let note = self.dir.open_with(note_name(&id), options.write(true).create_new(true))?;
        let mut draft = Draft::new(&self.dir, folder, id, note.into_std());
        draft.note.lock()?;
        draft.note.write_all(folder.as_os_str().as_bytes())?;
        Ok(draft)
    }

    /// Leaves alone the drafts that another gateway is writing.
    pub(super) fn remove_abandoned_drafts(&self) {
        let prefix = note_name("");
        for entry in self.dir.entries().into_iter().flatten().flatten() {
            if let Some(id) = entry.file_name().to_str().and_then(|it| it.strip_prefix(&prefix)) {
                drop(self.abandoned_draft(id));
            }
        }
    }

    fn abandoned_draft(&self, id: &str) -> Result<Draft<'_>, FileError> {
        let note = self.open_file(note_name(id).as_ref())?;
        note.try_lock_shared().map_err(io::Error::from)?;
        let mut folder = Vec::new();
        (&note).take(PATH_BYTES).read_to_end(&mut folder)?;
        Ok(Draft::new(&self.dir, OsStr::from_bytes(&folder).as_ref(), id.to_owned(), note))
    }
}

fn note_name(id: &str) -> String {
    format!("{OWN_PREFIX}writing-{id}")
}
