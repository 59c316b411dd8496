//! What Linux knows of a tree of processes.

use std::{fs, time::Duration};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

const SAMPLING: Duration = Duration::from_millis(500);
/// The unit of CPU time in `/proc`, whatever the kernel ticks at.
const TICKS_PER_SECOND: f64 = 100.0;

pub(crate) struct Tree(Vec<Pid>);

impl Tree {
    pub(crate) fn of(roots: impl IntoIterator<Item = Pid>) -> Self {
        let mut pids = Vec::from_iter(roots);
        let mut walked = 0;
        while let Some(pid) = pids.get(walked) {
            let children = read(*pid, &format!("task/{pid}/children"));
            pids.extend(children.split(' ').filter_map(|child| Pid::from_raw(child.parse().ok()?)));
            walked += 1;
        }
        Self(pids)
    }

    /// Proportional set size: a page that several processes share is counted once.
    pub(crate) fn memory_mib(&self) -> f64 {
        let kib = |pid: &Pid| {
            let rollup = read(*pid, "smaps_rollup");
            rollup.split_once("Pss:")?.1.split_whitespace().next()?.parse::<f64>().ok()
        };
        self.0.iter().filter_map(kib).sum::<f64>() / 1024.0
    }

    /// Runs `work`, and also returns the most memory that was seen meanwhile.
    pub(crate) async fn peak_mib<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, f64)> {
        let (mut work, mut peak) = (Box::pin(work), 0.0);
        loop {
            peak = self.memory_mib().max(peak);
            tokio::select! {
                done = &mut work => return Ok((done?, self.memory_mib().max(peak))),
                () = sleep(SAMPLING) => {}
            }
        }
    }

    pub(crate) fn cpu_seconds(&self) -> f64 {
        let ticks = |pid: &Pid| {
            let stat = read(*pid, "stat");
            let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
            user_and_system.map(|field| field.parse::<f64>().ok()).sum::<Option<f64>>()
        };
        self.0.iter().filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND
    }

    pub(crate) fn open_files(&self) -> usize {
        let folders = self.0.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
        folders.map(Iterator::count).sum()
    }

    /// All are frozen first, so that none sees another die.
    pub(crate) fn kill(&self) {
        for signal in [Signal::STOP, Signal::KILL] {
            // One that has ended already needs no signal.
            self.0.iter().for_each(|&pid| _ = kill_process(pid, signal));
        }
    }
}

/// Empty for a process that has ended.
fn read(pid: Pid, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}
