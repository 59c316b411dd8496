//! One standalone turn, in the caller's own process.

use std::sync::Arc;

use resurgo_core::refusal::Refused;
use resurgo_proto::{Abilities, ErrorReason, Role, SendMessageRequest, SendMessageResponse};
use resurgo_service::{config::Config, signals::Signals};

use crate::{
    Error,
    agent::Agent,
    api::{Caller, Chat},
    boot::Boot,
};

/// Runs the turn here, on a boot of its own that takes no other work. It is never resumed.
pub async fn run_local(
    mut config: Config,
    request: SendMessageRequest,
) -> Result<SendMessageResponse, Error> {
    let mut signals = Signals::listen().map_err(Error::Signals)?;
    config.channels = Default::default();
    let agent = Arc::new(Agent::new(config)?);
    let abilities = Abilities { standalone: true, ..agent.abilities() };
    let name = format!("local-{:08x}", rand::random::<u32>());
    let boot = Boot::start(agent.clone(), name, abilities, async {})?;

    let caller = Caller { role: Role::Admin, traceparent: None };
    let request = SendMessageRequest { wait: true, ..request };
    let chat = Chat::new(agent, Some(boot.id));
    let response = tokio::select! {
        response = chat.send(caller, request) => response,
        // The goodbye settles the turn, which would otherwise hold its session for a whole lease.
        _ = signals.recv() => {
            Err(Refused::new(ErrorReason::GatewayRestarting, "a signal has ended the turn"))
        }
    };
    let link = boot.readiness.get();
    boot.leave().await;
    match (response, link) {
        // No `/readyz` and no status would show why this boot was turned away.
        (Err(Refused { reason: reason @ ErrorReason::CoordinatorUnavailable, .. }), Err(why)) => {
            Err(Refused::new(reason, why).into())
        }
        (response, _) => Ok(response?),
    }
}
