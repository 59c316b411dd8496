//! Secrets: reading them from the environment, and keeping them out of text.

use std::{
    cmp::Reverse,
    env, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use secrecy::{ExposeSecret, SecretString};

/// A secret this long does not occur by chance. A shorter one is redacted only as a whole word.
pub(crate) const UNMISTAKABLE_BYTES: usize = 8;
/// Anything shorter is a word of ordinary text too often, and protects nothing.
const SHORTEST_REDACTED: usize = 4;
/// What people give a server that wants a key and checks none. Everyone knows these.
const PLACEHOLDERS: [&str; 16] = [
    "dummy", "empty", "example", "fake", "false", "ignored", "llama", "local", "none", "null",
    "ollama", "resurgo", "test", "true", "unused", "vllm",
];
const REDACTED: &str = "[redacted]";

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("the variable {0} is not set; set it, or set {0}_FILE to a file with the secret")]
    Unset(String),
    #[error("cannot read the secret in {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the secret file {} is empty", .0.display())]
    Empty(PathBuf),
}

/// The secret in the variable `name`, or in the file that `{name}_FILE` names.
pub fn from_env(name: &str) -> Result<SecretString, SecretError> {
    lookup(name, &|name| env::var(name).ok())?.ok_or_else(|| SecretError::Unset(name.to_owned()))
}

/// Reads one variable. Tests pass their own, since a process has only one environment.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn lookup(name: &str, vars: Variables) -> Result<Option<SecretString>, SecretError> {
    if let Some(secret) = vars(name).as_deref().and_then(clean) {
        return Ok(Some(secret));
    }
    let file = vars(&format!("{name}_FILE")).filter(|path| !path.is_empty());
    file.map(|path| from_file(path.as_ref())).transpose()
}

pub fn from_file(path: &Path) -> Result<SecretString, SecretError> {
    let text = fs::read_to_string(path)
        .map_err(|cause| SecretError::Unreadable { path: path.to_owned(), cause })?;
    clean(&text).ok_or_else(|| SecretError::Empty(path.to_owned()))
}

/// Drops what editors and `echo` put around a secret.
fn clean(text: &str) -> Option<SecretString> {
    Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty()).map(Into::into)
}

/// Replaces known secrets in text that is about to be stored, logged or shown. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    secrets: Arc<[SecretString]>,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = SecretString>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().collect();
        secrets.retain(|secret| !is_placeholder(secret.expose_secret()));
        // Longest first, so that a secret which contains another leaves nothing behind.
        secrets.sort_by_key(|secret| Reverse(secret.expose_secret().len()));
        Self { secrets: secrets.into() }
    }

    /// Allocates only if `text` holds a secret.
    pub fn redact(&self, mut text: String) -> String {
        for secret in self.secrets.iter().map(ExposeSecret::expose_secret) {
            if text.contains(secret) {
                text = match secret.len() {
                    UNMISTAKABLE_BYTES.. => text.replace(secret, REDACTED),
                    _ => redact_word(&text, secret),
                };
            }
        }
        text
    }
}

fn is_placeholder(secret: &str) -> bool {
    secret.len() < SHORTEST_REDACTED
        || PLACEHOLDERS.iter().any(|it| it.eq_ignore_ascii_case(secret))
}

fn redact_word(text: &str, word: &str) -> String {
    let is_wordy = |it: char| it.is_ascii_alphanumeric();
    let (mut redacted, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let (before, end) = (&text[..start], start + word.len());
        // In JSON and in log fields, a line break or a tab is written with a letter.
        let follows_escape = ["\\n", "\\r", "\\t"].iter().any(|escape| before.ends_with(escape));
        if (follows_escape || !before.ends_with(is_wordy)) && !text[end..].starts_with(is_wordy) {
            redacted.extend([&text[copied..start], REDACTED]);
            copied = end;
        }
    }
    redacted + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_file_reads_the_same_with_a_byte_order_mark_and_crlf() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}hunter22\r\n").unwrap();
        let vars = |name: &str| (name == "KEY_FILE").then(|| file.path().display().to_string());
        assert_eq!(lookup("KEY", &vars).unwrap().unwrap().expose_secret(), "hunter22");
    }

    #[test]
    fn an_empty_variable_counts_as_unset() {
        assert!(lookup("KEY", &|_| Some(String::new())).unwrap().is_none());
    }

    #[test]
    fn a_secret_that_contains_another_is_redacted_whole() {
        let redactor = Redactor::new(["hunter22".into(), "db:hunter22@host".into(), "a".into()]);
        let text = redactor.redact("a db:hunter22@host, a hunter22".into());
        assert_eq!(text, "a [redacted], a [redacted]");
    }

    #[test]
    fn a_short_secret_is_redacted_wherever_it_is_a_word_of_its_own() {
        let redactor = Redactor::new(["tiger".into(), "4711".into()]);
        let text =
            redactor.redact(r#"tiger db://me:tiger@host "a\ntiger" PIN_4711 密码4711"#.into());
        let expected = r#"* db://me:*@host "a\n*" PIN_* 密码*"#;
        assert_eq!(text, expected.replace('*', REDACTED));

        let ordinary = "tigers and a papertiger, order 147112";
        assert_eq!(redactor.redact(ordinary.into()), ordinary);
    }

    #[test]
    fn a_placeholder_key_leaves_text_alone() {
        let redactor = Redactor::new(["x", "key", "none", "EMPTY", "ollama"].map(Into::into));
        let text = "x = key; display: none; EMPTY; ollama serve";
        assert_eq!(redactor.redact(text.into()), text);
    }
}
