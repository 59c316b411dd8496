//! The tools that the coordinator carries out. Each commits together with its outcome or intent.

use std::sync::Arc;

use resurgo_proto::{CallOutcome, Intent, Source, TaskKind, ToolCall, entry::Body};

use super::Coordinator;
use crate::{
    catalog::{Builtin, ExecArguments, SendArguments, SpawnArguments, arguments},
    claim,
    ids::{BootId, TaskId, TurnId},
    limits::{self, KIB, TEXT_BYTES},
    state::{Purpose, TurnState, Wait, Work},
};

const SUBAGENT_DEPTH: u32 = 5;
const LIVE_SUBAGENTS: usize = 5;
const LIVE_COMMANDS: usize = 20;
/// Linux takes no longer single argument.
const COMMAND_BYTES: usize = 127 * KIB;

/// The call's output, or `None` if the turn now waits or has settled. The error is for the model.
pub(super) type Carried = Result<Option<String>, String>;

impl Coordinator {
    /// The turn fails if its gateway names any other call than the current one.
    pub(super) fn current_call(&mut self, id: TurnId, call_id: &str) -> Option<Arc<ToolCall>> {
        let current = self.turn(id).progress.current().filter(|open| open.call.id == call_id);
        let call = current.map(|open| open.call.clone());
        if call.is_none() {
            self.fail(id, "its gateway named a call that is not open");
        }
        call
    }

    pub(super) fn carry_out(&mut self, id: TurnId, boot: BootId, call_id: &str) {
        let Some(call) = self.current_call(id, call_id) else { return };
        let carried = match Builtin::named(&call.name) {
            Some(Builtin::Exec) => self.start_command(id, boot, &call),
            Some(Builtin::SendMessage) => self.send_message(id, &call),
            Some(Builtin::SpawnSubagent) => self.spawn_subagent(id, &call),
            Some(Builtin::Schedule) => self.schedule_by_tool(id, boot, &call),
            Some(Builtin::ListSchedules) => Ok(Some(self.list_schedules_by_tool(id))),
            Some(Builtin::CancelSchedule) => self.cancel_schedule_by_tool(id, &call),
            Some(Builtin::RestartGateway) => self.restart_by_tool(id, boot, &call),
            _ => Err("The coordinator does not know this tool.".to_owned()),
        };
        match carried {
            Ok(None) => {}
            Ok(Some(output)) => self.finish_call(id, CallOutcome::Done, output),
            Err(reason) => self.finish_call(id, CallOutcome::Failed, reason),
        }
    }

    fn begin_wait(&mut self, id: TurnId, call: &ToolCall, wait: Wait) -> Carried {
        self.append(id, Body::Intent(Intent { call_id: call.id.clone() }));
        self.set_state(id, TurnState::Waiting(wait));
        Ok(None)
    }

    fn live_tasks(&self, id: TurnId, kind: TaskKind) -> usize {
        let tasks = self.session(&self.turn(id).session).work.tasks.iter();
        tasks.filter(|task| self.tasks.get(task).is_some_and(|task| task.kind() == kind)).count()
    }

    fn start_command(&mut self, id: TurnId, boot: BootId, call: &ToolCall) -> Carried {
        let ExecArguments { command, background, timeout_seconds } = arguments(&call.arguments)?;
        check_text("the command", &command, COMMAND_BYTES)?;
        let background = background == Some(true);
        if background && self.live_tasks(id, TaskKind::Command) >= LIVE_COMMANDS {
            return Err(format!("The limit of {LIVE_COMMANDS} background commands is reached."));
        }
        let records = self.boots.get(&boot).map(|boot| boot.abilities.keeper_records.clone());
        let work = Work::Command {
            call_id: call.id.clone(),
            command: command.clone(),
            timeout_seconds: timeout_seconds.unwrap_or_default(),
            records: records.unwrap_or_default(),
            waiter: (!background).then_some(id),
        };
        let turn = self.turn(id);
        let task = self.start_task(turn.session.clone(), turn.claim.clone(), work, &command);
        self.offer_task(task, Some(boot));
        if background {
            return Ok(Some(format!(
                "Started as task {task}. Its result will arrive as a message."
            )));
        }
        self.begin_wait(id, call, Wait::Task)
    }

    fn send_message(&mut self, id: TurnId, call: &ToolCall) -> Carried {
        let SendArguments { text, .. } = arguments(&call.arguments)?;
        check_text("the text", &text, TEXT_BYTES)?;
        let turn = self.turn(id).clone();
        if !self.post(&turn, &text, Purpose::Call) {
            return Err("This session has no chat to send to.".to_owned());
        }
        self.begin_wait(id, call, Wait::Send)
    }

    fn spawn_subagent(&mut self, id: TurnId, call: &ToolCall) -> Carried {
        let SpawnArguments { task: text } = arguments(&call.arguments)?;
        check_text("the task", &text, TEXT_BYTES)?;
        let turn = self.turn(id);
        if turn.claim.depth >= SUBAGENT_DEPTH {
            return Err(format!("Subagents go at most {SUBAGENT_DEPTH} deep; do this yourself."));
        }
        if self.live_tasks(id, TaskKind::Subagent) >= LIVE_SUBAGENTS {
            return Err(format!(
                "The limit of {LIVE_SUBAGENTS} live subagents is reached; wait for one."
            ));
        }
        let (session, creator, home) = (turn.session.clone(), turn.claim.clone(), turn.home());
        let task = self.start_task(session, creator.clone(), Work::Subagent, &text);
        let text =
            format!("You are a subagent. Your final reply goes to your parent. Your task:\n{text}");
        self.start_run(task, claim::for_run(&creator, Source::Subagent, task, &home), text);
        Ok(Some(format!("Started subagent {task}. Its result will arrive as a message.")))
    }

    /// Starts the first turn of a subagent or cron task, with nothing before it for the model.
    pub(super) fn start_run(&mut self, task: TaskId, claim: resurgo_proto::Claim, text: String) {
        let Some(run) = self.tasks.get(&task) else { return };
        let (Some(key), parent) = (run.run_session(), run.session.clone()) else { return };
        let key = self.ensure_session(&key, false);
        let session = self.session_mut(&key);
        session.parent = Some(parent);
        if session.work.turns.is_empty() {
            session.floor = session.last_entry + 1;
        }
        // The tombstone of an earlier run must not end the job for good.
        (session.tombstoned, session.work.run) = (false, Some(task));
        self.inject(&key, claim, text, task.0);
    }
}

pub(super) fn check_text(what: &str, text: &str, limit: usize) -> Result<(), String> {
    if text.trim().is_empty() {
        return Err(format!("Nothing was done: {what} is empty."));
    }
    limits::check_size(what, text.len(), limit).map_err(|refused| refused.message)
}
