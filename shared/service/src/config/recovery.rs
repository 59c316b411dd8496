//! The `[recovery]` table: the budgets and deadlines that the coordinator decides by.

use std::time::Duration;

use serde::Deserialize;

use super::values::duration;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecoveryConfig {
    pub max_attempts: u32,
    pub on_unknown_effect: OnUnknownEffect,
    pub breaker_boots: u32,
    #[serde(deserialize_with = "duration")]
    pub breaker_window: Duration,
    #[serde(deserialize_with = "duration")]
    pub lease: Duration,
    #[serde(deserialize_with = "duration")]
    pub reconnect_grace: Duration,
    #[serde(deserialize_with = "duration")]
    pub wave_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub approval_ttl: Duration,
    #[serde(deserialize_with = "duration")]
    pub task_grace: Duration,
    #[serde(deserialize_with = "duration")]
    pub subagent_max_age: Duration,
    #[serde(deserialize_with = "duration")]
    pub schedule_grace: Duration,
    #[serde(deserialize_with = "duration")]
    pub delivery_ttl: Duration,
    #[serde(deserialize_with = "duration")]
    pub restart_timeout: Duration,
}

impl Default for RecoveryConfig {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            on_unknown_effect: OnUnknownEffect::Notify,
            breaker_boots: 3,
            breaker_window: Duration::from_mins(5),
            lease: Duration::from_secs(10),
            reconnect_grace: Duration::from_secs(2),
            wave_timeout: Duration::from_secs(10),
            approval_ttl: Duration::from_mins(30),
            task_grace: Duration::from_mins(5),
            subagent_max_age: Duration::from_hours(2),
            schedule_grace: Duration::from_hours(1),
            delivery_ttl: Duration::from_hours(12),
            restart_timeout: Duration::from_mins(10),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnUnknownEffect {
    /// Tell the user what may have happened, and ask for the request again.
    Notify,
    /// Resume with read-only tools, so that the agent can find out.
    Inspect,
}
