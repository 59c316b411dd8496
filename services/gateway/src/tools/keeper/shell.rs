//! Runs one confined command to its end, inside a keeper.

use std::{
    fs,
    io::{self, PipeReader, Read},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, ExitStatus, Stdio},
    time::Instant,
};

use resurgo_core::limits::KIB;
use resurgo_proto::TaskState;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionbio,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{
    POLL, descendants,
    entry::Job,
    record::{Outcome, Record},
};
use crate::tools::{
    capture::Capture,
    process::{self, SHELL},
    sandbox::Sandbox,
};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: POLL.as_nanos() as _ };
/// The most that a pipe can be made to hold, so that one read empties it.
const PIPE_BYTES: usize = 1024 * KIB;

enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Cancelled,
}

struct Shell {
    pid: Pid,
    /// Readable once the shell has exited.
    exited: OwnedFd,
    /// Standard output and error together, until every writer has closed them.
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
    output: Capture,
}

pub(super) fn run(job: &Job, record: &Record) -> Outcome {
    // Should this keeper be killed, nothing would enforce the timeout, so the command goes too.
    let started = process::watchdog().spawn().and_then(|watchdog| {
        let (child, pipe) = start(job, record, &watchdog)?;
        Ok((watchdog, child, pipe))
    });
    let (watchdog, child, pipe) = match started {
        Ok(started) => started,
        Err(error) => return Outcome::never_started(error),
    };
    let watched = Shell::new(&child, pipe).map(|mut shell| (shell.watch(job, record), shell));

    let own = [Pid::from_child(&watchdog), Pid::from_child(&child)];
    drop(watchdog);
    let stragglers = descendants::end_all(&own);
    match watched {
        Ok((ending, mut shell)) => {
            shell.read();
            describe(job, &ending, shell.output.text(), stragglers)
        }
        Err(error) => Outcome::lost(format_args!("its keeper could not watch it: {error}")),
    }
}

fn start(job: &Job, record: &Record, watchdog: &Child) -> io::Result<(Child, PipeReader)> {
    let temp = record.temp_folder();
    fs::create_dir(&temp)?;
    let (reader, writer) = io::pipe()?;
    ioctl_fionbio(&reader, true)?;
    let mut command = process::command(SHELL);
    command.args(["-c", "--", &job.command]).current_dir(&job.workspace);
    command.env("HOME", &job.workspace).env("TMPDIR", &temp);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    command.process_group(watchdog.id().cast_signed());
    let sandbox = Sandbox { writable: [&job.workspace, &temp], readable: &job.read_paths };
    Ok((sandbox.spawn(command)?, reader))
}

impl Shell {
    fn new(child: &Child, pipe: PipeReader) -> io::Result<Self> {
        let pid = Pid::from_child(child);
        let exited = pidfd_open(pid, PidfdFlags::empty())?;
        let (buffer, output) = (vec![0; PIPE_BYTES], Capture::for_tool());
        Ok(Self { pid, exited, pipe: Some(pipe), buffer, output })
    }

    fn watch(&mut self, job: &Job, record: &Record) -> Ending {
        let started = Instant::now();
        loop {
            let mut events = vec![PollFd::new(&self.exited, PollFlags::IN)];
            events.extend(self.pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            // Whatever ends the wait, the same checks follow.
            let _ = poll(&mut events, Some(&TICK));
            self.read();
            if let Some((_, status)) = descendants::reap().find(|(pid, _)| *pid == self.pid) {
                return Ending::Exited(status);
            }
            if record.cancel_requested() {
                return Ending::Cancelled;
            }
            if started.elapsed() >= job.timeout {
                return Ending::TimedOut;
            }
        }
    }

    fn read(&mut self) {
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut self.buffer)) {
            Some(Ok(0)) => self.pipe = None,
            Some(Ok(count)) => self.output.push(&self.buffer[..count]),
            Some(Err(_)) | None => {}
        }
    }
}

fn describe(job: &Job, ending: &Ending, mut output: String, stragglers: bool) -> Outcome {
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
    let (state, remark) = match ending {
        Ending::Exited(status) => {
            if stragglers {
                output += "[The processes that it left running were ended. \
                           For a long-lived one, use `background` instead of `&`.]\n";
            }
            let state = if status.success() { TaskState::Succeeded } else { TaskState::Failed };
            (state, format!("[{status}]"))
        }
        Ending::TimedOut => {
            (TaskState::TimedOut, format!("[Timed out after {:?}, and was ended.]", job.timeout))
        }
        Ending::Cancelled => (TaskState::Cancelled, "[Cancelled while it was running.]".into()),
    };
    Outcome { state, output: output + &remark }
}
