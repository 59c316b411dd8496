//! The home folder, and how files that only their user may read get there.

use std::{
    env,
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use tempfile::NamedTempFile;

/// The folder that holds the config, the database, the tokens and the workspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// `dir`, or `~/.resurgo`. Nothing is created until something is stored.
    pub fn new(dir: Option<PathBuf>) -> Self {
        let dir = dir.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".resurgo"));
        Self(path::absolute(&dir).unwrap_or(dir))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("resurgo.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("resurgo.db")
    }

    pub fn tokens(&self) -> PathBuf {
        self.0.join("tokens")
    }

    /// Makes the folder, private to this user, unless it exists.
    pub fn create(&self) -> io::Result<()> {
        create_private_dir(&self.0)
    }

    /// `path` as the config means it: `~` is the user's folder, and a relative path starts here.
    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(user)) => user.join(rest),
            _ => self.0.join(path),
        }
    }
}

impl Default for Home {
    fn default() -> Self {
        Self::new(None)
    }
}

/// Makes a folder and its missing parents with mode 0700.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes `content` to the disk under a temporary name in `dir`, with mode 0600. Persisting it
/// then makes the whole file appear at once.
pub(crate) fn stage(dir: &Path, content: &str) -> io::Result<NamedTempFile> {
    create_private_dir(dir)?;
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}
