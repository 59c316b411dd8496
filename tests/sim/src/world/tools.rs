//! The hook, tools and Code Mode scripts. Each effect goes into the ledger as it begins.

use resurgo_core::{
    catalog::{Builtin, CodeArguments, arguments},
    policy::{Authority, Policy, Server},
};
use resurgo_proto::{
    CallOutcome, Evidence, Hook, HookOutcome, HookResult, LiveRun, Role, ToolCall, ToolResult,
    entry::Body,
};

use super::{Fault, Millis, Pid, SECOND, World, turn::Run};
use crate::ledger::Effect;

const GUEST_TOOLS: [&str; 3] = ["read_file", "spawn_subagent", "schedule"];
const NEEDS_APPROVAL: &str = "shop__pay";
const SCRIPT_WAIT: Millis = 2 * SECOND;
/// What every tool says.
pub(super) const OUTPUT: &str = "Output.";

pub(super) fn policy() -> Policy {
    Policy {
        files: true,
        exec: resurgo_core::policy::Permission::Allow,
        code_mode: true,
        guest: GUEST_TOOLS.map(str::to_owned).into(),
        servers: vec![Server { prefix: "shop__".to_owned(), ..Server::default() }],
    }
}

pub(super) struct Script {
    live: LiveRun,
    ends_at: Millis,
}

impl World {
    pub(super) fn take_effect(&mut self, pid: Pid, effect: Effect) {
        note!(self, "{} has the effect {}", self.name(pid), effect.id);
        self.ledger.effects.push(effect);
        self.tempt_fate(pid);
    }

    pub(super) fn hook_of(&self, pid: Pid) -> Option<&Hook> {
        self.gateways[&pid].hello.abilities.as_ref()?.hook.as_ref()
    }

    pub(super) fn run_hook(&mut self, run: Box<Run>) {
        let id = format!("hook {}", run.turn_id);
        let announced = self.observer.intents.contains(&id);
        self.take_effect(run.gateway, Effect { id, announced, permitted: true });
        let (outcome, text) = match self.dice.within(0..=7) {
            0 if self.improvises => (HookOutcome::Reply, "The hook's reply."),
            1 if self.improvises => (HookOutcome::Silence, ""),
            _ => (HookOutcome::Pass, ""),
        };
        let Hook { fingerprint } = self.hook_of(run.gateway).cloned().unwrap_or_default();
        let result = HookResult { outcome: outcome.into(), text: text.to_owned(), fingerprint };
        self.while_owned(run, 5, |world, run| world.append(run, Body::HookResult(result)));
    }

    pub(super) fn run_tool(&mut self, run: Box<Run>, call: &ToolCall) {
        let (id, lasts) = (call.id.clone(), self.dice.pick([1, 10, 500]));
        match Builtin::named(&call.name) {
            Some(Builtin::CodeExec) => self.start_script(run, call),
            Some(Builtin::CodeWait) => self.await_script(run, id),
            Some(Builtin::ReadFile) => self.while_owned(run, lasts, |world, run| {
                world.finish_call(run, id, CallOutcome::Done);
            }),
            _ => self.run_unsafe_tool(run, call, lasts),
        }
    }

    /// An effect cannot be called back, so it is seen through even if the turn is lost.
    fn run_unsafe_tool(&mut self, mut run: Box<Run>, call: &ToolCall, lasts: Millis) {
        self.take_effect(run.gateway, self.effect_of(&run, call));
        let (id, tool) = (call.id.clone(), call.name.clone());
        self.after(lasts, run.gateway, move |world| {
            if world.strikes(Fault::ToolUnanswered, 5) {
                return world.finish_call(run, id, CallOutcome::MayHaveRun);
            }
            let result = Some(result(&run, id.clone(), CallOutcome::Done));
            run.evidence = Some(Evidence { session: run.dispatch.session.clone(), tool, result });
            world.finish_call(run, id, CallOutcome::Done);
        });
    }

    /// Judged from what was granted and stored, and not by the policy that is under test.
    fn effect_of(&self, run: &Run, call: &ToolCall) -> Effect {
        let granted = self.granted_to(run.input()).unwrap_or_else(|| run.claim.clone());
        let is_owner = matches!(granted.role(), Role::Admin | Role::Owner);
        let approved = call.name != NEEDS_APPROVAL || self.observer.approved.contains(&call.id);
        Effect {
            id: call.id.clone(),
            announced: self.observer.intents.contains(&call.id),
            permitted: is_owner
                && approved
                && !run.dispatch.restart_safe
                && !run.progress.uncertain,
        }
    }

    /// Every script tries to write a file.
    fn start_script(&mut self, mut run: Box<Run>, call: &ToolCall) {
        let lasts =
            arguments(&call.arguments).ok().and_then(|it: CodeArguments| it.code.parse().ok());
        let Some(lasts): Option<Millis> = lasts.filter(|_| run.script.is_none()) else {
            return self.finish_call(run, call.id.clone(), CallOutcome::Failed);
        };
        let authority = self.authority(&run);
        let restart_safe = call.replay_safe || authority.restart_safe;
        let in_script = Authority { restart_safe, ..authority };
        if in_script.judge_in_script(Builtin::WriteFile.name(), "{}").is_ok() {
            self.take_effect(run.gateway, self.effect_of(&run, call));
        }
        let live = LiveRun { run_id: "run".to_owned(), restart_safe };
        run.script = Some(Script { live, ends_at: self.agenda.now() + lasts });
        self.await_script(run, call.id.clone());
    }

    fn await_script(&mut self, run: Box<Run>, call_id: String) {
        let Some(Script { ends_at, .. }) = run.script else {
            return self.finish_call(run, call_id, CallOutcome::Failed);
        };
        let delay = ends_at.saturating_sub(self.agenda.now()).min(SCRIPT_WAIT);
        self.while_owned(run, delay, move |world, mut run| {
            run.script.take_if(|_| ends_at <= world.agenda.now());
            world.finish_call(run, call_id, CallOutcome::Done);
        });
    }

    fn finish_call(&mut self, run: Box<Run>, call_id: String, outcome: CallOutcome) {
        let result = result(&run, call_id, outcome);
        self.append(run, Body::Result(result));
    }
}

fn result(run: &Run, call_id: String, outcome: CallOutcome) -> ToolResult {
    let live_run = run.script.as_ref().map(|script| script.live.clone());
    ToolResult { call_id, outcome: outcome.into(), output: OUTPUT.to_owned(), live_run }
}
