//! Why a config cannot be used or changed.

use std::{io, path::PathBuf};

use crate::secrets::SecretError;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the config {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    /// `place` is a file and a line, or an environment variable.
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
    #[error("{user} needs a secret: {cause}")]
    Secret { user: String, cause: SecretError },
    #[error("the config patch is refused: {0}")]
    Patch(String),
}
