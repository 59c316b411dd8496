//! The secrets that a config holds or names.

use std::{env, path::PathBuf};

use secrecy::{ExposeSecret, SecretString};

use super::{Config, ConfigError};
use crate::{
    auth::{TokenRole, Tokens},
    secrets::{self, Redactor, UNMISTAKABLE_BYTES},
};

/// An MCP server's variable counts as a secret if its name holds one of these.
const SECRET_WORDS: [&str; 6] = ["AUTH", "CREDENTIAL", "KEY", "PASS", "SECRET", "TOKEN"];
/// A short value needs a plainer name: `MAX_TOKENS` and `SORT_KEY` hold ordinary numbers and words.
const SECRET_ENDINGS: [&str; 5] = ["API_KEY", "PASS", "PASSWORD", "SECRET", "TOKEN"];

impl Config {
    /// `None` means SQLite in the home folder.
    pub fn database_url(&self) -> Result<Option<SecretString>, ConfigError> {
        let Some(file) = &self.coordinator.database_url_file else {
            return Ok(self.coordinator.database_url.clone());
        };
        secrets::from_file(file).map(Some).map_err(|cause| ConfigError::Secret {
            user: "coordinator.database_url_file".into(),
            cause,
        })
    }

    /// Checks that each variable that a gateway will read is set. Loading does not, because
    /// coordinators and clients share the file without holding those secrets.
    pub fn check_secrets(&self) -> Result<(), ConfigError> {
        for (user, variable) in self.secret_variables() {
            secrets::from_env(variable).map_err(|cause| ConfigError::Secret { user, cause })?;
        }
        Ok(())
    }

    /// Covers every configured secret and token that this process can read. Build it once.
    pub fn redactor(&self) -> Redactor {
        let named = self.secret_variables().filter_map(|(_, name)| secrets::from_env(name).ok());
        let tokens = Tokens::load(&self.home).into_iter().flat_map(|tokens| tokens.secrets());
        let database_url = self.database_url().ok().flatten();

        let mcp_env = || self.mcp.values().flat_map(|server| &server.env);
        let mcp_secrets = mcp_env()
            .filter(|(name, value)| is_secret(&name.to_uppercase(), value.expose_secret()))
            .map(|(_, value)| value.clone());

        let passwords: Vec<_> = (self.model.chain().filter_map(|model| model.base_url.as_deref()))
            .chain(self.mcp.values().filter_map(|server| server.url.as_deref()))
            .chain(mcp_env().map(|(_, value)| value.expose_secret()))
            .chain(database_url.iter().map(ExposeSecret::expose_secret))
            .filter_map(password_in)
            .collect();
        Redactor::new(named.chain(tokens).chain(mcp_secrets).chain(passwords).chain(database_url))
    }

    /// What the agent's tools must not reach, each after a description.
    pub fn private_paths(&self) -> Vec<(&'static str, PathBuf)> {
        let state = [
            ("the config", self.file().to_owned()),
            ("the tokens", self.home.tokens()),
            ("the database", self.home.database()),
            ("the keepers' records", self.tools.keeper_dir.clone()),
        ];
        let secret_files = (self.secret_variables().map(|(_, name)| name.to_owned()))
            .chain(TokenRole::ALL.map(TokenRole::variable))
            .filter_map(|name| env::var_os(name + "_FILE").filter(|path| !path.is_empty()))
            .map(PathBuf::from)
            .chain(self.coordinator.database_url_file.clone())
            .chain(self.tls.key.clone());
        state.into_iter().chain(secret_files.map(|path| ("a secret", path))).collect()
    }

    /// Each variable that holds a secret, after what needs it.
    fn secret_variables(&self) -> impl Iterator<Item = (String, &str)> {
        let models = self.model.chain().filter_map(|model| {
            Some((format!("the model {:?}", model.name), model.key_variable()?))
        });
        let servers = self.mcp.iter().filter_map(|(name, server)| {
            Some((format!("mcp.{name}"), server.token_env.as_deref()?))
        });
        let channels = self.channels.secret_variables().map(|name| ("a channel".into(), name));
        models.chain(servers).chain(channels)
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    match value.len() {
        UNMISTAKABLE_BYTES.. => SECRET_WORDS.iter().any(|word| name.contains(word)),
        _ => SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)),
    }
}

fn password_in(url: &str) -> Option<SecretString> {
    let (user_info, _host) = url.split_once("://")?.1.rsplit_once('@')?;
    Some(user_info.split_once(':')?.1.into())
}
