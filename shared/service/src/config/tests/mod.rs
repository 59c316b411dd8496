//! Tests of the config as an operator meets it: a file in a home folder, and variables.

mod loading;
mod patching;
mod properties;

use std::fs;

use tempfile::TempDir;

use super::{Config, ConfigError, Home, source::Override};

struct Installation {
    home: Home,
    _dir: TempDir,
}

impl Installation {
    fn with(text: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(Some(dir.path().into()));
        if !text.is_empty() {
            fs::write(home.config_file(), text).unwrap();
        }
        Self { home, _dir: dir }
    }

    fn load(&self, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
        let overrides = variables.iter().filter_map(|(name, value)| Override::parse(name, value));
        Config::read(&self.home, self.home.config_file(), overrides.collect())
    }

    fn text(&self) -> String {
        fs::read_to_string(self.home.config_file()).unwrap()
    }
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, ConfigError>, expected: &[&str]) -> String {
    let error = result.unwrap_err().to_string();
    for part in expected {
        assert!(error.contains(part), "{error:?} lacks {part:?}");
    }
    error
}
