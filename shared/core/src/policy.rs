//! Who may call which tool, and by which way a call runs.

use resurgo_proto::{Claim, Dispatch, Source};

use crate::{
    catalog::{self, Builtin, CodeArguments, ExecArguments, RestartArguments},
    claim,
    journal::Progress,
};

/// The operator's choices, as one gateway has them.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub files: bool,
    pub exec: Permission,
    pub code_mode: bool,
    /// The tools of requesters who are not owners.
    pub guest: Vec<String>,
    pub servers: Vec<Server>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Permission {
    Allow,
    #[default]
    Ask,
    Deny,
}

/// An MCP server. The model knows its tools as `SERVER__TOOL`.
#[derive(Clone, Debug, Default)]
pub struct Server {
    /// What the names of its tools start with.
    pub prefix: String,
    /// Tools that need no approval, by the names that the model knows.
    pub allow: Vec<String>,
    pub replay_safe: Vec<String>,
}

/// How a call may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub needs_approval: bool,
    pub replay_safe: bool,
    pub runner: Runner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    Gateway,
    /// It changes only Resurgo's own state, and commits together with its outcome.
    Coordinator,
    /// The coordinator makes it a task or a send, for which the turn may wait.
    Durable,
}

/// The authority under which a turn's calls are judged.
#[derive(Clone, Copy, Debug)]
pub struct Authority<'a> {
    pub policy: &'a Policy,
    pub claim: &'a Claim,
    /// Only replay-safe tools may run.
    pub restart_safe: bool,
}

impl<'a> Authority<'a> {
    /// Once a call's outcome is unknown, the turn may only look at what happened.
    pub fn of_turn(
        policy: &'a Policy,
        claim: &'a Claim,
        dispatch: &Dispatch,
        progress: &Progress,
    ) -> Self {
        Self { policy, claim, restart_safe: dispatch.restart_safe || progress.uncertain }
    }

    /// Whether the tool belongs in the list of a new turn.
    pub fn offers(&self, tool: &str) -> bool {
        self.check_offered(tool).is_ok()
    }

    /// The verdict on a call, or the reason why it is refused, written for the model.
    pub fn judge(&self, tool: &str, arguments: &str) -> Result<Verdict, String> {
        self.check_offered(tool)?;
        let verdict = match Builtin::named(tool) {
            Some(builtin) => self.judge_builtin(builtin, arguments)?,
            None => self.judge_external(tool, arguments)?,
        };
        if self.restart_safe && !verdict.replay_safe {
            return Err(format!(
                "`{tool}` is refused: this turn is restart-safe, so only tools without side effects \
                 run. Tell the user what is known and what is left to do."
            ));
        }
        // Its coordinator may live inside the same command, where no owner can reach it.
        if verdict.needs_approval && self.claim.source() == Source::Standalone {
            return Err(format!(
                "`{tool}` needs approval, which a local turn cannot wait for. Tell the user to send \
                 the request through the gateway."
            ));
        }
        Ok(verdict)
    }

    /// Whether a Code Mode script may make this call. A script cannot wait for anyone.
    pub fn judge_in_script(&self, tool: &str, arguments: &str) -> Result<Verdict, String> {
        let verdict = self.judge(tool, arguments)?;
        let nested = matches!(Builtin::named(tool), Some(Builtin::CodeExec | Builtin::CodeWait));
        if verdict.needs_approval {
            Err(format!("`{tool}` needs approval, so it is refused in a script; call it directly."))
        } else if nested || verdict.runner != Runner::Gateway {
            Err(format!("`{tool}` is refused in a script; call it directly."))
        } else {
            Ok(verdict)
        }
    }

    fn check_offered(&self, tool: &str) -> Result<(), String> {
        use Builtin as B;
        let Self { policy, claim, .. } = self;
        let builtin = Builtin::named(tool);
        let enabled = match builtin {
            Some(B::ReadFile | B::ListDir | B::SearchFiles | B::WriteFile | B::EditFile) => {
                policy.files
            }
            Some(B::Exec) => policy.exec != Permission::Deny,
            Some(B::CodeExec | B::CodeWait) => policy.code_mode,
            Some(B::SendMessage) => claim.route.is_some() && claim.source() != Source::Subagent,
            Some(B::RestartGateway) => claim.source() != Source::Standalone,
            Some(B::SpawnSubagent | B::Schedule | B::ListSchedules | B::CancelSchedule) => true,
            None => self.server_of(tool).is_some(),
        };
        if !enabled {
            return Err(format!("There is no tool `{tool:.80}` here, or it is turned off."));
        }
        let listed = |name: &str| policy.guest.iter().any(|guest| guest == name);
        let permitted = claim::is_owner(claim)
            || match builtin {
                Some(B::RestartGateway) => false,
                // Without it the agent could not answer a guest at all.
                Some(B::SendMessage) if claim::speaks_by_tool(claim) => true,
                Some(B::CodeWait) => listed(B::CodeExec.name()),
                _ => listed(tool),
            };
        if permitted { Ok(()) } else { Err(format!("`{tool}` is refused: it is for owners only.")) }
    }

    fn judge_builtin(&self, builtin: Builtin, arguments: &str) -> Result<Verdict, String> {
        use Builtin as B;
        let (runner, replay_safe, needs_approval) = match builtin {
            B::ReadFile | B::ListDir | B::SearchFiles | B::CodeWait => {
                (Runner::Gateway, true, false)
            }
            B::WriteFile | B::EditFile => (Runner::Gateway, false, false),
            B::CodeExec => {
                let CodeArguments { restart_safe, .. } = catalog::arguments(arguments)?;
                (Runner::Gateway, self.restart_safe || restart_safe == Some(true), false)
            }
            B::Exec => {
                catalog::arguments::<ExecArguments>(arguments)?;
                (Runner::Durable, false, self.policy.exec == Permission::Ask)
            }
            B::SendMessage => (Runner::Durable, false, false),
            B::ListSchedules => (Runner::Coordinator, true, false),
            B::SpawnSubagent | B::Schedule | B::CancelSchedule => {
                (Runner::Coordinator, false, false)
            }
            B::RestartGateway => {
                let restart: RestartArguments = catalog::arguments(arguments)?;
                (
                    Runner::Coordinator,
                    false,
                    restart.patch().is_some() || restart.update == Some(true),
                )
            }
        };
        Ok(Verdict { needs_approval, replay_safe, runner })
    }

    /// A server's own hints count for nothing: only the operator's lists do.
    fn judge_external(&self, tool: &str, arguments: &str) -> Result<Verdict, String> {
        catalog::arguments::<serde_json::Map<String, serde_json::Value>>(arguments)?;
        let lists = |list: fn(&Server) -> &[String]| {
            self.server_of(tool).is_some_and(|server| list(server).iter().any(|name| name == tool))
        };
        Ok(Verdict {
            needs_approval: !lists(|server| &server.allow),
            replay_safe: lists(|server| &server.replay_safe),
            runner: Runner::Gateway,
        })
    }

    fn server_of(&self, tool: &str) -> Option<&Server> {
        self.policy.servers.iter().find(|server| tool.starts_with(&server.prefix))
    }
}
