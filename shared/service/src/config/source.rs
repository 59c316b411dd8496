//! Merges the file and the environment into a [`Config`], and says where a mistake was made.

use std::{
    env,
    ffi::OsString,
    fmt, fs, io,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer, Error},
};

use super::{Config, ConfigError};

const PREFIX: &str = "RESURGO_";
const SEPARATOR: &str = "__";

/// What a config is made from.
///
/// Overrides join the parsed file under positions past its end, one each. So the position of any
/// error names either a line or a variable.
#[derive(Clone, Default)]
pub(super) struct Source {
    pub(super) file: PathBuf,
    /// Without a byte-order mark, and with plain line ends.
    pub(super) text: String,
    pub(super) overrides: Vec<Override>,
}

impl fmt::Debug for Source {
    /// Leaves out the text and the values, which can hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(formatter)
    }
}

/// A variable such as `RESURGO_GATEWAY__NAME`.
#[derive(Clone)]
pub(super) struct Override {
    pub(super) variable: String,
    pub(super) key: Vec<String>,
    value: String,
}

impl Override {
    pub(super) fn from_env() -> Vec<Self> {
        let parse = |(name, value): (OsString, OsString)| {
            Self::parse(name.to_str()?, &value.to_string_lossy())
        };
        env::vars_os().filter_map(parse).collect()
    }

    /// An empty variable counts as unset, since that is how Compose and shells pass one on.
    pub(super) fn parse(variable: &str, value: &str) -> Option<Self> {
        let path = variable.strip_prefix(PREFIX).filter(|path| path.contains(SEPARATOR))?;
        let mut key: Vec<String> = Vec::new();
        for part in path.split(SEPARATOR) {
            // The keys of an `env` table name variables, where case matters.
            let in_env_table = key.last().is_some_and(|table| table == "env");
            key.push(if in_env_table { part.to_owned() } else { part.to_lowercase() });
        }
        let value = value.trim_end_matches(['\r', '\n']).to_owned();
        (!value.is_empty()).then(|| Self { variable: variable.to_owned(), key, value })
    }

    /// What the text may mean, last first: a list with commas, a TOML value, or the text itself.
    fn readings(&self, at: &Range<usize>) -> Vec<DeValue<'_>> {
        let item = |item| Spanned::new(at.clone(), DeValue::String(str::trim(item).into()));
        let list = DeValue::Array(self.value.split(',').map(item).collect());
        let typed = DeValue::parse(&self.value).ok().map(|value| moved(value, at).into_inner());
        let text = DeValue::String(self.value.as_str().into());
        [list].into_iter().chain(typed).chain([text]).collect()
    }
}

/// The parser's terms, and what they mean to someone who writes TOML.
const PLAIN_WORDS: [(&str, &str); 7] = [
    ("unknown field", "unknown key"),
    ("unknown variant", "unknown value"),
    (
        "map, expected a sequence",
        "one table, expected a list; head each table with [[two brackets]]",
    ),
    ("expected a sequence", "expected a list in [brackets]"),
    ("type: sequence", "type: list"),
    ("wanted string or table", "expected a word in \"quotes\""),
    ("quoted, expected literal string", "in \"straight quotes\""),
];

impl Source {
    /// Reads `file`. One that may be missing, and is, reads as empty.
    pub(super) fn read(file: &Path, optional: bool) -> Result<String, ConfigError> {
        match fs::read_to_string(file) {
            Err(cause) if optional && cause.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|cause| ConfigError::Read { path: file.to_owned(), cause }),
        }
    }

    pub(super) fn new(file: PathBuf, text: &str, overrides: Vec<Override>) -> Self {
        Self { file, text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"), overrides }
    }

    /// Only its key knows the type of an override, so each takes its next reading for as long as
    /// the error points at it.
    pub(super) fn deserialize(&self) -> Result<Config, ConfigError> {
        let file = DeTable::parse(&self.text).map_err(|error| self.explain(&error))?;
        let overrides = self.overrides.iter().enumerate();
        let mut readings: Vec<_> =
            overrides.clone().map(|(index, set)| set.readings(&self.position(index))).collect();
        let mut errors = vec![Vec::new(); readings.len()];
        loop {
            let mut merged = file.clone();
            for ((index, set), readings) in overrides.clone().zip(&readings) {
                if let Some(value) = readings.last() {
                    insert(merged.get_mut(), &set.key, value.clone(), &self.position(index));
                }
            }
            let error = match Config::deserialize(Deserializer::from(merged)) {
                Ok(config) => return Ok(config),
                Err(error) => error,
            };
            let Some(index) = error.span().and_then(|span| self.override_at(span.start)) else {
                return Err(self.explain(&error));
            };
            errors[index].push(error);
            readings[index].pop();
            if readings[index].is_empty() {
                // A reading that had the right type has the most to say.
                let is_mistyped = |error: &&Error| error.message().starts_with("invalid type");
                let best = errors[index].iter().min_by_key(is_mistyped);
                return Err(self.explain(best.unwrap_or(&errors[index][0])));
            }
        }
    }

    /// The error for a rule that the dotted `key` breaks.
    pub(super) fn blame(&self, key: &str, problem: &str) -> ConfigError {
        let parts: Vec<_> = key.split('.').collect();
        let overridden = self.overrides.iter().position(|set| set.key == parts);
        let position = overridden.map(|index| self.position(index).start).or_else(|| {
            let file = DeTable::parse(&self.text).ok()?;
            let (table, rest) = parts.split_first()?;
            let mut value = file.get_ref().get(*table)?;
            for part in rest {
                value = value.get_ref().get(*part).unwrap_or(value);
            }
            Some(value.span().start)
        });
        ConfigError::Invalid { place: self.place(position), problem: format!("{key} {problem}") }
    }

    /// The parser's own report is not used, because it quotes the line, secrets and all.
    fn explain(&self, error: &Error) -> ConfigError {
        let reword =
            |message: String, (jargon, plain): &(&str, &str)| message.replace(jargon, plain);
        let problem = PLAIN_WORDS.iter().fold(error.message().to_owned(), reword);
        ConfigError::Invalid { place: self.place(error.span().map(|span| span.start)), problem }
    }

    fn place(&self, position: Option<usize>) -> String {
        let file = self.file.display();
        let Some(position) = position else { return file.to_string() };
        if let Some(index) = self.override_at(position) {
            return self.overrides[index].variable.clone();
        }
        let line = self.text.bytes().take(position).filter(|byte| *byte == b'\n').count() + 1;
        format!("{file}, line {line}")
    }

    fn position(&self, index: usize) -> Range<usize> {
        let start = self.text.len() + 1 + index;
        start..start + 1
    }

    fn override_at(&self, position: usize) -> Option<usize> {
        position.checked_sub(self.text.len() + 1).filter(|index| *index < self.overrides.len())
    }
}

fn insert<'a>(table: &mut DeTable<'a>, key: &'a [String], value: DeValue<'a>, at: &Range<usize>) {
    let Some((first, rest)) = key.split_first() else { return };
    let name = Spanned::new(at.clone(), first.as_str().into());
    if rest.is_empty() {
        table.insert(name, Spanned::new(at.clone(), value));
    } else if let Some(DeValue::Table(inner)) = table.get_mut(&name).map(Spanned::get_mut) {
        insert(inner, rest, value, at);
    } else {
        let mut inner = DeTable::new();
        insert(&mut inner, rest, value, at);
        table.insert(name, Spanned::new(at.clone(), DeValue::Table(inner)));
    }
}

/// `value`, with it and all that it holds placed `at` one position.
fn moved<'a>(value: Spanned<DeValue<'a>>, at: &Range<usize>) -> Spanned<DeValue<'a>> {
    let entry = |(key, value): (Spanned<_>, _)| {
        (Spanned::new(at.clone(), key.into_inner()), moved(value, at))
    };
    let value = match value.into_inner() {
        DeValue::Array(items) => DeValue::Array(items.into_iter().map(|v| moved(v, at)).collect()),
        DeValue::Table(table) => DeValue::Table(table.into_iter().map(entry).collect()),
        scalar => scalar,
    };
    Spanned::new(at.clone(), value)
}
