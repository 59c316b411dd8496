//! The signals that a service acts on.

use std::{io, mem, time::Duration};

use tokio::{
    signal::unix::{self, SignalKind, signal},
    time::timeout,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// The first SIGTERM or SIGINT: drain, then exit.
    Stop,
    /// Any later one: exit without waiting.
    StopNow,
    /// SIGHUP: restart onto the changed config.
    Reload,
}

#[derive(Debug)]
pub struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
    stopping: bool,
}

impl Signals {
    /// From here on these signals no longer kill the process. Call it inside the runtime.
    pub fn listen() -> io::Result<Self> {
        // A file size limit then fails the write, as a full disk does. The handler outlives this.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            stopping: false,
        })
    }

    /// Cancel-safe.
    pub async fn recv(&mut self) -> Signal {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = self.hangup.recv() => return Signal::Reload,
        }
        if mem::replace(&mut self.stopping, true) { Signal::StopNow } else { Signal::Stop }
    }

    /// Whether a stop has been asked for, also while nobody was in [`Self::recv`].
    pub async fn is_stopping(&mut self) -> bool {
        // The runtime needs a turn to deliver what has arrived.
        while timeout(Duration::from_millis(1), self.recv()).await.is_ok() {}
        self.stopping
    }
}
