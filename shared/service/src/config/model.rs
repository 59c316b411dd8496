//! The `[model]` and `[agent]` tables.

use std::{iter, time::Duration};

use jiff::tz::TimeZone;
use secrecy::SecretString;
use serde::Deserialize;

use super::values::{self, duration};
use crate::secrets::{self, SecretError};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    /// In a loaded config, `None` means the built-in offline model.
    pub provider: Option<Provider>,
    pub name: String,
    #[serde(deserialize_with = "values::optional_url")]
    pub base_url: Option<String>,
    /// Read the key through [`ModelConfig::api_key`].
    #[serde(deserialize_with = "values::optional_variable")]
    pub api_key_env: Option<String>,
    pub context_tokens: u32,
    pub max_output_tokens: Option<u32>,
    #[serde(deserialize_with = "duration")]
    pub progress_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub retry_for: Duration,
    pub fallbacks: Vec<ModelConfig>,
}

impl ModelConfig {
    /// This model, then its fallbacks in order.
    pub fn chain(&self) -> impl Iterator<Item = &ModelConfig> {
        iter::once(self).chain(&self.fallbacks)
    }

    /// The variable that holds the API key. A provider's usual variable is assumed only for the
    /// provider's own servers, so that a key never goes to a `base_url` unasked.
    pub fn key_variable(&self) -> Option<&str> {
        let usual = || self.provider.filter(|_| self.base_url.is_none())?.usual_key_variable();
        self.api_key_env.as_deref().or_else(usual)
    }

    pub fn api_key(&self) -> Result<Option<SecretString>, SecretError> {
        self.key_variable().map(secrets::from_env).transpose()
    }
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            provider: None,
            name: String::new(),
            base_url: None,
            api_key_env: None,
            context_tokens: 128_000,
            max_output_tokens: None,
            progress_timeout: Duration::from_secs(120),
            retry_for: Duration::from_secs(60),
            fallbacks: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// Chat Completions, to any compatible server.
    OpenAi,
    Anthropic,
    Gemini,
    Ollama,
}

impl Provider {
    fn usual_key_variable(self) -> Option<&'static str> {
        match self {
            Self::OpenAi => Some("OPENAI_API_KEY"),
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::Gemini => Some("GEMINI_API_KEY"),
            Self::Ollama => None,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    pub instructions: String,
    /// Files in the workspace that follow `instructions` in the system prompt.
    pub instruction_files: Vec<String>,
    /// Read it through [`AgentConfig::zone`].
    #[serde(deserialize_with = "values::optional_zone")]
    pub timezone: Option<TimeZone>,
}

impl AgentConfig {
    /// The configured zone, or the system's.
    pub fn zone(&self) -> TimeZone {
        self.timezone.clone().unwrap_or_else(TimeZone::system)
    }
}

impl Default for AgentConfig {
    fn default() -> Self {
        let files = ["AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "MEMORY.md"];
        Self {
            instructions: String::new(),
            instruction_files: files.map(String::from).into(),
            timezone: None,
        }
    }
}
