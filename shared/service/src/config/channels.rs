//! The `[channels]` tables. A platform is on if its table is there.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};

use super::values;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelsConfig {
    /// The longest wait for a platform's answer.
    #[serde(deserialize_with = "timeout")]
    pub timeout: Duration,
    pub telegram: Option<TelegramConfig>,
    pub slack: Option<SlackConfig>,
    pub matrix: Option<MatrixConfig>,
    #[serde(deserialize_with = "endpoints")]
    pub webhook: BTreeMap<String, WebhookConfig>,
}

impl Default for ChannelsConfig {
    fn default() -> Self {
        let timeout = Duration::from_secs(30);
        Self { timeout, telegram: None, slack: None, matrix: None, webhook: BTreeMap::new() }
    }
}

impl ChannelsConfig {
    /// The variables that must hold a secret.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        (self.telegram.iter().map(|telegram| &telegram.token_env))
            .chain(self.slack.iter().flat_map(|slack| [&slack.token_env, &slack.app_token_env]))
            .chain(self.matrix.iter().map(|matrix| &matrix.token_env))
            .chain(self.webhook.values().map(|webhook| &webhook.secret_env))
            .map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyMode {
    #[default]
    Auto,
    MessageTool,
}

/// Declares a channel's table with the access keys that all share. `#[serde(flatten)]` would
/// stop an unknown key's error from listing the valid ones.
macro_rules! channel {
    (pub struct $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($fields)*
            #[serde(default, deserialize_with = "ids")]
            pub allow_from: Vec<String>,
            #[serde(default, deserialize_with = "owners")]
            pub owners: Vec<String>,
            #[serde(default)]
            pub reply_mode: ReplyMode,
        }
    };
}

channel! {
    pub struct TelegramConfig {
        #[serde(default = "default::telegram_token", deserialize_with = "values::variable")]
        pub token_env: String,
        #[serde(default = "default::telegram_url", deserialize_with = "values::url")]
        pub api_url: String,
    }
}

channel! {
    pub struct SlackConfig {
        #[serde(default = "default::slack_token", deserialize_with = "values::variable")]
        pub token_env: String,
        #[serde(default = "default::slack_app_token", deserialize_with = "values::variable")]
        pub app_token_env: String,
        #[serde(default = "default::slack_url", deserialize_with = "values::url")]
        pub api_url: String,
    }
}

channel! {
    pub struct MatrixConfig {
        #[serde(default = "default::matrix_token", deserialize_with = "values::variable")]
        pub token_env: String,
        /// The homeserver.
        #[serde(deserialize_with = "values::url")]
        pub api_url: String,
    }
}

channel! {
    pub struct WebhookConfig {
        #[serde(default = "default::webhook_secret", deserialize_with = "values::variable")]
        pub secret_env: String,
        /// Where replies go.
        #[serde(deserialize_with = "values::url")]
        pub url: String,
        /// The receiver drops a repeated `webhook-id`, so a send in doubt can be repeated.
        #[serde(default)]
        pub receiver_dedupes: bool,
    }
}

mod default {
    macro_rules! texts {
        ($($name:ident = $text:literal,)*) => {$(
            pub(super) fn $name() -> String {
                $text.to_owned()
            }
        )*};
    }

    texts! {
        telegram_token = "TELEGRAM_BOT_TOKEN",
        telegram_url = "https://api.telegram.org",
        slack_token = "SLACK_BOT_TOKEN",
        slack_app_token = "SLACK_APP_TOKEN",
        slack_url = "https://slack.com/api",
        matrix_token = "MATRIX_ACCESS_TOKEN",
        webhook_secret = "WEBHOOK_SECRET",
    }
}

/// A long poll lasts whole seconds, and must end well before the timeout.
fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Some(values::duration(deserializer)?)
        .filter(|timeout| timeout.as_secs() >= 2)
        .ok_or_else(|| Error::custom(r#"expected a timeout of "2s" or more"#))
}

/// Telegram's ids are numbers, and people write them as such.
fn ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a sender's id, such as \"12345\"")]
    enum Id {
        Text(String),
        Number(i64),
    }

    let text = |id| match id {
        Id::Text(text) => text.trim().to_owned(),
        Id::Number(number) => number.to_string(),
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(text).collect())
}

fn owners<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let owners = ids(deserializer)?;
    if owners.iter().any(|owner| owner == resurgo_core::ingress::ANYONE) {
        return Err(Error::custom("list each owner by id; \"*\" works only in `allow_from`"));
    }
    Ok(owners)
}

/// An endpoint's name is part of its URL and of its sessions' keys.
fn endpoints<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, WebhookConfig>, D::Error> {
    let endpoints = BTreeMap::<String, _>::deserialize(deserializer)?;
    let is_valid = |name: &str| {
        (1..=40).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    match endpoints.keys().find(|name| !is_valid(name)) {
        Some(name) => Err(Error::custom(format!(
            "{name:?} cannot name a webhook; use up to 40 letters, digits, - and _"
        ))),
        None => Ok(endpoints),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_table_turns_a_platform_on_and_ids_may_be_numbers() {
        let config: ChannelsConfig = toml::from_str("[slack]\n[telegram]\nowners = [12]").unwrap();
        let variables: Vec<_> = config.secret_variables().collect();
        assert_eq!(variables, ["TELEGRAM_BOT_TOKEN", "SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"]);
        assert_eq!(config.telegram.unwrap().owners, ["12"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, hint) in [
            ("[telegram]\nowners = ['*']", "list each owner"),
            ("[telegram]\nallow = []", "`allow_from`"),
            ("[matrix]", "`api_url`"),
            ("[webhook.'a/b']\nurl = 'http://127.0.0.1'", "cannot name a webhook"),
        ] {
            let error = toml::from_str::<ChannelsConfig>(text).unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
