//! The rules that a well-formed config can still break.

use std::time::Duration;

use resurgo_core::catalog::Builtin;

use super::{Config, ConfigError, ModelConfig, patch::PATCHABLE};

type Checked = Result<(), ConfigError>;

/// Less than this leaves no room for the prompt and the tool list.
const FEWEST_CONTEXT_TOKENS: u32 = 256;

impl Config {
    pub(super) fn validate(&self) -> Checked {
        self.validate_services()?;
        self.validate_limits()?;
        self.validate_models()?;
        self.validate_tools()
    }

    fn require(&self, holds: bool, key: &str, problem: &str) -> Checked {
        if holds { Ok(()) } else { Err(self.source.blame(key, problem)) }
    }

    fn validate_services(&self) -> Checked {
        let (coordinator, tls) = (&self.coordinator, &self.tls);
        let is_name = |name: &String| {
            (1..=200).contains(&name.trim().len()) && !name.contains(char::is_control)
        };
        self.require(
            self.gateway.name.iter().all(is_name),
            "gateway.name",
            "must be 1 to 200 bytes of printable text",
        )?;
        self.require(
            coordinator.database_url.is_none() || coordinator.database_url_file.is_none(),
            "coordinator.database_url_file",
            "is set along with coordinator.database_url; keep one",
        )?;
        self.require(tls.cert.is_none() || tls.key.is_some(), "tls.cert", "needs tls.key")?;
        self.require(tls.key.is_none() || tls.cert.is_some(), "tls.key", "needs tls.cert")?;
        self.require(
            !tls.client_auth || (tls.cert.is_some() && tls.ca.is_some()),
            "tls.client_auth",
            "needs tls.cert, tls.key and tls.ca",
        )
    }

    fn validate_limits(&self) -> Checked {
        let recovery = &self.recovery;
        let counts = [
            ("gateway.max_turns", self.gateway.max_turns),
            ("recovery.max_attempts", recovery.max_attempts),
            ("recovery.breaker_boots", recovery.breaker_boots),
        ];
        for (key, count) in counts {
            self.require(count > 0, key, "must be at least 1")?;
        }
        let deadlines = [
            ("coordinator.leader_lease", self.coordinator.leader_lease),
            ("recovery.lease", recovery.lease),
            ("recovery.wave_timeout", recovery.wave_timeout),
            ("recovery.approval_ttl", recovery.approval_ttl),
            ("recovery.restart_timeout", recovery.restart_timeout),
            ("tools.exec_timeout", self.tools.exec_timeout),
        ];
        deadlines.into_iter().try_for_each(|(key, deadline)| self.require_time(key, deadline))
    }

    fn require_time(&self, key: &str, deadline: Duration) -> Checked {
        self.require(deadline >= Duration::from_millis(1), key, "must be at least 1ms")
    }

    fn validate_models(&self) -> Checked {
        self.validate_model("model", &self.model)?;
        for fallback in &self.model.fallbacks {
            self.require(fallback.provider.is_some(), "model.fallbacks", "each need a name")?;
            self.require(fallback.fallbacks.is_empty(), "model.fallbacks", "cannot be nested")?;
            self.validate_model("model.fallbacks", fallback)?;
        }
        Ok(())
    }

    fn validate_model(&self, table: &str, model: &ModelConfig) -> Checked {
        self.require(
            model.provider.is_none() || !model.name.trim().is_empty(),
            &format!("{table}.name"),
            "is missing; name the model to call",
        )?;
        self.require(
            model.context_tokens >= FEWEST_CONTEXT_TOKENS,
            &format!("{table}.context_tokens"),
            &format!("must be at least {FEWEST_CONTEXT_TOKENS}"),
        )?;
        self.require(
            model.max_output_tokens.is_none_or(|most| (1..model.context_tokens).contains(&most)),
            &format!("{table}.max_output_tokens"),
            "must be at least 1 and less than context_tokens",
        )?;
        self.require_time(&format!("{table}.progress_timeout"), model.progress_timeout)
    }

    fn validate_tools(&self) -> Checked {
        let patchable = |key: &&String| PATCHABLE.contains(&key.as_str());
        if let Some(key) = self.tools.config_allow.iter().find(|key| !patchable(key)) {
            let problem = format!(
                "cannot list {key:?}: the agent may never change URLs, paths, commands, *_env keys \
                 or access rules; choose from {}",
                PATCHABLE.join(", ")
            );
            return Err(self.source.blame("tools.config_allow", &problem));
        }
        for tool in &self.tools.guest {
            let served = tool.split_once("__").is_some_and(|(name, _)| self.mcp.contains_key(name));
            let problem = format!(
                "lists {tool:?}, which is no tool; write SERVER__TOOL for one of an [mcp.SERVER], \
                 or choose from {}",
                Builtin::ALL.map(Builtin::name).join(", ")
            );
            self.require(served || Builtin::named(tool).is_some(), "tools.guest", &problem)?;
        }
        for (name, server) in &self.mcp {
            let table = format!("mcp.{name}");
            // The name becomes part of tool names, where providers accept nothing else.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
            let problem = "needs a name of only letters, digits, _ and -";
            self.require(!name.is_empty() && name.chars().all(is_plain), &table, problem)?;
            let fits = name.len() <= 32 && name.starts_with(char::is_alphabetic);
            let separable = !name.contains("__") && !name.ends_with('_');
            let problem = "needs a name of up to 32 characters that starts with a letter, \
                           has no __ and does not end in _";
            self.require(fits && separable, &table, problem)?;
            let one_transport = server.command.is_some() != server.url.is_some();
            self.require(one_transport, &table, "needs either a command or a url")?;
            self.require_time(&format!("{table}.timeout"), server.timeout)?;
        }
        if let Some(hook) = &self.hooks.before_agent_reply {
            let problem = "is missing; list a program and its arguments";
            self.require(!hook.command.is_empty(), "hooks.before_agent_reply.command", problem)?;
            self.require_time("hooks.before_agent_reply.timeout", hook.timeout)?;
        }
        Ok(())
    }
}
