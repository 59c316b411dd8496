//! Why a file tool failed, in words from which a model can work out its next step.

use std::io::{self, ErrorKind};

use cap_std::fs::Metadata;

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("there is no file tool named {0:?}")]
    UnknownTool(String),
    #[error("{0}")]
    Arguments(String),
    #[error("the path leads outside the workspace; use a path inside it, without absolute links")]
    Outside,
    #[error("there is no such file or folder; list_dir shows what exists")]
    Missing,
    #[error("the path is a folder; name a file, or use list_dir")]
    Folder,
    #[error("the path is a pipe, a socket or a device; only regular files can be used")]
    Special,
    #[error("the file is binary, or in another encoding than UTF-8")]
    NotText,
    #[error("that name is reserved for Resurgo's own files; choose another")]
    Reserved,
    #[error("the file is over {0} MiB, which is too large to edit")]
    TooLarge(usize),
    #[error("the offset lies more than {0} MiB into the file, which is too far to read")]
    TooFar(usize),
    #[error("the file has only {0} lines; use a lower offset")]
    PastTheEnd(usize),
    #[error("`old` is empty; give the text to replace, or use write_file")]
    NothingToReplace,
    #[error("`old` is not in the file; read the file and copy the text exactly")]
    NoMatch,
    #[error("`old` is in the file more than once; add surrounding text to make it unique")]
    Ambiguous,
    #[error("the pattern is not a valid regular expression: {0}")]
    Pattern(#[from] regex::Error),
    #[error("the file was replaced, but the change may not have reached the disk: {0}")]
    NotSynced(io::Error),
    #[error("the file system refused: {0}")]
    Io(io::Error),
}

impl FileError {
    pub(super) fn unless_regular(metadata: &Metadata) -> Result<(), Self> {
        match metadata.file_type() {
            kind if kind.is_file() => Ok(()),
            kind if kind.is_dir() => Err(Self::Folder),
            _ => Err(Self::Special),
        }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Missing,
            // cap-std's own refusal, as opposed to the kernel's.
            ErrorKind::PermissionDenied if error.raw_os_error().is_none() => Self::Outside,
            _ => Self::Io(error),
        }
    }
}
