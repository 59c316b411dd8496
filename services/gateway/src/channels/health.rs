//! What is wrong with an account, told to the log, the metrics and the coordinator as it changes.

use std::sync::{Arc, Mutex, PoisonError};

use prometheus::IntGauge;
use resurgo_proto::AccountHealth;

use super::Sink;

pub(super) struct Health {
    account: String,
    sink: Arc<dyn Sink>,
    gauge: IntGauge,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    receiving: Option<String>,
    sending: Option<String>,
    reported: Option<String>,
}

impl Health {
    pub(super) fn new(account: &str, sink: Arc<dyn Sink>, gauge: IntGauge) -> Self {
        gauge.set(1);
        Self { account: account.to_owned(), sink, gauge, state: Mutex::default() }
    }

    pub(super) fn receiving(&self, problem: Option<String>) {
        self.update(|state| state.receiving = problem);
    }

    pub(super) fn sending(&self, problem: Option<String>) {
        self.update(|state| state.sending = problem);
    }

    /// The account has changed hands, so the next finding is reported even if it is the same.
    pub(super) fn forget(&self) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = State::default();
        self.gauge.set(1);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut state);
        let problem = match (&state.receiving, &state.sending) {
            (Some(problem), _) => format!("receiving: {problem}"),
            (None, Some(problem)) => format!("sending: {problem}"),
            (None, None) => String::new(),
        };
        if state.reported.as_ref() == Some(&problem) {
            return;
        }
        let account = self.account.clone();
        match problem.as_str() {
            "" => tracing::info!(account, "the channel works"),
            problem => tracing::warn!(account, problem, "the channel has a problem"),
        }
        self.gauge.set(problem.is_empty().into());
        state.reported = Some(problem.clone());
        self.sink.health(AccountHealth { account, problem });
    }
}
