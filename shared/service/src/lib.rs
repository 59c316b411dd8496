//! What both Resurgo services need: config, auth, telemetry and serving.

pub mod auth;
pub mod client;
pub mod clock;
pub mod config;
pub mod failpoint;
pub mod forward;
pub mod readiness;
mod runtime;
pub mod secrets;
pub mod serve;
pub mod signals;
pub mod status;
pub mod telemetry;
pub mod tls;

pub use self::runtime::runtime;
