//! Whether a session's stored history costs anything, once the context window is full.

use anyhow::Result;
use resurgo_proto::ListEntriesRequest;

use super::{median, report};
use crate::{
    load::Until,
    peer::{Peer, Resurgo},
    stand_in::StandIn,
    workload::Turn,
};

const SESSION: &str = "long";
/// These nearly fill the default window.
const FILLING_TURNS: usize = 400;
const TIMED_TURNS: usize = 30;
const RECOVERIES: usize = 5;
const SEEDERS: usize = 50;

pub(crate) async fn run() -> Result<()> {
    let stand_in = StandIn::start()?;
    for older_turns in [SEEDERS, 50_000] {
        let mut resurgo = Resurgo::new(&stand_in)?;
        seed(&mut resurgo, older_turns).await?;
        resurgo.boot("second").await?;
        let interface = resurgo.interface();
        let turns_from = |first: usize| move |_, index: usize| Turn::of(SESSION, first + index);
        interface.drive(1, Until::Turns(FILLING_TURNS), turns_from(older_turns)).await?;

        let newest =
            ListEntriesRequest { session: SESSION.into(), newest: true, ..Default::default() };
        let page = resurgo.cluster.client().chat().list_entries(newest).await?.into_inner();
        let of = |what: &str| format!("{} entries: {what}", page.last_number);

        let next = older_turns + FILLING_TURNS;
        let timings = interface.drive(1, Until::Turns(TIMED_TURNS), turns_from(next)).await?;
        report(&of("a turn"), timings.percentile_ms(50), "ms");
        let mut recoveries = Vec::new();
        for number in (next + TIMED_TURNS..).take(RECOVERIES) {
            recoveries.push(resurgo.recover(&stand_in.model, 1, turns_from(number)).await?);
        }
        report(&of("recovery"), median(recoveries.iter().map(|it| it.ms)), "ms");
        report(&of("memory"), median(recoveries.iter().map(|it| it.mib)), "MiB");
        resurgo.time_pages(SESSION).await?;
    }
    Ok(())
}

/// A small window makes these turns cheap.
async fn seed(resurgo: &mut Resurgo, turns: usize) -> Result<()> {
    resurgo.cluster.coordinator.start().await?;
    resurgo.cluster.gateway.spawn(&[("RESURGO_MODEL__CONTEXT_TOKENS", "8000")])?;
    resurgo.first_reply("first").await?;
    let turn = |client, index| Turn::of(SESSION, index * SEEDERS + client);
    resurgo.interface().drive(SEEDERS, Until::Turns(turns / SEEDERS), turn).await?;
    resurgo.kill().await
}
