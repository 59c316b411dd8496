//! Whether a service can take work, and if not, why.

use tokio::sync::watch;

/// What `/readyz` and `grpc.health.v1` report. Clones share one state.
#[derive(Clone, Debug)]
pub struct Readiness(watch::Sender<Result<(), String>>);

impl Readiness {
    /// Not ready, for `reason`.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(watch::Sender::new(Err(reason.into())))
    }

    /// Wakes watchers only on a change.
    pub fn set(&self, state: Result<(), String>) {
        self.0.send_if_modified(|current| {
            let changed = *current != state;
            *current = state;
            changed
        });
    }

    pub fn get(&self) -> Result<(), String> {
        self.0.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Result<(), String>> {
        self.0.subscribe()
    }
}
