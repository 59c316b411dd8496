//! What `resurgo doctor` can find out on a gateway's host.

use resurgo_service::config::{Config, ExecPolicy};

use crate::{
    agent::Agent,
    tools::{
        process::{check_first_line, find_program},
        sandbox,
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: String,
    pub ok: bool,
    pub detail: String,
    /// Empty if nothing needs doing.
    pub remedy: String,
}

fn finding(subject: impl Into<String>, result: Result<String, String>, remedy: &str) -> Finding {
    let (ok, remedy) = if result.is_ok() { (true, "") } else { (false, remedy) };
    Finding {
        subject: subject.into(),
        ok,
        detail: result.unwrap_or_else(|problem| problem),
        remedy: remedy.to_owned(),
    }
}

/// Checks the workspace, the sandbox, the operator's commands, and every model, channel and MCP
/// server. Nothing is billed and no message is sent.
pub async fn diagnose(config: &Config) -> Vec<Finding> {
    let agent = match Agent::new(config.clone()) {
        Ok(agent) => agent,
        Err(error) => {
            return vec![finding(
                "gateway",
                Err(error.to_string()),
                "mend the config; a gateway cannot start on it",
            )];
        }
    };
    let (models, channels, servers) =
        tokio::join!(agent.models.check(), agent.channels.check(), agent.mcp.check());
    let mut findings =
        vec![finding("workspace", Ok(agent.workspace.path().display().to_string()), "")];
    findings.extend((config.tools.exec != ExecPolicy::Deny).then(sandbox_finding));
    let hook = config.hooks.before_agent_reply.as_ref();
    findings.extend(hook.and_then(|hook| {
        command_finding("hook", "hooks.before_agent_reply.command", &hook.command)
    }));
    let update = &config.gateway.update_command;
    findings.extend(command_finding("update", "gateway.update_command", update));
    if models.is_empty() {
        findings.push(finding(
            "model",
            Ok("none is set, so the offline model answers".to_owned()),
            "",
        ));
    }
    findings.extend(models.into_iter().map(|check| {
        let remedy = "check its `base_url`, its name and its API key";
        finding(
            format!("model {}", check.name),
            check.result.map(|()| "reachable".to_owned()),
            remedy,
        )
    }));
    findings.extend(channels.into_iter().map(|check| {
        finding(
            format!("channel {}", check.account),
            check.result,
            "check its token and its `api_url`",
        )
    }));
    findings.extend(servers.into_iter().map(|(name, result)| {
        let result = result.map(|tools| format!("{tools} tools"));
        finding(format!("mcp {name}"), result, "check its `command` or `url`, and its log")
    }));
    findings
}

/// Only looks for the program, since running it would have effects.
fn command_finding(subject: &str, key: &str, command: &[String]) -> Option<Finding> {
    let program = command.first()?;
    let result = match find_program(program) {
        Some(file) => check_first_line(&file)
            .map(|()| file.display().to_string())
            .map_err(|error| error.to_string()),
        None => Err(format!("{program:?} is missing, or is not executable")),
    };
    Some(finding(subject, result, &format!("install it, or mend `{key}`")))
}

fn sandbox_finding() -> Finding {
    let sandbox::Status { confined, unconfined } = sandbox::status();
    let open = unconfined.join(", ");
    let result = match confined {
        true => Ok(format!("`exec` is confined by Landlock. Not confined: {open}")),
        false => {
            Err(format!("`exec` always needs approval, as this kernel does not confine {open}"))
        }
    };
    finding("sandbox", result, "use a kernel with Landlock, or set `tools.exec = \"deny\"`")
}
