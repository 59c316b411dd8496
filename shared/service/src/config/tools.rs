//! The `[tools]`, `[mcp.NAME]` and `[hooks]` tables.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use secrecy::SecretString;
use serde::Deserialize;

use super::values::{self, duration};

/// In a loaded config every path is absolute.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolsConfig {
    pub workspace: PathBuf,
    /// Whether the file tools are offered.
    pub files: bool,
    pub exec: ExecPolicy,
    #[serde(deserialize_with = "duration")]
    pub exec_timeout: Duration,
    /// System folders that `exec` may read. Some may not exist on this host.
    pub read_paths: Vec<PathBuf>,
    pub keeper_dir: PathBuf,
    pub code_mode: bool,
    /// Tools for requesters who are not owners.
    pub guest: Vec<String>,
    /// Dotted config keys that the agent may ask to change.
    pub config_allow: Vec<String>,
}

impl Default for ToolsConfig {
    fn default() -> Self {
        let system = ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr"];
        Self {
            workspace: "workspace".into(),
            files: true,
            exec: ExecPolicy::Ask,
            exec_timeout: Duration::from_mins(10),
            read_paths: system.map(PathBuf::from).into(),
            keeper_dir: "keepers".into(),
            code_mode: true,
            guest: Vec::new(),
            config_allow: vec!["model.name".into()],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecPolicy {
    Ask,
    Allow,
    Deny,
}

/// One MCP server. In a loaded config exactly one of `command` and `url` is set.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    pub command: Option<String>,
    pub args: Vec<String>,
    /// Often holds credentials, so it is kept out of `Debug` output.
    pub env: BTreeMap<String, SecretString>,
    #[serde(deserialize_with = "values::optional_url")]
    pub url: Option<String>,
    #[serde(deserialize_with = "values::optional_variable")]
    pub token_env: Option<String>,
    /// Tools that run without approval.
    pub allow: Vec<String>,
    pub replay_safe: Vec<String>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
}

impl Default for McpConfig {
    fn default() -> Self {
        Self {
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            url: None,
            token_env: None,
            allow: Vec::new(),
            replay_safe: Vec::new(),
            timeout: Duration::from_secs(120),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HooksConfig {
    pub before_agent_reply: Option<HookConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HookConfig {
    /// A program and its arguments. Never empty in a loaded config.
    pub command: Vec<String>,
    /// The operator's word that the hook's code is unchanged, which lets a turn resume past it.
    pub version: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
}

impl Default for HookConfig {
    fn default() -> Self {
        Self { command: Vec::new(), version: None, timeout: Duration::from_secs(30) }
    }
}
