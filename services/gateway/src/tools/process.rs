//! Child processes that inherit no secret, and do not outlive whoever started them.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::fs::{Access, access};

const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// As much of a `#!` line as the kernel reads.
const FIRST_LINE_BYTES: u64 = 256;

pub(super) const SHELL: &str = "/bin/sh";

/// A command with a clean environment.
pub(super) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    command
}

/// Leads a new process group, and kills all of it when its own input is closed. The kernel does
/// that closing for a parent that is killed, so this works where no `Drop` gets to run.
pub(super) fn watchdog() -> Command {
    let mut command = Command::new(SHELL);
    command.args(["-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]).env_clear();
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// A process group that dies when this is dropped, or with this process.
#[derive(Debug)]
pub(crate) struct Group {
    watchdog: tokio::process::Child,
}

impl Group {
    /// Makes a group, which `command` will start in.
    pub(crate) fn around(command: &mut Command) -> io::Result<Self> {
        if let Some(file) = command.get_program().to_str().and_then(find_program) {
            check_first_line(&file)?;
        }
        let watchdog = tokio::process::Command::from(watchdog()).spawn()?;
        command.process_group(watchdog.id().ok_or(io::ErrorKind::NotFound)?.cast_signed());
        Ok(Self { watchdog })
    }

    /// Lets whatever is left in the group live on.
    pub(crate) async fn release(mut self) {
        let _ = self.watchdog.kill().await;
    }
}

/// A child with its three streams piped. Its process group dies when this is dropped.
#[derive(Debug)]
pub(super) struct Tethered {
    pub(super) child: tokio::process::Child,
    _group: Group,
}

pub(super) struct Pipes {
    pub(super) stdin: tokio::process::ChildStdin,
    pub(super) stdout: tokio::process::ChildStdout,
    pub(super) stderr: tokio::process::ChildStderr,
}

impl Tethered {
    pub(super) fn spawn(mut command: Command) -> io::Result<(Self, Pipes)> {
        let group = Group::around(&mut command)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                Ok((Self { child, _group: group }, Pipes { stdin, stdout, stderr }))
            }
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

/// The executable file that starting `program` would run.
pub(crate) fn find_program(program: &str) -> Option<PathBuf> {
    let runs = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
    if program.contains('/') {
        return Some(program.into()).filter(runs);
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(program)).find(runs)
}

/// The kernel's own error for a script that was saved on Windows says only that a file is missing.
pub(crate) fn check_first_line(program: &Path) -> io::Result<()> {
    let mut start = Vec::new();
    // A program need not be readable.
    let _ =
        File::open(program).and_then(|file| file.take(FIRST_LINE_BYTES).read_to_end(&mut start));
    let flaw = match start.split(|&byte| byte == b'\n').next() {
        Some([0xEF, 0xBB, 0xBF, b'#', b'!', ..]) => "starts with a byte-order mark",
        Some([b'#', b'!', .., b'\r']) => "has CRLF line endings",
        _ => return Ok(()),
    };
    let remedy = "save it as plain UTF-8 with LF line endings";
    Err(io::Error::other(format!("{} {flaw}; {remedy}", program.display())))
}

/// A number from a `/proc/PID/stat` file, by its position in proc(5).
pub(super) fn stat_field(stat: &[u8], position: usize) -> Option<u64> {
    // The second field is the program's name, in brackets, and may hold any bytes.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(position - 3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{io::AsyncReadExt, time::timeout};

    use super::*;

    #[tokio::test]
    async fn dropping_a_child_ends_its_own_children_too() {
        let mut shell = command(SHELL);
        shell.args(["-c", "sleep 60 & echo; wait"]);
        let (child, mut pipes) = Tethered::spawn(shell).unwrap();
        pipes.stdout.read_u8().await.unwrap();
        drop(child);
        // The pipe ends only once `sleep`, which holds it too, is gone.
        let end = timeout(Duration::from_secs(20), pipes.stdout.read(&mut [0])).await;
        assert_eq!(end.unwrap().unwrap(), 0);
    }

    #[tokio::test]
    async fn a_script_from_windows_is_refused_with_the_cause() {
        let script = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        rustix::fs::chmod(&*script, rustix::fs::Mode::RWXU).unwrap();
        for (text, cause) in [("#!/bin/sh\r\n", "CRLF"), ("\u{feff}#!/bin/sh\n", "byte-order mark")]
        {
            std::fs::write(&script, text).unwrap();
            let error = Group::around(&mut command(&script)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn an_odd_program_name_does_not_shift_the_fields() {
        assert_eq!(stat_field(b"12 (a) S 9 \xff) S 34 56", 4), Some(34));
    }

    #[test]
    fn a_child_inherits_only_the_listed_variables() {
        let output = command("env").output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let names: Vec<_> = text.lines().map(|line| line.split('=').next().unwrap()).collect();
        assert!(names.contains(&"PATH") && names.iter().all(|name| INHERITED.contains(name)));
    }
}
