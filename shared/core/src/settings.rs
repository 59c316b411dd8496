//! The numbers in the rules that an operator may change.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    pub max_attempts: u32,
    /// Let the agent look into an unknown effect, instead of asking the user to resend.
    pub inspect_unknown_effects: bool,
    /// How long a boot may be silent.
    pub lease: Duration,
    /// How long a boot may be without a stream.
    pub reconnect_grace: Duration,
    pub wave_timeout: Duration,
    pub breaker_boots: u32,
    pub breaker_window: Duration,
    pub approval_ttl: Duration,
    pub task_grace: Duration,
    pub subagent_max_age: Duration,
    pub schedule_grace: Duration,
    pub delivery_ttl: Duration,
    pub restart_timeout: Duration,
    /// How many idle sessions stay in memory.
    pub cached_sessions: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            inspect_unknown_effects: false,
            lease: Duration::from_secs(10),
            reconnect_grace: Duration::from_secs(2),
            wave_timeout: Duration::from_secs(10),
            breaker_boots: 3,
            breaker_window: Duration::from_mins(5),
            approval_ttl: Duration::from_mins(30),
            task_grace: Duration::from_mins(5),
            subagent_max_age: Duration::from_hours(2),
            schedule_grace: Duration::from_hours(1),
            delivery_ttl: Duration::from_hours(12),
            restart_timeout: Duration::from_mins(10),
            cached_sessions: 4096,
        }
    }
}
