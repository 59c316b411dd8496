//! Jobs and their slots. A slot commits with its turn, so it fires once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use resurgo_proto::{
    AddScheduleRequest, Claim, ErrorReason, ScheduleChange, ScheduleInfo, Source, TaskState,
    ToolCall,
};

use super::{Coordinator, delegate::Carried, settle::NO_REPLY};
use crate::{
    calendar::Timing,
    catalog::{CancelArguments, ScheduleArguments, arguments},
    claim,
    ids::{BootId, ScheduleId, SessionKey, TaskId, TurnId},
    limits::{self, KIB, excerpt},
    refusal::Refused,
    state::{Schedule, Work},
    time::Time,
};

const MESSAGE_BYTES: usize = 64 * KIB;
/// How many jobs the agent may make for one chat. Operators have no limit.
const JOBS_BY_TOOL: usize = 100;
const SLOTS_A_BATCH: usize = 1000;
/// Missed slots beyond this many are recorded as one skip.
const SKIPS_RECORDED: usize = 100;
const INTERRUPTED_RUNS: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Schedules {
    pub(super) jobs: BTreeMap<ScheduleId, Schedule>,
    pub(super) running: BTreeMap<ScheduleId, TaskId>,
    slots: BTreeSet<(Time, ScheduleId)>,
    by_session: BTreeSet<(SessionKey, ScheduleId)>,
}

impl Schedules {
    pub(super) fn insert(&mut self, job: Schedule) {
        self.slots.extend(job.next_slot.map(|slot| (slot, job.id)));
        self.by_session.insert((job.session.clone(), job.id));
        self.jobs.insert(job.id, job);
    }

    fn remove(&mut self, id: ScheduleId) -> Option<Schedule> {
        let job = self.jobs.remove(&id)?;
        if let Some(slot) = job.next_slot {
            self.slots.remove(&(slot, id));
        }
        self.by_session.remove(&(job.session.clone(), id));
        Some(job)
    }

    fn of(&self, session: &SessionKey) -> impl Iterator<Item = &Schedule> {
        let all = (session.clone(), ScheduleId(0))..=(session.clone(), ScheduleId(u64::MAX));
        self.by_session.range(all).filter_map(|(_, id)| self.jobs.get(id))
    }

    pub(super) fn info(&self, job: &Schedule) -> ScheduleInfo {
        ScheduleInfo {
            schedule_id: job.id.to_string(),
            session: job.session.to_string(),
            message: excerpt(&job.message),
            timing: job.timing.to_string(),
            next_ms: job.next_slot.unwrap_or_default().0,
            paused: job.next_slot.is_none(),
            running: self.running.contains_key(&job.id),
        }
    }
}

impl Coordinator {
    fn update_schedule(&mut self, id: ScheduleId, change: impl FnOnce(&mut Schedule)) {
        if let Some(mut job) = self.schedules.remove(id) {
            change(&mut job);
            self.batch.changes.schedules.insert(id, Some(job.clone()));
            self.schedules.insert(job);
        }
    }

    fn remove_schedule(&mut self, id: ScheduleId) {
        self.schedules.remove(id);
        self.batch.changes.schedules.insert(id, None);
    }

    /// Slots wait while no gateway would run them, so that lateness is judged when one can.
    pub(super) fn next_slot(&self) -> Option<Time> {
        let runnable = self.boots.values().any(|boot| boot.is_serving() && !boot.breaker_tripped);
        self.schedules.slots.first().map(|(slot, _)| *slot).filter(|_| runnable)
    }

    pub(super) fn due_schedules(&self, now: Time) -> impl Iterator<Item = ScheduleId> {
        let limit = if self.next_slot().is_some() { SLOTS_A_BATCH } else { 0 };
        self.schedules
            .slots
            .iter()
            .take(limit)
            .take_while(move |(slot, _)| *slot <= now)
            .map(|(_, id)| *id)
    }

    pub(super) fn sessions_of_schedule(&self, id: ScheduleId) -> impl Iterator<Item = SessionKey> {
        let job = self.schedules.jobs.get(&id);
        job.into_iter().flat_map(|job| [job.session.clone(), Schedule::run_session(job.id)])
    }

    pub(super) fn fire_schedules(&mut self) {
        let known = |key: SessionKey| {
            self.sessions.contains_key(&key) || self.batch.looked_up.sessions.contains(&key)
        };
        // One that only this batch has made due lacks its sessions, and fires in the next.
        let due =
            self.due_schedules(self.now).filter(|id| self.sessions_of_schedule(*id).all(known));
        for job in Vec::from_iter(due.filter_map(|id| self.schedules.jobs.get(&id).cloned())) {
            self.fire(&job);
        }
    }

    fn fire(&mut self, job: &Schedule) {
        let slot = self.skip_to_latest_slot(job);
        if self.now.since(slot) > self.settings.schedule_grace {
            self.record_skip(job, format!("The slot at {slot} was missed."));
            if let Timing::At(_) = job.timing {
                let text = format!(
                    "A job for {slot} was missed, and did not run: {}",
                    excerpt(&job.message)
                );
                self.tell(&job.session, &job.claim, text);
            }
        } else if self.schedules.running.contains_key(&job.id) {
            self.record_skip(job, format!("At {slot} the run before was still going."));
        } else {
            self.run_schedule(job);
        }
        match job.timing.slot_after(slot) {
            Some(next) => self.update_schedule(job.id, |job| job.next_slot = Some(next)),
            None => self.remove_schedule(job.id),
        }
    }

    /// Records every due slot but the latest as skipped, and returns that one.
    fn skip_to_latest_slot(&mut self, job: &Schedule) -> Time {
        let first = job.next_slot.unwrap_or(self.now);
        let latest = job.timing.latest_slot(first, self.now);
        let slots = std::iter::successors(Some(first), |slot| job.timing.slot_after(*slot));
        let mut missed = slots.take_while(|slot| *slot < latest);
        for slot in missed.by_ref().take(SKIPS_RECORDED) {
            self.record_skip(job, format!("The slot at {slot} was missed."));
        }
        if let Some(slot) = missed.next() {
            self.record_skip(job, format!("More slots were missed from {slot} on."));
        }
        latest
    }

    fn record_skip(&mut self, job: &Schedule, reason: String) {
        let mut skip =
            self.new_task(job.session.clone(), job.claim.clone(), Work::Cron(job.id), &job.message);
        (skip.state, skip.detail, skip.ended_at) = (TaskState::Skipped, reason, Some(self.now));
        self.batch.changes.tasks.insert(skip.id, skip);
    }

    fn run_schedule(&mut self, job: &Schedule) {
        let task = self.start_task(
            job.session.clone(),
            job.claim.clone(),
            Work::Cron(job.id),
            &job.message,
        );
        let source =
            if let Timing::At(_) = job.timing { Source::OneShot } else { Source::Recurring };
        let mut claim = claim::for_run(&job.claim, source, task, &job.session);
        // Each run is a trace of its own, however long ago the job was made.
        claim.traceparent = format!("00-{:016x}{:016x}-{:016x}-01", job.id.0, task.0, task.0);
        let text = format!(
            "A scheduled job is due. Your reply goes to the user; answer {NO_REPLY} if there is \
             nothing to say. The job:\n{}",
            job.message
        );
        self.start_run(task, claim, text);
    }

    pub(super) fn schedule_of_run(&self, run: u64) -> Option<&Schedule> {
        match self.tasks.get(&TaskId(run))?.work {
            Work::Cron(schedule) => self.schedules.jobs.get(&schedule),
            _ => None,
        }
    }

    /// Any end breaks a streak of interrupted runs, unless `set_interrupted_runs` follows it.
    pub(super) fn end_cron_run(&mut self, id: ScheduleId) {
        self.schedules.running.remove(&id);
        if self.schedules.jobs.get(&id).is_some_and(|job| job.interrupted_runs > 0) {
            self.update_schedule(id, |job| job.interrupted_runs = 0);
        }
    }

    pub(super) fn set_interrupted_runs(&mut self, id: ScheduleId, streak: u32) {
        self.update_schedule(id, |job| job.interrupted_runs = streak);
        let job = self.schedules.jobs.get(&id).filter(|_| streak >= INTERRUPTED_RUNS);
        if let Some(job) = job.cloned() {
            self.update_schedule(id, |job| job.next_slot = None);
            let text = format!(
                "The schedule {id} is paused, because {INTERRUPTED_RUNS} runs in a row were \
                 interrupted. `resurgo cron resume {id}` starts it again."
            );
            self.tell(&job.session, &job.claim, text);
        }
    }

    /// Without a zone in the request, it is that of `boot`, or else of any gateway.
    pub(super) fn add_schedule(
        &mut self,
        request: AddScheduleRequest,
        claim: Claim,
        boot: Option<BootId>,
    ) -> Result<ScheduleInfo, Refused> {
        let AddScheduleRequest { session, message, at, every, cron, timezone } = request;
        limits::check_session_key(&session)?;
        super::delegate::check_text("the message", &message, MESSAGE_BYTES)
            .map_err(Refused::invalid)?;
        let boots = self.boots.iter().filter(|(id, _)| boot.is_none_or(|boot| boot == **id));
        let zones = boots.map(|(_, boot)| boot.abilities.timezone.as_str());
        let zone = [timezone.trim()].into_iter().chain(zones).find(|zone| !zone.is_empty());
        let zone = zone.or((!every.is_empty()).then_some("UTC")).ok_or_else(|| {
            Refused::invalid("no gateway is up to say the agent's time zone; name a zone")
        })?;
        let timing = Timing::parse(&at, &every, &cron, zone, self.now)?;
        let job = Schedule {
            id: ScheduleId(self.new_id()),
            session: self.ensure_session(&session, false),
            claim: Arc::new(claim),
            message,
            next_slot: timing.slot_after(self.now),
            timing,
            interrupted_runs: 0,
        };
        let info = self.schedules.info(&job);
        self.batch.changes.schedules.insert(job.id, Some(job.clone()));
        self.schedules.insert(job);
        Ok(info)
    }

    pub(super) fn change_schedule(
        &mut self,
        id: ScheduleId,
        change: ScheduleChange,
    ) -> Result<(), Refused> {
        let job = self.schedules.jobs.get(&id).cloned();
        let job = job.ok_or_else(|| Refused::not_found(format!("there is no schedule {id}")))?;
        match change {
            ScheduleChange::Remove => self.remove_schedule(id),
            ScheduleChange::Run if self.schedules.running.contains_key(&id) => {
                let message = format!("the schedule {id} is running; wait for that run to end");
                return Err(Refused::new(ErrorReason::SessionBusy, message));
            }
            ScheduleChange::Run => self.run_schedule(&job),
            ScheduleChange::Pause => self.update_schedule(id, |job| job.next_slot = None),
            ScheduleChange::Resume => {
                // A one-shot whose time has passed meanwhile runs now.
                let next = job.next_slot.or(job.timing.slot_after(self.now)).unwrap_or(self.now);
                self.update_schedule(id, |job| {
                    (job.next_slot, job.interrupted_runs) = (Some(next), 0)
                });
            }
            ScheduleChange::Unspecified => return Err(Refused::invalid("name a change")),
        }
        Ok(())
    }

    pub(super) fn schedule_by_tool(
        &mut self,
        id: TurnId,
        boot: BootId,
        call: &ToolCall,
    ) -> Carried {
        let ScheduleArguments { message, at, every, cron, timezone } = arguments(&call.arguments)?;
        let turn = self.turn(id);
        let (session, claim) = (turn.home(), claim::at_home(&turn.claim, turn.claim.source()));
        if self.schedules.of(&session).count() >= JOBS_BY_TOOL {
            return Err(format!("This chat has reached the limit of {JOBS_BY_TOOL} schedules."));
        }
        let [at, every, cron, timezone] =
            [at, every, cron, timezone].map(Option::unwrap_or_default);
        let session = session.to_string();
        let request = AddScheduleRequest { session, message, at, every, cron, timezone };
        let job =
            self.add_schedule(request, claim, Some(boot)).map_err(|refused| refused.message)?;
        Ok(Some(format!("Scheduled {}", describe(&job))))
    }

    pub(super) fn list_schedules_by_tool(&self, id: TurnId) -> String {
        let home = self.turn(id).home();
        let lines: Vec<_> =
            self.schedules.of(&home).map(|job| describe(&self.schedules.info(job))).collect();
        if lines.is_empty() { "This chat has no schedules.".to_owned() } else { lines.join("\n") }
    }

    pub(super) fn cancel_schedule_by_tool(&mut self, id: TurnId, call: &ToolCall) -> Carried {
        let CancelArguments { id: job } = arguments(&call.arguments)?;
        let job: ScheduleId = job.parse().map_err(|refused: Refused| refused.message)?;
        if self.schedules.jobs.get(&job).is_none_or(|job| job.session != self.turn(id).home()) {
            return Err(format!("This chat has no schedule {job}."));
        }
        self.remove_schedule(job);
        Ok(Some(format!("Removed the schedule {job}.")))
    }

    pub(super) fn erase_schedules_of(&mut self, session: &SessionKey) {
        for job in Vec::from_iter(self.schedules.of(session).map(|job| job.id)) {
            self.remove_schedule(job);
        }
    }
}

fn describe(job: &ScheduleInfo) -> String {
    let next =
        if job.paused { "paused".to_owned() } else { format!("next at {}", Time(job.next_ms)) };
    format!("{}: {}, {next}: {}", job.schedule_id, job.timing, job.message)
}
