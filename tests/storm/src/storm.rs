//! Users keep sending errands while the weather strikes; then comes a calm, and the audit.

use std::{fmt, iter, ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use futures::{
    FutureExt,
    future::{try_join, try_join_all, try_join4},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use resurgo_proto::{AddScheduleRequest, ChangeScheduleRequest, ScheduleChange};
use resurgo_sim::Invariant;
use resurgo_test_support::{cluster::Node, platforms::Kind, postgres::Postgres, wait::eventually};
use tokio::time::Instant;
use tonic::{Code, Status};

use crate::{
    Audit, Errand, Setting, World,
    weather::{COORDINATOR_LIFE, GATEWAY_LIFE, LEASE, RECONNECT_GRACE, Weather},
    world::JOB_INTERVAL_MS,
};

const USERS: usize = 12;
const PLATFORMS: [Kind; 4] = [Kind::Telegram, Kind::Slack, Kind::Matrix, Kind::Webhook];
/// A chat is reset after each conversation, which would end any child that was still running.
const CHAT_ERRANDS: [Errand; 5] =
    [Errand::Talk, Errand::List, Errand::Edit, Errand::Pay, Errand::Speak];
const ERRANDS_A_CONVERSATION: Range<usize> = 1..6;
const SLOWEST_ANSWER: Duration = Duration::from_millis(120);

/// Kills, pauses and drains real Resurgo processes under a mixed load, and audits the outcome.
///
/// RESURGO_BIN names the binary. The exit status is 1 if a promise was broken.
#[derive(Clone, Copy, Debug, Parser)]
pub struct Storm {
    /// Decides each process's signals and each user's errands, but not how they interleave
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How many SIGKILLs to send. SIGSTOP and SIGTERM come on top
    #[arg(long, default_value_t = 100)]
    pub kills: u32,
    #[arg(long, value_enum, default_value_t = Database::Sqlite)]
    pub database: Database,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Database {
    /// One coordinator
    Sqlite,
    /// A leader and a standby, on a server that is started for the storm
    Postgres,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub kills: u32,
    pub pauses: u32,
    pub drains: u32,
    pub elapsed: Duration,
    pub audit: Audit,
}

impl Storm {
    pub async fn run(self) -> Result<Report> {
        let postgres = (self.database == Database::Postgres).then(Postgres::start).transpose()?;
        let world = World::new(Setting {
            database_url: postgres.as_ref().map(Postgres::database).transpose()?,
            platforms: PLATFORMS.into(),
            hook: true,
            slowest_answer: SLOWEST_ANSWER,
            ..Setting::default()
        })
        .await?;
        let cluster = &world.cluster;
        let standby = postgres.as_ref().map(|_| cluster.another_coordinator("standby"));
        let second = cluster.another_gateway("b");
        let coordinators = Vec::from_iter(iter::once(&cluster.coordinator).chain(&standby));
        let gateways = [&cluster.gateway, &second];
        let urls = Vec::from_iter(coordinators.iter().map(|node| node.url()));
        cluster.set_env("RESURGO_GATEWAY__COORDINATOR_URL", urls.join(","));
        for (key, length) in [
            ("RECOVERY__LEASE", LEASE),
            ("COORDINATOR__LEADER_LEASE", LEASE),
            ("RECOVERY__RECONNECT_GRACE", RECONNECT_GRACE),
        ] {
            cluster.set_env(&format!("RESURGO_{key}"), format!("{}ms", length.as_millis()));
        }
        let nodes = || coordinators.iter().chain(&gateways);
        for node in nodes() {
            node.start().await?;
        }
        world.model.release();
        let job = add_recurring_job(&world).await?;

        let (began, weather) = (Instant::now(), Weather::over(&world, self.kills));
        let mut seeds = StdRng::seed_from_u64(self.seed);
        let mut rng = || StdRng::from_rng(&mut seeds);
        let users = (0..USERS).map(|user| call(&world, &weather, gateways, user, rng()));
        let users = try_join_all(users);
        let chats = try_join_all(PLATFORMS.map(|kind| chat(&world, &weather, kind, rng())));
        let on_gateways = try_join_all(gateways.map(|it| weather.strike(it, GATEWAY_LIFE, rng())));
        let on_coordinators =
            try_join_all(coordinators.iter().map(|it| weather.strike(it, COORDINATOR_LIFE, rng())));
        try_join4(users, chats, on_gateways, on_coordinators).await?;

        remove_job(&world, job).await?;
        let audit = world.audit().await?;
        for node in nodes() {
            let log = node.log();
            let panic = log.lines().find(|line| line.contains("panicked"));
            ensure!(panic.is_none(), "{}: {panic:?}", node.name);
            if audit.is_clean() {
                node.forget_log()?;
            }
        }
        Ok(Report {
            kills: weather.kills.into_inner(),
            pauses: weather.pauses.into_inner(),
            drains: weather.drains.into_inner(),
            elapsed: began.elapsed(),
            audit,
        })
    }
}

/// A user of the API. They leave a session that has been tombstoned.
async fn call(
    world: &World,
    weather: &Weather<'_>,
    gateways: [&Node; 2],
    user: usize,
    mut rng: StdRng,
) -> Result<()> {
    for conversation in (0..).take_while(|_| weather.is_raging()) {
        let session = format!("user-{user}-{conversation}");
        for _ in 0..rng.random_range(ERRANDS_A_CONVERSATION) {
            let mut run = || {
                let errand = *Errand::ALL.choose(&mut rng).expect("not empty");
                let gateway = *gateways.choose(&mut rng).expect("not empty");
                world.run(gateway, &session, errand).map(unless_tombstoned)
            };
            // One of the two waits in the session's queue.
            try_join(run(), run()).await?;
        }
    }
    Ok(())
}

fn unless_tombstoned(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| match error.downcast_ref().map(Status::code) {
        Some(Code::FailedPrecondition) => Ok(()),
        _ => Err(error),
    })
}

/// A user of a chat platform.
async fn chat(world: &World, weather: &Weather<'_>, kind: Kind, mut rng: StdRng) -> Result<()> {
    for conversation in (0..).take_while(|_| weather.is_raging()) {
        let mut session = String::new();
        for _ in 0..rng.random_range(ERRANDS_A_CONVERSATION) {
            session = world.say(kind, *CHAT_ERRANDS.choose(&mut rng).expect("not empty")).await?;
        }
        world.cluster.client().ask(&session, "/new", &format!("new-{conversation}")).await?;
    }
    Ok(())
}

async fn add_recurring_job(world: &World) -> Result<String> {
    let (session, message, every) = ("clock".into(), "Tick".into(), format!("{JOB_INTERVAL_MS}ms"));
    let request = AddScheduleRequest { session, message, every, ..AddScheduleRequest::default() };
    let added = world.cluster.admin().add_schedule(request).await?.into_inner();
    let job = added.schedule.context("no schedule")?;
    world.memory().recurring_jobs.push(job.clone());
    Ok(job.schedule_id)
}

async fn remove_job(world: &World, schedule_id: String) -> Result<()> {
    let request = ChangeScheduleRequest { schedule_id, change: ScheduleChange::Remove.into() };
    let remove = async || match world.cluster.admin().change_schedule(request.clone()).await {
        Err(status) if status.code() != Code::NotFound => Err(status.into()),
        _ => Ok(()),
    };
    eventually("the removal of the recurring job", remove).await
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kills, pauses, drains, elapsed, audit } = self;
        let Audit { turns, resumes, effects, resend_notices, tombstones, dead_letters, .. } = audit;
        let (mut lost, mut duplicated, mut stuck, mut other) = (0, 0, 0, audit.failures.len());
        for violation in &audit.violations {
            writeln!(formatter, "{violation}")?;
            match violation.invariant {
                Invariant::InputKept | Invariant::MessageDelivered => lost += 1,
                Invariant::InputStoredOnce
                | Invariant::EffectAtMostOnce
                | Invariant::MessageNotDoubled
                | Invariant::SlotFiresOnce => duplicated += 1,
                Invariant::EverythingEnds => stuck += 1,
                _ => other += 1,
            }
        }
        audit.failures.iter().try_for_each(|reason| writeln!(formatter, "{reason}"))?;
        write!(
            formatter,
            "kills {kills}, pauses {pauses}, drains {drains}, in {elapsed:.0?}\n\
             turns {turns}, resumes {resumes}, unsafe effects {effects}\n\
             resend notices {resend_notices}, tombstones {tombstones}, dead letters {dead_letters}\n\
             lost {lost}, duplicated {duplicated}, stuck {stuck}, other violations {other}"
        )
    }
}
