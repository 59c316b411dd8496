//! The crash-point sweep. A process dies at each failpoint, its successor dies there again while it
//! recovers, and the third must put everything right.
//!
//! `RESURGO_SWEEP=TEXT` sweeps only the cases whose names contain that text.

mod points;

use std::{collections::BTreeSet, env};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream, stream::FuturesUnordered};
use resurgo_proto::{ListTasksRequest, TaskState};
use resurgo_storm::{
    Errand,
    Invariant::{EffectAnnounced, EffectAtMostOnce},
    Setting, World,
};
use resurgo_test_support::{
    cluster::{Node, Signal},
    platforms::{Call, Fault, Kind},
    postgres::Postgres,
    wait::eventually,
};

use self::points::{Action, Case};

const CRASHES: usize = 2;
const CONCURRENT_CASES: usize = 6;

#[tokio::test(flavor = "multi_thread")]
async fn every_crash_point_is_survived_twice() -> Result<()> {
    sweep(None).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_crash_point_is_survived_twice_on_postgres() -> Result<()> {
    sweep(Some(&Postgres::start()?)).await
}

#[tokio::test]
async fn the_audit_sees_a_payment_that_is_repeated() -> Result<()> {
    let world = World::new(Setting::default()).await?;
    // The shop deduplicates nothing, so this is the operator's mistake.
    world.cluster.set_env("RESURGO_MCP__SHOP__REPLAY_SAFE", "pay");
    let case = Case { point: "gateway.after_safe_tool".into(), action: Action::Run(Errand::Pay) };
    crash_and_recover(&world, &case).await?;

    let broken = world.audit().await?.violations.into_iter().map(|violation| violation.invariant);
    assert_eq!(BTreeSet::from_iter(broken), [EffectAnnounced, EffectAtMostOnce].into());
    Ok(())
}

async fn sweep(postgres: Option<&Postgres>) -> Result<()> {
    let only = env::var("RESURGO_SWEEP").unwrap_or_default();
    let mut cases = points::cases();
    cases.retain(|case| case.to_string().contains(&only));
    ensure!(!cases.is_empty(), "no case has {only:?} in its name");
    let outcomes = stream::iter(&cases).map(async |case| {
        let outcome = check(case, postgres).await;
        outcome.err().map(|error| format!("{case}: {error:#}"))
    });
    let outcomes: Vec<_> = outcomes.buffer_unordered(CONCURRENT_CASES).collect().await;
    let failures = Vec::from_iter(outcomes.into_iter().flatten());
    ensure!(
        failures.is_empty(),
        "of {} cases, these failed:\n{}",
        cases.len(),
        failures.join("\n")
    );
    Ok(())
}

async fn check(case: &Case, postgres: Option<&Postgres>) -> Result<()> {
    let world = World::new(Setting {
        database_url: postgres.map(Postgres::database).transpose()?,
        platforms: match case.action {
            Action::Say(kind, _) => vec![kind],
            Action::FailSend(_) => vec![Kind::Telegram],
            _ => Vec::new(),
        },
        hook: case.action == Action::Hook,
        update_fails: case.action == Action::FailUpdate,
        ..Setting::default()
    })
    .await?;
    // Only the failpoint may interrupt a turn, and no turn may run out of attempts.
    for (key, value) in [("LEASE", "10m"), ("RECONNECT_GRACE", "10m"), ("MAX_ATTEMPTS", "9")] {
        world.cluster.set_env(&format!("RESURGO_RECOVERY__{key}"), value);
    }
    crash_and_recover(&world, case).await?;

    let audit = world.audit().await?;
    let loses_nothing = audit.is_clean() && audit.tombstones == 0;
    ensure!(loses_nothing && (audit.resend_notices == 0 || case.may_leave_doubt()), "{audit:#?}");
    let keeps_gateway = !matches!(case.action, Action::KillGateway | Action::Run(Errand::Restart));
    if case.kills_coordinator() && keeps_gateway {
        let refused = case.action == Action::FailSend(Fault::Refuse);
        let unnoticed = audit.resumes == 0 && (refused || audit.dead_letters == 0);
        ensure!(unnoticed, "a coordinator's crash interrupted something: {audit:#?}");
    }
    world.cluster.coordinator.forget_log()?;
    world.cluster.gateway.forget_log()
}

async fn crash_and_recover(world: &World, case: &Case) -> Result<()> {
    let (gateway, coordinator) = (&world.cluster.gateway, &world.cluster.coordinator);
    let (victim, survivor) =
        if case.kills_coordinator() { (coordinator, gateway) } else { (gateway, coordinator) };
    survivor.spawn(&[])?;
    let mut users = FuturesUnordered::new();
    for crash in 1..=CRASHES {
        victim.spawn_failing_at(&case.point)?;
        users.push(provoke(world, case.action, crash));
        let what = format!("crash {crash} at the failpoint");
        let crashed = eventually(&what, async || {
            ensure!(hits(world, victim, case).await? >= crash, "it is never reached");
            Ok(())
        });
        let user_failed = async {
            while users.try_next().await?.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            crashed = crashed => crashed?,
            failed = user_failed => return failed,
        }
        victim.kill().await?;
    }
    victim.spawn(&[])?;
    world.model.release();
    users.try_collect().await.context("after the crashes")
}

/// Does `action` while another turn hangs in the model, so that every crash leaves work behind.
async fn provoke(world: &World, action: Action, crash: usize) -> Result<()> {
    let (gateway, session) = (&world.cluster.gateway, format!("user-{crash}"));
    let lingering = world.send(gateway, &format!("bystander-{crash}"), Errand::Linger).await?;
    // A turn whose hook is cut short never gets as far as the model.
    if action != Action::Hook {
        world.asked(&lingering).await?;
    }
    match action {
        Action::Run(errand) => world.run(gateway, &session, errand).await,
        Action::Hook => world.run(gateway, &session, Errand::Talk).await,
        Action::FailUpdate => world.run(gateway, &session, Errand::Restart).await,
        Action::Say(kind, errand) => {
            // A platform that is polled learns of an acknowledgement only with the next message.
            world.say(kind, errand).await?;
            world.say(kind, Errand::Talk).await.map(drop)
        }
        Action::FailSend(fault) => {
            world.fake(Kind::Telegram).stage().fail(Call::Send, fault, 1);
            world.say(Kind::Telegram, Errand::Talk).await.map(drop)
        }
        Action::KillGateway => {
            gateway.kill().await?;
            gateway.spawn(&[])
        }
        Action::StopGateway => gateway.signal(Signal::TERM),
        Action::DeleteSession => {
            world.run(gateway, &session, Errand::Talk).await?;
            world.delete(&session).await
        }
    }
}

/// How many processes have died at the failpoint. A keeper has no log, but its task tells.
async fn hits(world: &World, victim: &Node, case: &Case) -> Result<usize> {
    if case.kills_keeper() {
        let listed = world.cluster.admin().list_tasks(ListTasksRequest::default()).await?;
        let states = listed.into_inner().tasks.into_iter().map(|task| task.state());
        return Ok(states.filter(|it| matches!(it, TaskState::Lost | TaskState::Failed)).count());
    }
    ensure!(!victim.is_running(), "it is never reached");
    Ok(victim.log().matches(&format!("failpoint {} hit", case.point)).count())
}
