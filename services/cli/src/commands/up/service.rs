//! One supervised child, and the pause before it is started again.

use std::{future, process::Command, time::Duration};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep_until};

use crate::{commands::Files, output::remark, process};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// A child that lives this long has also earned the shortest pause again.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Service {
    pub(super) name: &'static str,
    command: Command,
    state: State,
    started: Instant,
    backoff: Backoff,
}

#[derive(Clone, Copy)]
enum State {
    Running(Pid),
    Stopping(Pid),
    DownUntil(Instant),
}

impl Service {
    pub(super) fn start(name: &'static str, files: &Files) -> anyhow::Result<Self> {
        let mut command = process::child(name, files.home().dir());
        if let Some(config) = &files.config {
            command.arg("--config").arg(config);
        }
        let state = spawn(&mut command).with_context(|| format!("cannot start the {name}"))?;
        Ok(Self { name, command, state, started: Instant::now(), backoff: Backoff::default() })
    }

    pub(super) fn is(&self, pid: Pid) -> bool {
        self.pid() == Some(pid)
    }

    pub(super) fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid() {
            // The id is ours until we reap it, and a child that has ended needs no signal.
            let _ = kill_process(pid, signal);
        }
    }

    /// Asks only once, since a second signal would mean "now".
    pub(super) fn stop(&mut self) {
        if let State::Running(pid) = self.state {
            self.signal(Signal::TERM);
            self.state = State::Stopping(pid);
        }
    }

    /// Notes that the child is gone, and returns the pause before its next start.
    pub(super) fn ended(&mut self) -> Duration {
        let pause = self.backoff.pause_after(self.started.elapsed());
        self.state = State::DownUntil(Instant::now() + pause);
        pause
    }

    /// Starts the child once its pause is over, and never returns while it runs. Cancel-safe.
    pub(super) async fn revive(&mut self) {
        let State::DownUntil(due) = self.state else { return future::pending().await };
        sleep_until(due).await;
        self.started = Instant::now();
        match spawn(&mut self.command) {
            Ok(state) => self.state = state,
            Err(error) => {
                let pause = self.ended();
                remark!("Cannot start the {} ({error}); trying again in {pause:?}.", self.name);
            }
        }
    }

    fn pid(&self) -> Option<Pid> {
        match self.state {
            State::Running(pid) | State::Stopping(pid) => Some(pid),
            State::DownUntil(_) => None,
        }
    }
}

/// The supervisor reaps by process id, so the handle is not kept.
fn spawn(command: &mut Command) -> std::io::Result<State> {
    command.spawn().map(|child| State::Running(Pid::from_child(&child)))
}

/// The least time from one start to the next, which doubles while a child keeps dying.
#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn pause_after(&mut self, lifetime: Duration) -> Duration {
        let doubled = if lifetime >= LONGEST_PAUSE { Duration::ZERO } else { self.0 * 2 };
        self.0 = doubled.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.0.saturating_sub(lifetime).max(SHORTEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses<const N: usize>(backoff: &mut Backoff, lifetime: Duration) -> [u128; N] {
        [(); N].map(|()| backoff.pause_after(lifetime).as_millis())
    }

    #[test]
    fn pauses_double_up_to_a_limit_until_a_child_has_lived_long() {
        let backoff = &mut Backoff::default();
        let doubling = [50, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000];
        assert_eq!(pauses(backoff, Duration::ZERO), doubling);
        assert_eq!(pauses(backoff, LONGEST_PAUSE), [50]);
        assert_eq!(pauses(backoff, Duration::ZERO), [100]);
    }

    #[test]
    fn a_child_that_takes_a_second_to_die_is_held_back_too() {
        let pauses = pauses(&mut Backoff::default(), Duration::from_secs(1));
        assert_eq!(pauses, [50, 50, 50, 50, 50, 600, 2200, 5400, 9000]);
    }
}
