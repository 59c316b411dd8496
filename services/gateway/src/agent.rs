//! Everything that turns run with, put together from the config.

use resurgo_core::policy::{Permission, Policy, Server};
use resurgo_proto::{self as proto, Abilities};
use resurgo_service::{
    auth::{Bearer, TokenRole},
    config::{Config, ExecPolicy},
    secrets::Redactor,
};

use crate::{
    Error,
    channels::Channels,
    link::Link,
    model::Models,
    tools::{self, Hook, Keepers, McpServers, Workspace, sandbox},
    turn::{Setups, Transcripts},
    watches::Watches,
};

pub(crate) struct Agent {
    pub(crate) config: Config,
    pub(crate) link: Link,
    pub(crate) capacity: usize,
    pub(crate) policy: Policy,
    pub(crate) redactor: Redactor,

    pub(crate) models: Models,
    pub(crate) workspace: Workspace,
    pub(crate) keepers: Keepers,
    pub(crate) mcp: McpServers,
    pub(crate) hook: Option<Hook>,
    pub(crate) channels: Channels,

    pub(crate) setups: Setups,
    pub(crate) transcripts: Transcripts,
    pub(crate) watches: Watches,
}

impl Agent {
    /// Starts nothing and touches no network, so it also serves to check a config.
    pub(crate) fn new(config: Config) -> Result<Self, Error> {
        config.check_secrets()?;
        let private = config.private_paths();
        let private = Vec::from_iter(private.iter().map(|(what, path)| (*what, path.as_path())));
        tools::check_private(&config.tools.workspace, &config.tools.read_paths, &private)?;

        let link = Link::new(
            Bearer::load(&config.home, TokenRole::Peer)?,
            config.gateway.coordinator_wait,
        );
        let redactor = config.redactor();
        Ok(Self {
            capacity: config.gateway.max_turns as usize,
            policy: policy(&config),
            models: Models::new(&config.model)?,
            workspace: Workspace::open(&config.tools.workspace)?,
            keepers: Keepers::open(&config.tools, redactor.clone())?,
            mcp: McpServers::new(&config.mcp, &config.home.dir().join("mcp"), redactor.clone()),
            hook: config.hooks.before_agent_reply.as_ref().map(Hook::new),
            channels: Channels::new(&config.channels, &link)?,
            setups: Setups::new(&config.agent),
            transcripts: Transcripts::default(),
            watches: Watches::new(link.clone()),
            redactor,
            link,
            config,
        })
    }

    pub(crate) fn abilities(&self) -> Abilities {
        let uses_workspace = self.policy.files || self.policy.exec != Permission::Deny;
        Abilities {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            capacity: self.config.gateway.max_turns,
            standalone: false,
            hook: self
                .hook
                .as_ref()
                .map(|hook| proto::Hook { fingerprint: hook.fingerprint().to_owned() }),
            workspace: if uses_workspace { self.workspace.id().to_owned() } else { String::new() },
            keeper_records: self.keepers.id().to_owned(),
            timezone: self.setups.zone_name().to_owned(),
            accounts: self.channels.accounts(),
            config_rollback: self.config.rollback_reason().unwrap_or_default(),
        }
    }
}

fn policy(config: &Config) -> Policy {
    let servers = config.mcp.iter().map(|(server, settings)| {
        let names = |listed: &[String]| {
            listed.iter().map(|tool| tools::mcp_tool_name(server, tool)).collect()
        };
        Server {
            prefix: format!("{server}__"),
            allow: names(&settings.allow),
            replay_safe: names(&settings.replay_safe),
        }
    });
    Policy {
        files: config.tools.files,
        exec: match config.tools.exec {
            ExecPolicy::Deny => Permission::Deny,
            ExecPolicy::Allow if sandbox::status().confined => Permission::Allow,
            ExecPolicy::Allow | ExecPolicy::Ask => Permission::Ask,
        },
        code_mode: config.tools.code_mode,
        guest: config.tools.guest.clone(),
        servers: servers.collect(),
    }
}
