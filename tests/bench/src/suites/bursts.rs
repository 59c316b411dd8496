//! Much at once: turns in flight, replies in the outbox, and schedules.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use resurgo_proto::AddScheduleRequest;
use tokio::time::{sleep, sleep_until};

use super::{median, report};
use crate::{
    http::Connection,
    load::{millis, post_webhook},
    peer::{Peer, Recovery, Resurgo, SETTLE},
    stand_in::{Receiver, StandIn},
    system::Tree,
    workload::Turn,
};

const IN_FLIGHT: [usize; 2] = [1000, 10_000];
const ROUNDS: usize = 5;
const CHATS: usize = 1000;
const REPLIES_PER_CHAT: usize = 10;
const BACKLOG_GROWS_FOR: Duration = Duration::from_secs(10);
const SCHEDULES: usize = 100_000;
const DUE_AT_ONCE: usize = 1000;
const IDLE_FOR: Duration = Duration::from_secs(10);

pub(crate) async fn run() -> Result<()> {
    in_flight().await?;
    backlog().await?;
    schedules().await
}

async fn in_flight() -> Result<()> {
    let mut rounds = IN_FLIGHT.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (turns, rounds) in IN_FLIGHT.into_iter().zip(&mut rounds) {
            rounds.push(recover(turns).await?);
        }
    }
    for (turns, rounds) in IN_FLIGHT.into_iter().zip(rounds) {
        let what = format!("{turns} turns in flight");
        report(&format!("{what}: memory"), median(rounds.iter().map(|it| it.mib)), "MiB");
        report(&format!("{what}: recovery"), median(rounds.iter().map(|it| it.ms)), "ms");
    }
    Ok(())
}

async fn recover(turns: usize) -> Result<Recovery> {
    let stand_in = StandIn::start()?;
    let mut resurgo = Resurgo::new(&stand_in)?;
    resurgo.boot("first").await?;
    let turn = |client, index| Turn::nth("crash", client, index);
    resurgo.recover(&stand_in.model, turns, turn).await
}

async fn backlog() -> Result<()> {
    let stand_in = StandIn::start()?;
    let mut resurgo = Resurgo::new(&stand_in)?.with_webhook(&stand_in);
    resurgo.boot("first").await?;
    let opens_at = *stand_in.receiver.opens_at.get_or_init(|| Instant::now() + BACKLOG_GROWS_FOR);
    let fill = async |chat: String| {
        let (mut connection, mut replies) =
            (Connection::to(resurgo.cluster.gateway.http).await?, Vec::new());
        for turn in (0..REPLIES_PER_CHAT).map(|number| Turn::of(&chat, number)) {
            replies.push(stand_in.receiver.expect(&turn.id));
            post_webhook(&mut connection, &turn).await?;
        }
        anyhow::Ok(replies)
    };
    fill(Receiver::LIMITED_CHAT.to_owned()).await?;
    let chats = stream::iter(0..CHATS).map(|chat| fill(format!("chat{chat}")));
    let replies = chats.buffer_unordered(64).try_concat().await?;

    sleep_until(opens_at.into()).await;
    let processes = resurgo.processes()?;
    report("A backlog of 10,000 replies: memory before it drains", processes.memory_mib(), "MiB");
    let (_, peak) = processes.peak_mib(async { Ok(try_join_all(replies).await?) }).await?;
    report("A backlog of 10,000 replies: the most while it drains", peak, "MiB");
    report("A backlog of 10,000 replies: drained in", millis(opens_at.elapsed()), "ms");
    Ok(())
}

async fn schedules() -> Result<()> {
    let stand_in = StandIn::start()?;
    let mut resurgo = Resurgo::new(&stand_in)?;
    resurgo.boot("first").await?;
    let admin = resurgo.cluster.admin();
    let add = async |prefix: &str, count: usize, timing: AddScheduleRequest| {
        let requests = stream::iter(0..count).map(|number| {
            let Turn { session, text, .. } = Turn::nth(prefix, number, 0);
            let request = AddScheduleRequest { session, message: text, ..timing.clone() };
            let mut admin = admin.clone();
            async move { admin.add_schedule(request).await.map(drop) }
        });
        requests.buffer_unordered(256).try_collect::<()>().await
    };
    add("yearly", SCHEDULES, AddScheduleRequest { every: "365d".into(), ..Default::default() })
        .await?;

    sleep(SETTLE).await;
    let coordinator = Tree::of([resurgo.cluster.coordinator.pid()?]);
    let before = coordinator.cpu_seconds();
    sleep(IDLE_FOR).await;
    let share = (coordinator.cpu_seconds() - before) / IDLE_FOR.as_secs_f64();
    report("100,000 schedules: an idle coordinator uses", share * 100.0, "% of a core");
    report("100,000 schedules: and", coordinator.memory_mib(), "MiB");

    let now = (Timestamp::now(), Instant::now());
    let at = Timestamp::from_second(now.0.as_second() + 3)?;
    let due = now.1 + at.duration_since(now.0).unsigned_abs();
    stand_in.model.hang();
    add("due", DUE_AT_ONCE, AddScheduleRequest { at: at.to_string(), ..Default::default() })
        .await?;
    let last = stand_in.model.held(DUE_AT_ONCE).await?;
    report("1,000 due in one second: the last is at the model after", millis(last - due), "ms");
    Ok(())
}
