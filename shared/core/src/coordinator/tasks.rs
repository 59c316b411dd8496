//! The task registry: starting, watching, cancelling and ending commands and runs.

use std::sync::Arc;

use resurgo_proto::{CallOutcome, Claim, RunTask, TaskReport, TaskState, directive::Body};

use super::{Coordinator, boots::Boot, timers::Timer};
use crate::{
    claim,
    ids::{BootId, SessionKey, TaskId},
    limits::{cut_output, excerpt},
    state::{Cancel, Task, TurnState, Wait, Work},
};

impl Coordinator {
    pub(super) fn new_task(
        &mut self,
        session: SessionKey,
        claim: Arc<Claim>,
        work: Work,
        label: &str,
    ) -> Task {
        let is_command = matches!(work, Work::Command { .. });
        Task {
            id: TaskId(self.new_id()),
            session,
            claim,
            work,
            label: excerpt(label),
            state: if is_command { TaskState::Running } else { TaskState::Queued },
            cancel: None,
            detail: String::new(),
            created_at: self.now,
            ended_at: None,
        }
    }

    pub(super) fn start_task(
        &mut self,
        session: SessionKey,
        claim: Arc<Claim>,
        work: Work,
        label: &str,
    ) -> TaskId {
        let task = self.new_task(session, claim, work, label);
        let id = task.id;
        self.batch.changes.tasks.insert(id, task.clone());
        self.index_task(task);
        id
    }

    /// A subagent or cron run is queued until a gateway has its first turn.
    pub(super) fn mark_running(&mut self, run: TaskId) {
        if let Some(task) = self.tasks.get_mut(&run).filter(|it| it.state == TaskState::Queued) {
            task.state = TaskState::Running;
            self.batch.changes.tasks.insert(run, task.clone());
        }
    }

    pub(super) fn index_task(&mut self, task: Task) {
        match task.work {
            Work::Cron(schedule) => drop(self.schedules.running.insert(schedule, task.id)),
            // Once its own session has cancelled it, that session no longer waits for it.
            _ if task.cancel == Some(Cancel::Quiet) => {}
            _ => {
                if let Some(session) = self.sessions.get_mut(&task.session) {
                    session.work.tasks.push(task.id);
                }
            }
        }
        if let Some(session) = task.run_session().and_then(|key| self.sessions.get_mut(&key)) {
            session.work.run = Some(task.id);
        }
        self.tasks.insert(task.id, task);
    }

    /// Has a gateway watch a command. Offering one twice is safe, because its keeper's record is
    /// created exclusively, but only among gateways that see the same records.
    pub(super) fn offer_task(&mut self, id: TaskId, preferred: Option<BootId>) {
        let Some(Task {
            work: Work::Command { call_id, command, timeout_seconds, records, .. },
            cancel,
            ..
        }) = self.tasks.get(&id)
        else {
            return;
        };
        let sees_records =
            |boot: &Boot| boot.stream.is_some() && boot.abilities.keeper_records == *records;
        let watcher = self
            .boots
            .iter_mut()
            .filter(|(_, boot)| boot.tasks.contains(&id) || sees_records(boot));
        let watcher = watcher
            .filter(|(boot_id, boot)| {
                !boot.abilities.standalone
                    || boot.tasks.contains(&id)
                    || Some(**boot_id) == preferred
            })
            .max_by_key(|(boot_id, boot)| {
                (boot.tasks.contains(&id), Some(**boot_id) == preferred, !boot.draining)
            });
        let Some((&boot_id, boot)) = watcher else {
            return self.begin_grace(id);
        };
        boot.tasks.insert(id);
        let run = RunTask {
            task: id.0,
            call_id: call_id.clone(),
            command: command.clone(),
            timeout_seconds: *timeout_seconds,
            cancel: cancel.is_some(),
        };
        self.timers.cancel(Timer::OrphanedTask(id));
        self.direct(boot_id, Body::RunTask(run));
    }

    pub(super) fn reconcile_commands(&mut self, boot: BootId) {
        let elsewhere = |id: &TaskId| {
            self.boots.iter().any(|(other, it)| *other != boot && it.tasks.contains(id))
        };
        for id in Vec::from_iter(self.tasks.keys().copied().filter(|id| !elsewhere(id))) {
            self.offer_task(id, None);
        }
    }

    /// While no gateway is up at all, the next one may well find the outcome, and its hello offers
    /// the command again. Later hellos leave a running grace alone, or they could put it off for ever.
    fn begin_grace(&mut self, id: TaskId) {
        let timer = Timer::OrphanedTask(id);
        if self.boots.values().any(Boot::is_serving) && !self.timers.is_set(timer) {
            self.timers.set(timer, self.now + self.settings.task_grace);
        }
    }

    pub(super) fn give_up_on_task(&mut self, id: TaskId) {
        if self.boots.values().any(Boot::is_serving) {
            self.end_task(
                id,
                TaskState::Lost,
                "No gateway can see its keeper any more.".to_owned(),
            );
        }
    }

    pub(super) fn on_task_report(&mut self, report: TaskReport) {
        self.end_task(TaskId(report.task), report.state(), report.output);
    }

    /// A command stays live until a gateway reports that it has ended.
    pub(super) fn cancel_task(&mut self, id: TaskId, cancel: Cancel) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        if task.cancel != Some(Cancel::Quiet) {
            task.cancel = Some(cancel);
        }
        self.batch.changes.tasks.insert(id, task.clone());
        if let Some(session) =
            self.sessions.get_mut(&task.session).filter(|_| cancel == Cancel::Quiet)
        {
            session.work.tasks.retain(|task| *task != id);
        }
        match task.run_session() {
            Some(session) => self.stop_session(&session),
            None => self.offer_task(id, None),
        }
    }

    /// The task's end and its session's hearing of it commit together, so it hears exactly once.
    pub(super) fn end_task(&mut self, id: TaskId, state: TaskState, output: String) {
        let Some(mut task) = self.tasks.remove(&id) else { return };
        self.timers.cancel(Timer::OrphanedTask(id));
        for boot in self.boots.values_mut() {
            boot.tasks.remove(&id);
        }
        if let Some(session) = self.sessions.get_mut(&task.session) {
            session.work.tasks.retain(|task| *task != id);
        }
        (task.state, task.ended_at) = (state, Some(self.now));
        if task.cancel != Some(Cancel::Quiet) {
            task.detail = excerpt(&output);
            self.report_task(&task, output);
        }
        if let Work::Cron(schedule) = task.work {
            self.end_cron_run(schedule);
        }
        self.batch.changes.tasks.insert(id, task);
    }

    fn report_task(&mut self, task: &Task, output: String) {
        let subject = match task.work {
            // Its turns have reported to the chat themselves.
            Work::Cron(_) => return,
            Work::Command { waiter: Some(turn), .. } => {
                let state = self.turns.get(&turn).map(|turn| turn.state);
                return match task.state {
                    _ if state != Some(TurnState::Waiting(Wait::Task)) => {}
                    TaskState::Lost => self.interrupt(turn, self.now),
                    TaskState::Succeeded => self.finish_call(turn, CallOutcome::Done, output),
                    _ => self.finish_call(turn, CallOutcome::Failed, output),
                };
            }
            Work::Command { .. } => "Background command",
            Work::Subagent => "Subagent",
        };
        let ended = match task.state {
            TaskState::Succeeded => "has finished",
            TaskState::TimedOut => "has timed out",
            TaskState::Cancelled => "was cancelled",
            TaskState::Lost => "was lost, and may or may not have run",
            _ => "has failed",
        };
        let text =
            format!("{subject} {} ({}) {ended}:\n{}", task.id, task.label, cut_output(output));
        self.inject(&task.session, claim::for_result(&task.claim), text, task.id.0);
    }

    /// Call it once the session is stopped: what is still live are commands being cancelled.
    pub(super) fn erase_tasks_of(&mut self, session: &SessionKey) {
        self.batch
            .changes
            .tasks
            .retain(|_, task| task.session != *session || task.ended_at.is_none());
        for task in self.tasks.values_mut().filter(|task| task.session == *session) {
            (task.label, task.claim) = Default::default();
            if let Work::Command { command, .. } = &mut task.work {
                command.clear();
            }
            self.batch.changes.tasks.insert(task.id, task.clone());
        }
    }
}
