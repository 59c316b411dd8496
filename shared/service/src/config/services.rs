//! The tables that describe the two processes: `[coordinator]`, `[gateway]`, `[tls]` and `[log]`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use secrecy::SecretString;
use serde::Deserialize;

use super::values::{self, duration};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CoordinatorConfig {
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "values::address")]
    pub http_listen: SocketAddr,
    /// Unset means SQLite in the home folder. Read it through [`super::Config::database_url`].
    pub database_url: Option<SecretString>,
    pub database_url_file: Option<PathBuf>,
    /// Where standbys reach this coordinator. Read it through [`super::Config::advertise_url`].
    #[serde(deserialize_with = "values::optional_url")]
    pub advertise_url: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub leader_lease: Duration,
}

impl Default for CoordinatorConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7411).into(),
            http_listen: (Ipv4Addr::LOCALHOST, 7413).into(),
            database_url: None,
            database_url_file: None,
            advertise_url: None,
            leader_lease: Duration::from_secs(5),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewayConfig {
    /// Read it through [`GatewayConfig::name_at`].
    pub name: Option<String>,
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "values::address")]
    pub http_listen: SocketAddr,
    /// Never empty in a loaded config: it defaults to the address in `coordinator.listen`.
    #[serde(deserialize_with = "values::urls")]
    pub coordinator_url: Vec<String>,
    #[serde(deserialize_with = "duration")]
    pub coordinator_wait: Duration,
    #[serde(deserialize_with = "duration")]
    pub drain_timeout: Duration,
    /// A program and its arguments. Empty if updates are not set up.
    pub update_command: Vec<String>,
    pub max_turns: u32,
}

impl GatewayConfig {
    /// The configured name, or the host name and the gRPC port that the gateway is bound to.
    pub fn name_at(&self, port: u16) -> String {
        self.name.clone().unwrap_or_else(|| format!("{}:{port}", host_name()))
    }
}

pub(super) fn host_name() -> String {
    hostname::get().map_or_else(|_| "localhost".into(), |name| name.display().to_string())
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            name: None,
            listen: (Ipv4Addr::LOCALHOST, 7410).into(),
            http_listen: (Ipv4Addr::LOCALHOST, 7412).into(),
            coordinator_url: Vec::new(),
            coordinator_wait: Duration::from_secs(10),
            drain_timeout: Duration::from_mins(5),
            update_command: Vec::new(),
            max_turns: 10_000,
        }
    }
}

/// PEM files. A process shows the same certificate as a server and as a client.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsConfig {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Trusted in place of the system's roots, and the issuer of client certificates.
    pub ca: Option<PathBuf>,
    /// Mutual TLS: callers must show a certificate that `ca` has signed.
    pub client_auth: bool,
}

impl TlsConfig {
    /// The URL scheme of this process's listeners.
    pub fn scheme(&self) -> &'static str {
        if self.cert.is_some() { "https" } else { "http" }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
