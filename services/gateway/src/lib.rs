//! The Resurgo gateway: runs turns and delivers to channels. It keeps no durable state.
//!
//! A message comes in through `api` or `channels` and goes up the `link`. Its dispatch comes back
//! down to `work`, which starts a `turn`, whose steps use `model` and `tools`.

mod agent;
mod api;
mod boot;
mod channels;
mod diagnose;
mod link;
mod local;
mod metrics;
mod model;
mod openclaw;
mod outbound;
mod restart;
mod service;
pub mod tools;
mod turn;
mod watches;
mod web;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

use resurgo_core::refusal::Refused;
use resurgo_service::{
    auth::TokenError, client::EndpointError, config::ConfigError, serve::ServeError,
};

pub use self::{
    diagnose::{Finding, diagnose},
    local::run_local,
    openclaw::import_sentinel,
    service::run,
    tools::keeper_main,
};

/// Why a draining gateway is not ready.
const DRAINING: &str = "the gateway is draining";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
    #[error(transparent)]
    Model(#[from] model::ModelSetupError),
    #[error(transparent)]
    Channel(#[from] channels::ChannelError),
    #[error(transparent)]
    Exposed(#[from] tools::Exposed),
    #[error(transparent)]
    Workspace(#[from] tools::WorkspaceError),
    #[error(transparent)]
    Keepers(#[from] tools::KeepersError),
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("cannot listen for signals: {0}")]
    Signals(std::io::Error),
}

/// No lock in this crate guards a state that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
