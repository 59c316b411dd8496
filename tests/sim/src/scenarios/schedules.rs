//! Slots that are missed, repeated by a clock change, or interrupted.

use jiff::Timestamp;
use resurgo_core::{coordinator::Operation, time::Time};
use resurgo_proto::{AddScheduleRequest, ScheduleChange, TaskState};

use super::*;

fn time(text: &str) -> Time {
    text.parse::<Timestamp>().unwrap().into()
}

impl World {
    fn schedule(&mut self, timing: impl FnOnce(&mut AddScheduleRequest), plan: Vec<Act>) {
        let mut request = self.schedule_request("main", plan);
        timing(&mut request);
        self.operate(Operation::AddSchedule(request));
        self.wait_for(|world| !world.store.schedules.is_empty());
    }

    fn runs(&self) -> Vec<TaskState> {
        self.store.tasks.values().map(|task| task.state).collect()
    }

    fn finish_without_jobs(mut self) {
        for job in Vec::from_iter(self.store.schedules.keys().copied()) {
            self.operate(Operation::ChangeSchedule(job, ScheduleChange::Remove));
        }
        self.finish();
    }
}

#[test]
fn a_local_time_fires_once_a_day_across_both_of_berlins_clock_changes() {
    for (cron, from, expected) in [
        ("0 9 * * *", "2026-10-24T00:00Z", ["2026-10-24T07:00Z", "2026-10-25T08:00Z"]),
        ("0 9 * * *", "2027-03-27T00:00Z", ["2027-03-27T08:00Z", "2027-03-28T07:00Z"]),
        ("30 2 * * *", "2026-10-24T12:00Z", ["2026-10-25T00:30Z", "2026-10-26T01:30Z"]),
        ("30 2 * * *", "2027-03-27T12:00Z", ["2027-03-28T01:30Z", "2027-03-29T00:30Z"]),
    ] {
        let mut world = World::without_gateway();
        world.set_clock(time(from));
        let mut world = world.and_gateway(Host::default()).and_gateway(Host::default());
        let timing = |job: &mut AddScheduleRequest| {
            (job.cron, job.timezone) = (cron.to_owned(), "Europe/Berlin".to_owned());
        };
        world.schedule(timing, Vec::new());
        for half_hours in 1..=96 {
            world.set_clock(time(from) + Duration::from_mins(30 * half_hours));
            world.run_for(2 * SECOND);
        }
        let started =
            world.store.tasks.values().map(|task| Time(task.created_at.0 / 60_000 * 60_000));
        assert_eq!(Vec::from_iter(started), expected.map(time), "{cron} from {from}");
        assert_eq!(world.runs(), [TaskState::Succeeded; 2]);
        world.finish_without_jobs();
    }
}

#[test]
fn missed_slots_become_one_late_run_within_the_grace_and_recorded_skips_beyond_it() {
    use TaskState::{Skipped, Succeeded};
    for (down_for, runs) in [
        (2 * HOUR + MINUTE, vec![Succeeded]),
        (6 * HOUR + 59 * MINUTE, vec![Skipped, Skipped, Succeeded]),
        (11 * HOUR + MINUTE, vec![Skipped; 5]),
    ] {
        let mut world = World::with_gateway();
        world.schedule(|job| job.every = "2h".to_owned(), Vec::new());
        world.be_down_for(down_for);
        world.run_for(MINUTE / 2);
        assert_eq!(world.runs(), runs);
        world.finish_without_jobs();
    }
}

#[test]
fn a_missed_one_shot_runs_late_or_is_reported() {
    for (down_for, report) in [(HOUR + MINUTE, "Reply"), (3 * HOUR, "was missed")] {
        let mut world = World::with_gateway();
        world.schedule(|job| job.at = "in 1h".to_owned(), Vec::new());
        world.be_down_for(down_for);
        world.rest();
        let [text] = world.notices("main", NoticeKind::Report)[..] else {
            panic!("it is told once")
        };
        assert!(text.contains(report), "{text}");
        world.finish();
    }
}

#[test]
fn an_interrupted_one_shot_is_resumed() {
    let mut world = World::with_gateway();
    world.schedule(|job| job.at = "in 1m".to_owned(), vec![Act::Crash(1)]);
    world.rest();
    assert_eq!(world.runs(), [TaskState::Succeeded]);
    assert_eq!(world.decisions(world.turn("cron").id), ["resume"]);
    world.finish();
}

#[test]
fn three_interrupted_runs_in_a_row_pause_a_job_visibly() {
    use TaskState::{Failed, Succeeded};
    for (crashes, runs, paused) in
        [(2, vec![Failed, Failed, Succeeded, Succeeded], false), (3, vec![Failed; 3], true)]
    {
        let mut world = World::with_gateway();
        world.schedule(|job| job.every = "3m".to_owned(), vec![Act::Crash(crashes)]);
        world.run_for(13 * MINUTE);
        assert_eq!(world.runs(), runs);
        let reports = world.notices("main", NoticeKind::Report);
        assert_eq!(
            reports.iter().filter(|text| text.contains("is paused")).count(),
            usize::from(paused)
        );
        world.finish_without_jobs();
    }
}

#[test]
fn a_run_that_outlasts_its_interval_is_never_overlapped() {
    use TaskState::{Running, Skipped};
    let mut world = World::with_gateway();
    world.schedule(|job| job.every = "10s".to_owned(), vec![Act::Think(25 * SECOND)]);
    world.run_for(31 * SECOND);
    assert_eq!(world.runs(), [Running, Skipped, Skipped]);
    world.finish_without_jobs();
}

#[test]
fn a_run_is_queued_until_a_gateway_takes_it() {
    let mut world = World::without_gateway();
    world.run_for(SECOND);
    world.schedule(|job| job.every = "1h".to_owned(), vec![Act::Think(5 * SECOND)]);
    let job = *world.store.schedules.keys().next().unwrap();
    world.operate(Operation::ChangeSchedule(job, ScheduleChange::Run));
    world.run_for(SECOND);
    world.crash_coordinator(SECOND);
    world.run_for(5 * SECOND);
    assert_eq!(world.runs(), [TaskState::Queued]);
    let world = world.and_gateway(Host::default());
    assert_eq!(world.runs(), [TaskState::Running]);
    world.finish_without_jobs();
}

#[test]
fn a_run_that_ends_breaks_the_row_of_interrupted_ones() {
    use TaskState::{Failed, Running, Succeeded};
    let mut world = World::with_gateway();
    world.schedule(|job| job.every = "3m".to_owned(), vec![Act::Crash(2), Act::Think(MINUTE)]);
    world.wait_for(|world| world.runs() == [Failed, Failed, Succeeded, Running]);
    world.run_for(SECOND);
    world.crash();
    world.run_for(5 * MINUTE);
    assert_eq!(world.runs(), [Failed, Failed, Succeeded, Failed, Succeeded]);
    world.finish_without_jobs();
}

#[test]
fn a_tripped_breaker_holds_back_even_a_run_that_an_operator_starts() {
    let mut world = World::with_gateway();
    (0..3).for_each(|_| world.be_down_for(5 * SECOND));
    world.schedule(|job| job.every = "1h".to_owned(), Vec::new());
    let job = *world.store.schedules.keys().next().unwrap();
    world.operate(Operation::ChangeSchedule(job, ScheduleChange::Run));
    for (after, run) in [(4 * MINUTE, TaskState::Queued), (MINUTE, TaskState::Succeeded)] {
        world.run_for(after);
        assert_eq!(world.runs(), [run]);
    }
    world.finish_without_jobs();
}
