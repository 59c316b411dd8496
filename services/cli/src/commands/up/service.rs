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
    pause: Duration,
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
        Ok(Self { name, command, state, started: Instant::now(), pause: Duration::ZERO })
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
        self.pause = next_pause(self.pause, self.started.elapsed());
        self.state = State::DownUntil(Instant::now() + self.pause);
        self.pause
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

fn next_pause(last: Duration, lifetime: Duration) -> Duration {
    if lifetime >= LONGEST_PAUSE {
        return SHORTEST_PAUSE;
    }
    (last * 2).saturating_sub(lifetime).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_while_a_child_dies_at_once() {
        let pauses = std::iter::successors(Some(Duration::ZERO), |last| {
            Some(next_pause(*last, Duration::ZERO))
        });
        let millis: Vec<_> = pauses.skip(1).take(10).map(|pause| pause.as_millis()).collect();
        assert_eq!(millis, [50, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
    }

    #[test]
    fn a_child_that_lived_long_is_restarted_at_once() {
        assert_eq!(next_pause(LONGEST_PAUSE, LONGEST_PAUSE), SHORTEST_PAUSE);
    }
}
