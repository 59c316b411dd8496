//! Config changes that the agent asks for: checked against what the operator allows, and written
//! into the file with its comments and layout kept.

use resurgo_core::limits::clip;
use serde_json::{Map, Value as Json};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::{Config, ConfigError, source::Source, trial::Trial};

/// The keys that `tools.config_allow` may list. Naming the harmless ones means that a URL, path,
/// command, variable or access rule added later is out of the agent's reach from the start.
pub(super) const PATCHABLE: &[&str] = &[
    "agent.instructions",
    "agent.timezone",
    "gateway.coordinator_wait",
    "gateway.drain_timeout",
    "gateway.max_turns",
    "log.format",
    "model.context_tokens",
    "model.max_output_tokens",
    "model.name",
    "model.progress_timeout",
    "model.provider",
    "model.retry_for",
    "tools.exec_timeout",
];

impl Config {
    /// Checks a JSON object of dotted keys and their new values, and writes nothing. A value of
    /// `null` restores the key's default.
    pub fn check_patch(&self, patch: &str) -> Result<(), ConfigError> {
        self.patched(patch).map(drop)
    }

    /// Checks the patch and replaces the file in one step. The change is on trial until a boot
    /// calls [`Config::confirm`].
    pub fn apply_patch(&self, patch: &str) -> Result<(), ConfigError> {
        let (before, after) = self.patched(patch)?;
        Trial::of(self.file()).begin(&before, &after)
    }

    /// The file's text as it is now, and as the patch would leave it.
    fn patched(&self, patch: &str) -> Result<(String, String), ConfigError> {
        let changes = serde_json::from_str(patch).map_err(|_| {
            refused(r#"it must be a JSON object, such as {"model.name": "small"}"#.into())
        })?;
        let before = Source::read(self.file(), true)?;
        let mut source = Source::new(self.file().into(), &before, self.source.overrides.clone());
        // The operator may have broken the file, or narrowed the list, since it was loaded.
        let current = Self::build(&self.home, source.clone())?;

        let mut document: DocumentMut = source.text.parse().map_err(|_| not_editable())?;
        for (key, value) in flatten("", changes) {
            current.check_allowed(&key)?;
            set(&mut document, &key, value)?;
        }
        source.text = document.to_string();
        let after = match before.contains("\r\n") {
            true => source.text.replace('\n', "\r\n"),
            false => source.text.clone(),
        };
        let checked = Self::build(&self.home, source).and_then(|config| config.check_secrets());
        checked.map_err(|error| refused(error.to_string()))?;
        Ok((before, after))
    }

    fn check_allowed(&self, key: &str) -> Result<(), ConfigError> {
        let allowed = &self.tools.config_allow;
        if !allowed.iter().any(|listed| listed == key) {
            let key = clip(key, 100);
            let problem = format!("{key:?} is not in tools.config_allow, which is {allowed:?}");
            return Err(refused(problem));
        }
        match self.source.overrides.iter().find(|set| set.key.join(".") == key) {
            Some(set) => Err(refused(format!("{} overrides {key}; change that", set.variable))),
            None => Ok(()),
        }
    }
}

/// Models write `{"model": {"name": …}}` as readily as `{"model.name": …}`.
fn flatten(prefix: &str, changes: Map<String, Json>) -> Vec<(String, Json)> {
    let flat = |(key, value)| match value {
        Json::Object(inner) if !inner.is_empty() => flatten(&format!("{prefix}{key}."), inner),
        value => vec![(format!("{prefix}{key}"), value)],
    };
    changes.into_iter().flat_map(flat).collect()
}

fn set(document: &mut DocumentMut, key: &str, value: Json) -> Result<(), ConfigError> {
    let (table, name) = key.split_once('.').ok_or_else(not_editable)?;
    let table = document.entry(table).or_insert(Item::Table(Table::new()));
    let table: &mut dyn TableLike = table.as_table_like_mut().ok_or_else(not_editable)?;
    let mut value: Value = match (value.as_i64(), value) {
        (Some(number), _) => number.into(),
        (_, Json::String(text)) => text.into(),
        (_, Json::Null) => {
            table.remove(name);
            return Ok(());
        }
        _ => return Err(refused(format!("{key} takes text or a whole number"))),
    };
    let item = table.entry(name).or_insert(Item::None);
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(value);
    Ok(())
}

fn refused(problem: String) -> ConfigError {
    ConfigError::Patch(problem)
}

fn not_editable() -> ConfigError {
    refused("the file has a shape that cannot be edited; change it by hand".into())
}
