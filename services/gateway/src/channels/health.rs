//! What is wrong with an account, told to the log, the metrics and the coordinator as it changes.

use std::sync::Mutex;

use prometheus::IntGauge;
use resurgo_proto::{AccountHealth, command::Body};

use crate::{link::Link, lock};

pub(super) struct Health {
    account: String,
    link: Link,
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
    pub(super) fn new(account: &str, link: Link, gauge: IntGauge) -> Self {
        gauge.set(1);
        Self { account: account.to_owned(), link, gauge, state: Mutex::default() }
    }

    pub(super) fn receiving(&self, problem: Option<String>) {
        self.update(|state| state.receiving = problem);
    }

    pub(super) fn sending(&self, problem: Option<String>) {
        self.update(|state| state.sending = problem);
    }

    /// The account has changed hands, so the next finding is reported even if it is the same.
    pub(super) fn forget(&self) {
        *lock(&self.state) = State::default();
        self.gauge.set(1);
    }

    /// A coordinator that has restarted knows nothing of what its forerunner was told.
    pub(super) fn repeat(&self) {
        let state = lock(&self.state);
        if let Some(problem) = state.reported.clone() {
            let account = self.account.clone();
            self.link.tell(Body::AccountHealth(AccountHealth { account, problem }));
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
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
        self.link.tell(Body::AccountHealth(AccountHealth { account, problem }));
    }
}
