//! The configuration: a TOML file, overridden by the environment, with a default for every key.

pub mod channels;
mod credentials;
mod error;
pub(crate) mod home;
mod load;
mod model;
mod patch;
mod recovery;
mod services;
mod source;
#[cfg(test)]
mod tests;
mod tools;
mod trial;
mod validate;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::{
    channels::ChannelsConfig,
    error::ConfigError,
    home::{Home, create_private_dir},
    model::{AgentConfig, ModelConfig, Provider},
    recovery::{OnUnknownEffect, RecoveryConfig},
    services::{CoordinatorConfig, GatewayConfig, LogConfig, LogFormat, TlsConfig},
    tools::{ExecPolicy, HookConfig, HooksConfig, McpConfig, ToolsConfig},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub coordinator: CoordinatorConfig,
    pub gateway: GatewayConfig,
    pub model: ModelConfig,
    pub agent: AgentConfig,
    pub tools: ToolsConfig,
    pub mcp: BTreeMap<String, McpConfig>,
    pub hooks: HooksConfig,
    pub recovery: RecoveryConfig,
    pub channels: ChannelsConfig,
    pub log: LogConfig,
    pub tls: TlsConfig,
    #[serde(skip)]
    pub home: Home,
    #[serde(skip)]
    source: source::Source,
}
