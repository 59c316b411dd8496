//! What both Resurgo services need: config, auth, telemetry and serving.

pub mod clock;
pub mod config;
pub mod failpoint;
pub mod secrets;
