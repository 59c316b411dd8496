//! The `[recovery]` table: the budgets and deadlines that the coordinator decides by.

use std::time::Duration;

use resurgo_core::settings::Settings;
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
        let rules = Settings::default();
        Self {
            max_attempts: rules.max_attempts,
            on_unknown_effect: OnUnknownEffect::Notify,
            breaker_boots: rules.breaker_boots,
            breaker_window: rules.breaker_window,
            lease: rules.lease,
            reconnect_grace: rules.reconnect_grace,
            wave_timeout: rules.wave_timeout,
            approval_ttl: rules.approval_ttl,
            task_grace: rules.task_grace,
            subagent_max_age: rules.subagent_max_age,
            schedule_grace: rules.schedule_grace,
            delivery_ttl: rules.delivery_ttl,
            restart_timeout: rules.restart_timeout,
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
