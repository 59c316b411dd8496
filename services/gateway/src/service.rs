//! The gateway as a service: serve until told to stop or restart, then drain and leave.

use std::{sync::Arc, time::Duration};

use resurgo_proto::RestartOrder;
use resurgo_service::{
    auth::Tokens,
    config::Config,
    failpoint,
    readiness::Readiness,
    serve::{bind, serve_grpc, serve_http},
    signals::{Signal, Signals},
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    DRAINING, Error,
    agent::Agent,
    api::{self, Chat},
    boot::Boot,
    import_sentinel, restart, web,
};

/// Serves until a signal or a restart order, and returns once it has drained and said goodbye.
pub async fn run(config: Config, signals: &mut Signals) -> Result<(), Error> {
    let grpc = bind(config.gateway.listen, "gateway.listen")?;
    let http = bind(config.gateway.http_listen, "gateway.http_listen")?;
    let [grpc_address, http_address] =
        [&grpc, &http].map(|it| it.local_addr().unwrap_or(config.gateway.listen));
    let (tokens, tls) = (Tokens::load(&config.home)?, config.tls.clone());
    let name = config.gateway.name_at(grpc_address.port());
    tracing::info!(name, grpc = %grpc_address, http = %http_address, "gateway listening");

    let agent = Arc::new(Agent::new(config)?);
    let boot = Boot::start(agent.clone(), name, agent.abilities(), import_at_start(agent.clone()))?;
    tokio::spawn(confirm_config(agent.clone(), boot.readiness.clone()));

    let chat = Chat::new(agent.clone(), None);
    let web = web::router(chat.clone(), tokens.clone()).merge(agent.channels.router());
    let (readiness, stopped) = (boot.readiness.clone(), CancellationToken::new());
    tokio::try_join!(
        async {
            live(boot, signals).await;
            stopped.cancel();
            Ok(())
        },
        serve_grpc(
            grpc,
            api::grpc_routes(chat, tokens),
            tls.clone(),
            readiness.clone(),
            stopped.clone()
        ),
        serve_http(http, web, tls, readiness, stopped.clone()),
    )?;
    Ok(())
}

async fn live(mut boot: Boot, signals: &mut Signals) {
    let force = tokio::select! {
        force = next_ending(&boot.agent, signals) => force,
        force = next_restart(&boot.agent, &mut boot.restarts, |_| true) => force,
    };
    boot.readiness.set(Err(DRAINING.to_owned()));
    let patience = if force { Duration::ZERO } else { boot.agent.config.gateway.drain_timeout };
    tracing::info!(?patience, "draining");
    failpoint!("gateway.before_drain");
    // A plain restart joins this one. An order with a change comes again, to the next boot.
    let is_plain = |order: &RestartOrder| !order.update && order.config_patch.is_empty();
    let drained = tokio::select! {
        // First, so that the coordinator always hears of the drain.
        biased;
        drained = timeout(patience, boot.work.drain()) => drained.is_ok(),
        () = async { while signals.recv().await != Signal::StopNow {} } => false,
        () = async { while !next_restart(&boot.agent, &mut boot.restarts, is_plain).await {} } => false,
    };
    if !drained {
        tracing::info!("marking the turns that are left; the next gateway resumes them");
    }
    boot.leave().await;
}

/// Waits for a signal that ends this boot, and says whether to skip the drain.
async fn next_ending(agent: &Agent, signals: &mut Signals) -> bool {
    loop {
        match signals.recv().await {
            Signal::Stop => return false,
            Signal::StopNow => return true,
            Signal::Reload => match restart::check(&agent.config, "", false) {
                Ok(()) => return false,
                Err(reason) => tracing::error!(reason, "refusing to restart onto this config"),
            },
        }
    }
}

/// Returns, with its `force`, once an order that is `wanted` has been applied.
async fn next_restart(
    agent: &Agent,
    orders: &mut mpsc::Receiver<RestartOrder>,
    wanted: impl Fn(&RestartOrder) -> bool,
) -> bool {
    while let Some(order) = orders.recv().await {
        if wanted(&order) && restart::apply(agent, &order).await {
            return order.force;
        }
    }
    std::future::pending().await
}

async fn import_at_start(agent: Arc<Agent>) {
    loop {
        match import_sentinel(&agent.config).await {
            Ok(None) => return,
            Ok(Some(imported)) => {
                return tracing::info!(imported, "took over OpenClaw's restart sentinel");
            }
            Err(Error::Refused(refused)) if refused.is_retryable() => {
                sleep(Duration::from_millis(100)).await
            }
            Err(error) => return tracing::error!(%error, "left OpenClaw's restart sentinel alone"),
        }
    }
}

/// A patched config has passed its trial once a coordinator has welcomed a boot on it.
async fn confirm_config(agent: Arc<Agent>, readiness: Readiness) {
    if readiness.subscribe().wait_for(Result::is_ok).await.is_ok()
        && let Err(error) = agent.config.confirm()
    {
        tracing::warn!(%error, "cannot mark the config as good");
    }
}
