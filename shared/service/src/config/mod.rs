//! The configuration: a TOML file, overridden by the environment, with a default for every key.

pub mod channels;
pub(crate) mod home;
mod model;
mod recovery;
mod services;
mod tools;
pub mod values;

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

pub use self::{
    channels::ChannelsConfig,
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
    /// The file that this was read from, or would have been if it existed.
    #[serde(skip)]
    pub file: PathBuf,
}
