//! The gateway as a service: serve until told to stop or restart, then drain and leave.

use std::{pin::pin, sync::Arc, time::Duration};

use resurgo_service::{
    auth::Tokens,
    config::Config,
    failpoint,
    readiness::Readiness,
    serve::{bind, serve_grpc, serve_http},
    signals::{Signal, Signals},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    DRAINING, Error, Exit,
    agent::Agent,
    api::{self, Chat},
    boot::Boot,
    import_sentinel, restart, web,
};

/// Serves until a signal or a restart order, and returns once it has drained and said goodbye.
pub async fn run(config: Config) -> Result<Exit, Error> {
    let signals = Signals::listen().map_err(Error::Signals)?;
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
    let (exit, (), ()) = tokio::try_join!(
        async {
            let exit = live(boot, signals).await;
            stopped.cancel();
            Ok(exit)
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
    Ok(exit)
}

async fn live(mut boot: Boot, mut signals: Signals) -> Exit {
    let (mut exit, force) = tokio::select! {
        ending = next_ending(&boot.agent, &mut signals) => ending,
        force = obey_restart_orders(&boot.agent, &mut boot.restarts) => (Exit::Restart, force),
    };
    boot.readiness.set(Err(DRAINING.to_owned()));
    let patience = if force { Duration::ZERO } else { boot.agent.config.gateway.drain_timeout };
    tracing::info!(?patience, "draining");
    failpoint!("gateway.before_drain");
    {
        let mut drained = pin!(timeout(patience, boot.work.drain()));
        loop {
            tokio::select! {
                _ = &mut drained => break,
                signal = signals.recv() => match signal {
                    Signal::Stop => exit = Exit::Stop,
                    Signal::StopNow => break,
                    Signal::Reload => {}
                },
            }
        }
    }
    boot.leave().await;
    exit
}

/// How to exit, and whether to skip the drain.
async fn next_ending(agent: &Agent, signals: &mut Signals) -> (Exit, bool) {
    loop {
        match signals.recv().await {
            Signal::Stop => return (Exit::Stop, false),
            Signal::StopNow => return (Exit::Stop, true),
            Signal::Reload => match restart::check(&agent.config, "", false) {
                Ok(()) => return (Exit::Restart, false),
                Err(reason) => tracing::error!(reason, "refusing to restart onto this config"),
            },
        }
    }
}

/// Returns, with its `force`, once an order has been applied.
async fn obey_restart_orders(
    agent: &Agent,
    orders: &mut tokio::sync::mpsc::Receiver<resurgo_proto::RestartOrder>,
) -> bool {
    while let Some(order) = orders.recv().await {
        if restart::apply(agent, &order).await {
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
