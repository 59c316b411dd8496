//! A turn through each interface.

use anyhow::Result;

use super::{median, report};
use crate::{
    load::{Interface, Until},
    peer::{Peer, Resurgo},
    stand_in::StandIn,
};

const WINDOW: Until = Until::Seconds(3);
const ROUNDS: usize = 3;

pub(crate) async fn run() -> Result<()> {
    let stand_in = StandIn::start()?;
    let mut resurgo = Resurgo::new(&stand_in)?.with_webhook(&stand_in);
    resurgo.boot("first").await?;

    let address = resurgo.cluster.gateway.http;
    throughput([
        ("gRPC", resurgo.interface()),
        ("HTTP", Interface::OpenAi { address, stream: false }),
        ("HTTP-streaming", Interface::OpenAi { address, stream: true }),
        ("webhook", Interface::Webhook(address, stand_in.clone())),
    ])
    .await
}

async fn throughput<const N: usize>(interfaces: [(&str, Interface); N]) -> Result<()> {
    let mut rates = [[0.0; ROUNDS]; N];
    for round in 0..ROUNDS {
        for ((name, interface), rates) in interfaces.iter().zip(&mut rates) {
            rates[round] =
                interface.load(&format!("{name}{round}"), 64, WINDOW).await?.per_second();
        }
    }
    for ((name, interface), rates) in interfaces.iter().zip(rates) {
        report(&format!("{name}, 64 sessions"), median(rates), "turns a second");
        let one = interface.load(&format!("{name}-alone"), 1, Until::Turns(1000)).await?;
        report(&format!("{name}, one client"), one.percentile_ms(50), "ms");
    }
    Ok(())
}
