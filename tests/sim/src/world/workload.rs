//! What a seed stands for: an installation, what its users do, and a fault phase.

use std::{sync::Arc, time::Duration};

use resurgo_core::{
    calendar::Timing, coordinator::Operation, ids::SessionKey, ingress, settings::Settings,
};
use resurgo_proto::{
    AddScheduleRequest, Claim, ReplyMode, Role, ScheduleChange, Settlement, Source,
};

use super::{Act, Dice, Fault, Host, Millis, Pid, SECOND, World, clients::claim};

const FAULT_PHASE: Millis = 8 * SECOND;
const SESSIONS: [&str; 3] = ["main", "work", "web"];
const COMMANDS: [&str; 5] = ["/stop", "/new", "/new", "/last", "/status"];

impl World {
    pub(crate) fn of_seed(seed: u64, traced: bool) -> Self {
        let mut world = Self::new(seed, Settings::default(), traced);
        world.settings = settings(&mut world.dice);
        note!(world, "{:?}", world.settings);
        world.install();
        world.choose_faults();
        let most = world.dice.pick([6, 10, 10, 24]);
        for _ in 0..world.dice.within(3..=most) {
            let latest = world.dice.pick([SECOND / 2, FAULT_PHASE / 2, FAULT_PHASE]);
            world.within(0..=latest, Pid::WORLD, Self::act_as_user);
        }
        world
    }

    /// Ends with every fault turned off, and with no job left that would run for ever.
    pub(crate) fn run_fault_phase(&mut self) {
        self.run_for(FAULT_PHASE);
        note!(self, "the calm phase begins");
        self.faults.possible.clear();
        self.remove_endless_jobs();
    }

    fn remove_endless_jobs(&mut self) {
        let jobs = self.store.schedules.values();
        let endless =
            jobs.filter(|job| job.next_slot.is_none() || !matches!(job.timing, Timing::At(_)));
        for job in Vec::from_iter(endless.map(|job| job.id)) {
            self.operate(Operation::ChangeSchedule(job, ScheduleChange::Remove));
        }
        self.after(2 * SECOND, Pid::WORLD, Self::remove_endless_jobs);
    }

    fn install(&mut self) {
        self.improvises = true;
        self.watched = self.dice.pick([&SESSIONS[..], &[], &[]]);
        self.context_tokens = self.dice.pick([80, 100_000, 100_000, 100_000]);
        for settlement in [Settlement::None, Settlement::ByKey, Settlement::ByHistory] {
            if self.dice.one_in(3) {
                let mode =
                    self.dice.pick([ReplyMode::Auto, ReplyMode::Auto, ReplyMode::MessageTool]);
                self.add_platform(settlement, mode);
            }
        }
        let hook = self.dice.pick([None, None, None, None, Some(""), Some("v1")]);
        for _ in 0..self.dice.pick([1, 1, 2, 2, 3]) {
            let host = Host {
                capacity: self.dice.pick([1, 2, 100, 100]),
                hook,
                records: self.dice.pick([0, 0, 0, 1]),
                drain_timeout: self.dice.pick([100, 3 * SECOND]),
                ..Host::default()
            };
            self.add_host(host);
        }
    }

    fn choose_faults(&mut self) {
        let share = self.dice.pick([2, 4, 8]);
        self.faults.possible =
            Fault::ALL.iter().copied().filter(|_| self.dice.one_in(share)).collect();
        self.faults.rarity = self.dice.pick([8, 20, 60]);
        for _ in 0..self.dice.within(0..=2) {
            self.within(0..=FAULT_PHASE, Pid::WORLD, |world| world.strike_suddenly(None));
        }
    }

    fn act_as_user(&mut self) {
        let (session, command) = (self.dice.pick(SESSIONS), self.dice.pick(COMMANDS));
        let role = if session == "web" && !self.dice.one_in(4) { Role::Chat } else { Role::Admin };
        let sender = self.dice.pick(["owner", "owner", "owner", "owner", "guest", "stranger"]);
        let plan = plan(&mut self.dice, 2);
        match (self.dice.within(0..=21), self.dice.any(0..self.platforms.len())) {
            (0..=7, Some(platform)) => self.write_in_chat(platform, sender, None, plan),
            (8, Some(platform)) => self.write_in_chat(platform, sender, Some(command), Vec::new()),
            (9 | 10, _) => {
                _ = self.send_text(session, claim(role, Source::Api), command.to_owned())
            }
            (11, _) if !self.clients.is_empty() => {
                let earlier = self.dice.index(self.clients.len());
                self.repeat_client(earlier);
            }
            (12, _) => {
                let source = self.dice.pick([Source::Acp, Source::Standalone]);
                self.send_plan(session, claim(Role::Admin, source), plan);
            }
            (16, _) if self.dice.one_in(2) => {
                let reply_mode = ReplyMode::MessageTool.into();
                self.send_plan(session, Claim { reply_mode, ..claim(role, Source::Api) }, plan);
            }
            (17, _) if !self.store.sessions.is_empty() => {
                // An admin may write to any session, a subagent's or a schedule's too.
                let session =
                    self.dice.any(self.store.sessions.keys().cloned()).unwrap_or_default();
                self.send_plan(&session, claim(Role::Admin, Source::Api), plan);
            }
            (13..=15, _) => self.act_as_operator(plan),
            _ => _ = self.send_plan(session, claim(role, Source::Api), plan),
        }
    }

    fn act_as_operator(&mut self, plan: Vec<Act>) {
        let Self { dice, store, .. } = self;
        let session = dice.any(store.sessions.keys().cloned()).unwrap_or(SessionKey::from("main"));
        let delivery = dice.any(store.deliveries.keys().copied());
        let task = dice.any(store.live_tasks().map(|task| task.id));
        let job = dice.any(store.schedules.keys().copied());
        let (first, second) = (dice.one_in(2), dice.one_in(2));
        let operation = match (dice.within(0..=9), delivery, task, job) {
            (0..=1, Some(delivery), ..) => Operation::RetryDelivery(delivery),
            (2, Some(delivery), ..) => Operation::DropDelivery(delivery),
            (0..=3, _, Some(task), _) => Operation::CancelTask(task),
            (0..=4, .., Some(job)) => {
                use ScheduleChange::{Pause, Remove, Resume, Run};
                Operation::ChangeSchedule(job, dice.pick([Pause, Remove, Resume, Run]))
            }
            (0 | 5, ..) => {
                Operation::ResetSession { session, keep_history: first, only_tombstoned: second }
            }
            (1 | 6, ..) => Operation::DeleteSession(session),
            (7, ..) => Operation::RestartGateway {
                gateway: "gateway-0".into(),
                force: first,
                update: second,
            },
            (8, ..) => Operation::ClearBreaker(String::new()),
            _ => {
                let request = self.schedule_request(&session, plan);
                Operation::AddSchedule(AddScheduleRequest { every: "2s".to_owned(), ..request })
            }
        };
        self.operate(operation);
    }

    /// An operator's job, which has yet to get its timing.
    pub(crate) fn schedule_request(&mut self, session: &str, plan: Vec<Act>) -> AddScheduleRequest {
        let granted = Claim {
            route: ingress::route_of_session(session),
            reply_mode: ReplyMode::Auto.into(),
            ..claim(Role::Admin, Source::Api)
        };
        let message = self.new_errand(plan, Arc::new(granted));
        AddScheduleRequest { session: session.to_owned(), message, ..Default::default() }
    }

    /// An owner answers once, twice, too late or never.
    pub(super) fn ask_owner(&mut self, approval: &str) {
        let Ok(approval) = approval.parse() else { return };
        let answers = if self.improvises { self.dice.pick([0, 1, 1, 1, 2]) } else { 0 };
        for _ in 0..answers {
            let latest = self.dice.pick([50, SECOND, 6 * SECOND]);
            self.within(0..=latest, Pid::WORLD, move |world| {
                let approve = !world.dice.one_in(4);
                if world.dice.one_in(2) {
                    world.operate(Operation::DecideApproval { approval, approve });
                } else {
                    let text = format!("/{} {approval}", if approve { "approve" } else { "deny" });
                    world.send_text("main", claim(Role::Admin, Source::Api), text);
                }
            });
        }
    }
}

/// Waits are shortened so that they run out within a seed. The lease is the real one.
fn settings(dice: &mut Dice) -> Settings {
    let seconds = Duration::from_secs;
    Settings {
        max_attempts: dice.pick([1, 2, 3, 3, 3]),
        inspect_unknown_effects: dice.one_in(3),
        wave_timeout: seconds(1),
        breaker_window: seconds(8),
        approval_ttl: seconds(5),
        task_grace: seconds(3),
        subagent_max_age: seconds(dice.pick([2, 60])),
        schedule_grace: seconds(dice.pick([1, 60])),
        delivery_ttl: seconds(dice.pick([5, 60])),
        restart_timeout: seconds(6),
        cached_sessions: dice.pick([1, 100]),
        ..Settings::default()
    }
}

/// `depth` bounds how far subagents and schedules nest.
fn plan(dice: &mut Dice, depth: u32) -> Vec<Act> {
    (0..dice.within(0..=u64::from(depth) + 1)).map(|_| act(dice, depth)).collect()
}

fn act(dice: &mut Dice, depth: u32) -> Act {
    let (flag, lasts) = (dice.one_in(2), dice.pick([5, 500, 3 * SECOND]));
    match dice.within(0..=63) {
        0..=9 => Act::Write,
        10..=14 => Act::Pay,
        15..=22 => Act::Exec { background: flag, lasts },
        23..=28 => Act::Script { restart_safe: flag, lasts },
        29..=31 => Act::AwaitScript,
        32..=38 => Act::Say { terminal: flag },
        39..=44 if depth > 0 => Act::Spawn(plan(dice, depth - 1)),
        45..=47 if depth > 0 => {
            Act::Schedule { recurring: flag, seconds: dice.within(1..=3), plan: plan(dice, 0) }
        }
        48..=49 => Act::Restart { update: flag },
        50..=53 if depth > 0 => Act::Together(vec![act(dice, depth - 1), act(dice, depth - 1)]),
        54..=56 => Act::Think(lasts),
        57..=58 => Act::Crash(dice.within(1..=4) as u32),
        59 => Act::Fail,
        60 if flag => Act::Ramble,
        _ => Act::Read,
    }
}
