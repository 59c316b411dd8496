//! Running this same program again: as a child that dies with its parent, or in this one's place.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::ensure;
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

/// How a service is tied to the process that started it.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Leash {
    /// Die when the parent process, which has this id, does
    #[arg(long, hide = true, value_name = "PID")]
    supervisor: Option<i32>,
}

impl Leash {
    /// The signal is SIGKILL because that is always safe, and a drain would keep the ports from
    /// the next supervisor. The kernel keeps the setting across a restart in place.
    pub(crate) fn attach(self) -> anyhow::Result<()> {
        if let Some(supervisor) = self.supervisor {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            ensure!(getppid() == Pid::from_raw(supervisor), "the supervisor is gone");
        }
        Ok(())
    }
}

/// The command that runs `service` on a [`Leash`]. Spawn it from the main thread: to the kernel,
/// the parent is the thread that forked.
pub(crate) fn child(service: &str, home: &Path) -> Command {
    let mut command = Command::new(program());
    command.arg(service).arg("--home").arg(home);
    command.args(["--supervisor", &std::process::id().to_string()]).stdin(Stdio::null());
    // Outside our process group, Ctrl-C in a terminal reaches the child only when we pass it on.
    command.process_group(0);
    command
}

/// Replaces this process with a fresh run of the same command line. Returns only if that fails.
pub(crate) fn restart() -> anyhow::Error {
    let cause = Command::new(program()).args(env::args_os().skip(1)).exec();
    anyhow::Error::new(cause).context(format!("cannot run {} again", program().display()))
}

/// The name that this program was started by. Unlike the path of the running image, it leads to
/// the new binary after an update.
fn program() -> OsString {
    env::args_os().next().unwrap_or_else(|| "resurgo".into())
}
