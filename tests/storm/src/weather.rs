//! The signals. Each process is struck on a seeded schedule of its own, so outages overlap.

use std::{
    ops::Range,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use rand::{RngExt, rngs::StdRng};
use resurgo_test_support::{
    cluster::{Node, Signal},
    wait::until,
};
use tokio::time::{sleep, timeout};

use crate::World;

/// Of gateways and of leading coordinators. Short, so that pauses and outages outlast it.
pub(crate) const LEASE: Duration = Duration::from_millis(800);
pub(crate) const RECONNECT_GRACE: Duration = Duration::from_millis(150);

/// In milliseconds, like the ranges below: how long a process serves before it is struck.
pub(crate) const GATEWAY_LIFE: Range<u64> = 0..700;
pub(crate) const COORDINATOR_LIFE: Range<u64> = 0..3000;
const START_UP: Range<u64> = 0..50;
const OUTAGE: Range<u64> = 0..300;
const PAUSE: Range<u64> = 100..1400;
const DRAIN: Range<u64> = 0..600;

/// How many answers the users get, at least, while a process serves.
const ANSWERS: Range<usize> = 0..30;
const LONGEST_LULL: Duration = Duration::from_secs(4);

pub(crate) struct Weather<'a> {
    world: &'a World,
    wanted_kills: u32,
    pub(crate) kills: AtomicU32,
    pub(crate) pauses: AtomicU32,
    pub(crate) drains: AtomicU32,
}

impl<'a> Weather<'a> {
    pub(crate) fn over(world: &'a World, wanted_kills: u32) -> Self {
        let (kills, pauses, drains) = Default::default();
        Self { world, wanted_kills, kills, pauses, drains }
    }

    pub(crate) fn is_raging(&self) -> bool {
        self.kills.load(Ordering::Relaxed) < self.wanted_kills
    }

    /// Strikes a running node until the kills are done, and leaves it ready.
    pub(crate) async fn strike(
        &self,
        node: &Node,
        life: Range<u64>,
        mut rng: StdRng,
    ) -> Result<()> {
        while self.is_raging() {
            let (roll, answers) = (rng.random_range(0..100), rng.random_range(ANSWERS));
            let mut span = |range| Duration::from_millis(rng.random_range(range));
            if roll < 10 {
                sleep(span(START_UP)).await;
            } else {
                node.ready().await?;
                tokio::join!(sleep(span(life.clone())), self.let_users_get(answers));
            }
            ensure!(node.is_running(), "{} ended by itself", node.name);
            match roll {
                ..80 => self.kill(node).await?,
                80..90 => self.pause(node, span(PAUSE)).await?,
                _ => self.drain(node, span(DRAIN)).await?,
            }
            // Half of the successors come at once, and the others may miss the grace.
            let outage = span(OUTAGE) * (roll % 2);
            if !node.is_running() {
                sleep(outage).await;
                node.spawn(&[])?;
            }
        }
        node.ready().await
    }

    /// Keeps a slow machine from spending the whole storm on starting processes.
    async fn let_users_get(&self, answers: usize) {
        let so_far = || self.world.memory().accepted.len();
        let enough = so_far() + answers;
        drop(timeout(LONGEST_LULL, until("answers", || so_far() >= enough)).await);
    }

    async fn kill(&self, node: &Node) -> Result<()> {
        let next = |kills| (kills < self.wanted_kills).then_some(kills + 1);
        match self.kills.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next) {
            Ok(_) => node.kill().await,
            Err(_) => Ok(()),
        }
    }

    async fn pause(&self, node: &Node, length: Duration) -> Result<()> {
        self.pauses.fetch_add(1, Ordering::Relaxed);
        node.signal(Signal::STOP)?;
        sleep(length).await;
        node.signal(Signal::CONT)
    }

    /// As an impatient supervisor does it. Its SIGKILL is not counted among the kills.
    async fn drain(&self, node: &Node, patience: Duration) -> Result<()> {
        self.drains.fetch_add(1, Ordering::Relaxed);
        node.signal(Signal::TERM)?;
        drop(timeout(patience, node.exited()).await);
        node.kill().await
    }
}
