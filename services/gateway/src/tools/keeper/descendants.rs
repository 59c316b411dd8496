//! Reaps and ends a keeper's descendants, whatever group or session they have moved to.

use std::{
    fs, iter,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, wait, waitid,
};

use crate::tools::process::stat_field;

const PARENT_FIELD: usize = 4;
/// A process stuck in the kernel dies when it comes out; the outcome does not wait for that.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(1);

/// The children that have exited so far.
pub(super) fn reap() -> impl Iterator<Item = (Pid, ExitStatus)> {
    let exited = iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
    exited.map(|(pid, status)| (pid, ExitStatus::from_raw(status.as_raw())))
}

/// Kills every descendant, and tells whether any beside the `expected` ones was still alive.
///
/// Only children are signalled, since their ids cannot be reused before they are reaped here.
/// Their own children then pass to this process, the subreaper, and go in the next round.
pub(super) fn end_all(expected: &[Pid]) -> bool {
    let deadline = Instant::now() + PATIENCE;
    let mut unexpected = false;
    loop {
        thread::sleep(PAUSE);
        for (pid, status) in reap() {
            unexpected |= !expected.contains(&pid) && status.signal().is_some();
        }
        if !has_children() || Instant::now() > deadline {
            return unexpected;
        }
        for child in children() {
            let _ = kill_process(child, Signal::KILL);
        }
    }
}

fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, peek).is_ok()
}

fn children() -> impl Iterator<Item = Pid> {
    let this = getpid();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let parent = stat_field(&stat, PARENT_FIELD)?;
        (parent == u64::from(this.as_raw_pid().unsigned_abs())).then_some(pid)
    })
}
