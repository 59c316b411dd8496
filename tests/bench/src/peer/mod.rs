//! The systems that are measured, and the two measures of how fast they come up.

mod restate;
mod resurgo;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use resurgo_test_support::wait::{DEADLINE, in_time};
use tokio::time::sleep;

pub(crate) use self::{
    restate::{Restate, Sdk},
    resurgo::Resurgo,
};
use crate::{
    load::{Interface, Until, millis},
    stand_in::Model,
    system::Tree,
    workload::Turn,
};

/// For what a start or a burst leaves behind to end, before the next measure.
pub(crate) const SETTLE: Duration = Duration::from_secs(2);

/// One life of a system's data. Dropping it ends its processes and removes the data.
pub(crate) trait Peer {
    /// Starts the processes, on empty data or after a kill, and does not wait for them.
    fn start(&mut self) -> Result<()>;

    /// Set-up that only the first start needs.
    async fn register(&self) -> Result<()> {
        Ok(())
    }

    async fn kill(&mut self) -> Result<()>;

    fn interface(&self) -> Interface;

    fn processes(&self) -> Result<Tree>;

    /// Milliseconds from the start of the processes to the reply of a turn in `session`.
    async fn boot(&mut self, session: &str) -> Result<f64> {
        let began = Instant::now();
        self.start()?;
        soon(async || self.register().await).await?;
        self.first_reply(session).await?;
        Ok(millis(began.elapsed()))
    }

    async fn first_reply(&self, session: &str) -> Result<Duration> {
        soon(async || self.interface().connect().await?.time(&Turn::of(session, 0)).await).await
    }

    /// Kills everything while the turns of `clients` wait for the model, and starts it again. No
    /// client comes back before the last of them is at the model.
    async fn recover(
        &mut self,
        model: &Model,
        clients: usize,
        turn: impl Fn(usize, usize) -> Turn + Clone + Send + 'static,
    ) -> Result<Recovery> {
        model.hang();
        let (interface, same_turn) = (self.interface(), turn.clone());
        let waiting =
            tokio::spawn(async move { interface.drive(clients, Until::Turns(1), same_turn).await });
        model.held(clients).await?;
        sleep(SETTLE).await;
        let in_flight_mib = self.processes()?.memory_mib();
        self.kill().await?;
        waiting.abort();
        // So that the model lets go of the dead connections.
        model.answer();
        sleep(SETTLE / 10).await;

        model.hang();
        let began = Instant::now();
        self.start()?;
        let ms = millis(model.held(clients).await? - began);
        let recovered_mib = self.processes()?.memory_mib();
        model.answer();
        self.first_reply("after-recovery").await?;
        self.interface().drive(clients, Until::Turns(1), turn).await?;
        Ok(Recovery { ms, mib: in_flight_mib.max(recovered_mib) })
    }
}

pub(crate) struct Recovery {
    pub(crate) ms: f64,
    /// With all turns in flight, before or after the kill.
    pub(crate) mib: f64,
}

/// Tries every millisecond, since the wait is part of a measured time.
async fn soon<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match in_time("its first answer", attempt()).await? {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > DEADLINE => bail!("it did not come up: {error:#}"),
            Err(_) => sleep(Duration::from_millis(1)).await,
        }
    }
}
