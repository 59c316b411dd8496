//! A patched config is on trial until a gateway has booted on it.
//!
//! The state is two files beside the config, so that it outlives any crash: `.last-good` exists
//! while a patch is on trial, and `.rolled-back` holds the reason until a boot has reported it.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{Config, ConfigError, Home, home::stage, load::locate};

impl Config {
    /// Loads the config for a gateway and checks its secrets. If that fails on a patch that is on
    /// trial, restores the last good config and loads that.
    pub fn load_for_boot(home: &Home, file: Option<&Path>) -> Result<Self, ConfigError> {
        let load = || Self::load(home, file).and_then(|it| it.check_secrets().map(|()| it));
        match load() {
            Err(error) if Trial::of(&locate(home, file)).fail(&error.to_string())? => load(),
            loaded => loaded,
        }
    }

    /// For a boot that fails later than its load: restores the last good config, if a patch is on
    /// trial. Says whether it did, in which case booting again is worth a try.
    pub fn roll_back(&self, reason: &str) -> Result<bool, ConfigError> {
        Trial::of(self.file()).fail(reason)
    }

    /// Why the last patch was rolled back, until [`Config::confirm`].
    pub fn rollback_reason(&self) -> Option<String> {
        fs::read_to_string(Trial::of(self.file()).reason).ok()
    }

    /// Ends the trial after a good boot. Does nothing if the file has changed since this config
    /// was read from it, because that change has not been tried.
    pub fn confirm(&self) -> Result<(), ConfigError> {
        if self.reload().is_ok_and(|current| current.source.text == self.source.text) {
            let trial = Trial::of(self.file());
            remove(&trial.last_good)?;
            remove(&trial.reason)?;
        }
        Ok(())
    }
}

pub(super) struct Trial {
    config: PathBuf,
    last_good: PathBuf,
    reason: PathBuf,
}

impl Trial {
    pub(super) fn of(file: &Path) -> Self {
        // Replacing a symbolic link would cut it off from its target.
        let config = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        Self {
            last_good: config.with_added_extension("last-good"),
            reason: config.with_added_extension("rolled-back"),
            config,
        }
    }

    pub(super) fn begin(&self, before: &str, after: &str) -> Result<(), ConfigError> {
        // After a second patch without a boot, `before` is itself untried.
        if !self.last_good.exists() {
            replace(&self.last_good, before)?;
        }
        remove(&self.reason)?;
        replace(&self.config, after)
    }

    fn fail(&self, reason: &str) -> Result<bool, ConfigError> {
        let Ok(last_good) = fs::read_to_string(&self.last_good) else { return Ok(false) };
        replace(&self.reason, reason)?;
        replace(&self.config, &last_good)?;
        remove(&self.last_good)?;
        Ok(true)
    }
}

/// Durably gives `path` its new content in one step. A file that exists keeps its permissions.
fn replace(path: &Path, content: &str) -> Result<(), ConfigError> {
    let dir = path.parent().unwrap_or(path);
    let write = || {
        let staged = stage(dir, content)?;
        if let Ok(old) = fs::metadata(path) {
            staged.as_file().set_permissions(old.permissions())?;
        }
        staged.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(|cause: io::Error| ConfigError::Write { path: path.to_owned(), cause })
}

fn remove(path: &Path) -> Result<(), ConfigError> {
    // Looks first, because a read-only file system refuses even to remove what is not there.
    if !path.exists() {
        return Ok(());
    }
    fs::remove_file(path).map_err(|cause| ConfigError::Write { path: path.to_owned(), cause })
}
