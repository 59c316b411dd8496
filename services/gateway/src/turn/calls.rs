//! A turn's effects in the gateway: the hook, file tools, MCP tools and Code Mode scripts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use resurgo_core::{
    catalog::{Builtin, CodeArguments, CodeWaitArguments, RestartArguments, arguments},
    policy::Authority,
    step, transcript,
};
use resurgo_proto::{
    CallOutcome, Claim, Evidence, ListEntriesRequest, LiveRun, Role, ToolCall, ToolResult, command,
    entry::Body, write,
};
use resurgo_service::failpoint;
use tracing::Instrument;

use super::{Exit, Run};
use crate::{
    agent::Agent,
    metrics,
    tools::{Bridge, CodeRun, Output},
};

/// How long `code_exec` and `code_wait` wait before they tell the model that the script goes on.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LATER_WAIT: Duration = Duration::from_secs(30);

/// A Code Mode run. Dropping it ends it.
pub(super) struct Script {
    live: LiveRun,
    run: CodeRun,
    /// One of its calls has ended with an unknown outcome.
    uncertain: Arc<AtomicBool>,
}

impl Run {
    pub(super) async fn run_hook(&mut self) -> Result<(), Exit> {
        let Some(hook) = &self.agent.hook else { return Ok(()) };
        let input = self.transcript.entries().iter().find_map(|entry| match &entry.body {
            Some(Body::Input(input)) if entry.turn_id == self.turn_id => Some(input.text.as_str()),
            _ => None,
        });
        failpoint!("gateway.before_hook");
        let call =
            hook.run(&self.dispatch.session, &self.turn_id, input.unwrap_or_default(), &self.claim);
        let mut result =
            self.while_owned(call).await?.map_err(|error| Exit::Failed(error.to_string()))?;
        failpoint!("gateway.after_hook");
        result.text = self.agent.redactor.redact(result.text);
        self.append(Body::HookResult(result)).await
    }

    /// An owner is not asked to approve a config patch that could not be applied.
    pub(super) fn vet(&self, step: write::Step) -> write::Step {
        let call = self.progress.current().map(|open| &open.call);
        let call = call.filter(|call| Builtin::named(&call.name) == Some(Builtin::RestartGateway));
        let (write::Step::AskApproval(_), Some(call)) = (&step, call) else { return step };
        let checked = arguments(&call.arguments).and_then(|restart: RestartArguments| {
            crate::restart::check(
                &self.agent.config,
                &restart.patch().unwrap_or_default(),
                restart.update == Some(true),
            )
        });
        checked.map_or_else(|reason| step::refusal(&self.progress, call, reason), |()| step)
    }

    pub(super) async fn run_tool(&mut self, call: &ToolCall) -> Result<(), Exit> {
        let kind = if call.replay_safe { "safe" } else { "unsafe" };
        failpoint!("gateway.before_{kind}_tool");
        let (lost, id) = (self.lost.clone(), self.progress.effect_id(call).to_owned());
        let output = match Builtin::named(&call.name) {
            Some(Builtin::CodeExec) => lost.run_until_cancelled(self.start_script(call)).await,
            Some(Builtin::CodeWait) => lost.run_until_cancelled(self.await_script(call)).await,
            _ if call.replay_safe || lost.is_cancelled() => {
                let acting = act(&self.agent, &self.claim, &call.name, &call.arguments, &id);
                self.while_owned(acting).await.ok().map(|output| match output {
                    // Making it again is safe, so the doubt need not restrict the turn.
                    Output::MayHaveRun(text) => Output::Failed(text),
                    known => known,
                })
            }
            // An effect cannot be called back, so it is seen through: its result is worth knowing.
            _ => Some(act(&self.agent, &self.claim, &call.name, &call.arguments, &id).await),
        };
        failpoint!("gateway.after_{kind}_tool");
        let output = output.ok_or(Exit::Released)?;
        let mut result = output.into_result(call.id.clone(), &self.agent.redactor);
        result.live_run = self.script.as_ref().map(|script| script.live.clone());

        let is_known_effect = !call.replay_safe && result.outcome() != CallOutcome::MayHaveRun;
        let evidence = is_known_effect.then(|| result.clone());
        let committed = self.append(Body::Result(result)).await;
        if let (Err(Exit::Released), Some(result)) = (&committed, evidence) {
            self.testify(call, result).await;
        }
        committed
    }

    /// Reports a result as evidence, unless the journal has it after all.
    async fn testify(&self, call: &ToolCall, result: ToolResult) {
        let (session, after) = (self.dispatch.session.clone(), self.progress.last);
        let range = ListEntriesRequest { session: session.clone(), after, ..Default::default() };
        let page = self.agent.link.read_entries(Role::Admin, range).await.unwrap_or_default();
        if transcript::gave_up_on(&page.entries, &call.id) {
            let evidence = Evidence { session, tool: call.name.clone(), result: Some(result) };
            self.agent.link.tell(command::Body::Evidence(evidence));
        }
    }

    async fn start_script(&mut self, call: &ToolCall) -> Output {
        let code = match arguments(&call.arguments) {
            _ if self.script.is_some() => {
                return Output::Failed("A script is running; call `code_wait` first.".into());
            }
            Ok(CodeArguments { code, .. }) => code,
            Err(reason) => return Output::Failed(reason),
        };
        let restart_safe = call.replay_safe || self.authority().restart_safe;
        let live = LiveRun { run_id: call.id.replace("call", "run"), restart_safe };
        let uncertain = Arc::<AtomicBool>::default();
        let bridge = bridge(
            self.agent.clone(),
            self.claim.clone(),
            call.id.clone(),
            restart_safe,
            uncertain.clone(),
        );
        self.script = Some(Script { live, run: CodeRun::start(code, bridge), uncertain });
        self.wait_for_script(FIRST_WAIT).await
    }

    async fn await_script(&mut self, call: &ToolCall) -> Output {
        match (arguments(&call.arguments), &self.script) {
            (Err(reason), _) => Output::Failed(reason),
            (Ok(CodeWaitArguments { run_id }), Some(script)) if script.live.run_id != run_id => {
                Output::Failed(format!("The running script's run_id is {}.", script.live.run_id))
            }
            _ => self.wait_for_script(LATER_WAIT).await,
        }
    }

    async fn wait_for_script(&mut self, up_to: Duration) -> Output {
        let Some(mut script) = self.script.take() else {
            return Output::Failed(
                "That script is not running: it has ended, or a restart ended it.".into(),
            );
        };
        let ended = script.run.wait(up_to).await;
        let uncertain = script.uncertain.load(Ordering::Relaxed);
        let output = ended.unwrap_or_else(|| {
            let run_id = &self.script.insert(script).live.run_id;
            Output::Done(format!(
                "Still running. Call `code_wait` with run_id \"{run_id}\"; if you reply first, the \
                 script is cut short."
            ))
        });
        match output {
            Output::Done(text) | Output::Failed(text) if uncertain => {
                Output::MayHaveRun(format!("One of the script's calls may have run.\n{text}"))
            }
            output => output,
        }
    }
}

/// A script's calls pass the same policy as the model's own.
fn bridge(
    agent: Arc<Agent>,
    claim: Arc<Claim>,
    call_id: String,
    restart_safe: bool,
    uncertain: Arc<AtomicBool>,
) -> Bridge {
    let calls = AtomicU32::new(0);
    Arc::new(move |tool, arguments| {
        let (agent, claim, uncertain) = (agent.clone(), claim.clone(), uncertain.clone());
        let call_id = format!("{call_id}_{}", calls.fetch_add(1, Ordering::Relaxed));
        async move {
            let restart_safe = restart_safe || uncertain.load(Ordering::Relaxed);
            let authority = Authority { policy: &agent.policy, claim: &claim, restart_safe };
            let verdict = authority.judge_in_script(&tool, &arguments)?;
            match act(&agent, &claim, &tool, &arguments, &call_id).await {
                Output::Done(text) => Ok(agent.redactor.redact(text)),
                Output::Failed(text) => Err(agent.redactor.redact(text)),
                Output::MayHaveRun(text) => {
                    uncertain.fetch_or(!verdict.replay_safe, Ordering::Relaxed);
                    Err(agent.redactor.redact(text))
                }
            }
        }
        .boxed()
    })
}

/// Runs a file tool or an MCP tool that has been cleared.
async fn act(agent: &Agent, claim: &Claim, tool: &str, arguments: &str, call_id: &str) -> Output {
    let span = tracing::info_span!(
        "execute_tool",
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = tool,
        gen_ai.tool.call.id = call_id,
    );
    let builtin = Builtin::named(tool);
    let output = match builtin {
        Some(_) => agent.workspace.call(tool, arguments).instrument(span).await,
        None => agent.mcp.call(tool, arguments, call_id, &claim.context).instrument(span).await,
    };
    let outcome = match output {
        Output::Done(_) => "done",
        Output::Failed(_) => "failed",
        Output::MayHaveRun(_) => "unknown",
    };
    metrics::TOOL_CALLS.with_label_values(&[builtin.map_or("mcp", Builtin::name), outcome]).inc();
    output
}
