//! What is written comes back, whatever its text and however much of it there is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use resurgo_core::{
    ids::{DeliveryId, ScheduleId, SentinelId, SessionId, TaskId, TurnId},
    state::{Changes, Delivery, Needs, Phase, Schedule, Sending, Sentinel, Session, Turn},
    state::{TurnState, Wait},
    time::Time,
};
use resurgo_proto::{Setup, TurnStatus, Usage};

use super::{
    assert_same,
    records::{self, AWKWARD, household, households, text, with_gateway},
};
use crate::store::{
    Writer,
    tables::{recoveries, setups, usage},
};

/// Whether the store holds the live records of `changes`, and no others.
async fn assert_holds(writer: &mut Writer<'_>, changes: &Changes) -> Result<()> {
    let mut stored = writer.snapshot().await?;
    stored.sessions.sort_by_key(|session| session.id);
    assert_same(&stored.sessions, &changes.sessions);
    assert_same(&stored.turns, &changes.turns);
    assert_same(&stored.tasks, Vec::from_iter(changes.tasks.values()));
    assert_same(&stored.accounts, Vec::from_iter(changes.accounts.values()));
    assert_same(&stored.gateways, Vec::from_iter(changes.gateways.values().flatten()));
    assert_same(&stored.deliveries, Vec::from_iter(changes.deliveries.values().flatten()));
    assert_same(&stored.schedules, Vec::from_iter(changes.schedules.values().flatten()));
    assert_same(&stored.sentinels, Vec::from_iter(changes.sentinels.values().flatten()));
    assert_eq!(stored.unreadable, []);
    Ok(())
}

pub(super) async fn every_live_record_comes_back_as_it_was_written(
    writer: &mut Writer<'_>,
) -> Result<()> {
    let mut changes = with_gateway(households(1..=7));
    let states = [TurnState::Queued, TurnState::Ready, TurnState::Interrupted].into_iter();
    let states = states.chain([Wait::Approval, Wait::Task, Wait::Send].map(TurnState::Waiting));
    changes.turns.iter_mut().zip(states).for_each(|(turn, state)| turn.state = state);
    writer.commit(&changes).await?;

    assert_holds(writer, &changes).await?;
    for (change, stored) in [(None, 0), (Some(7), 7), (Some(1 << 53), 1 << 53), (None, 1 << 53)] {
        writer.commit(&Changes { reserved_ids: change, ..Changes::default() }).await?;
        assert_eq!(writer.snapshot().await?.reserved_ids, stored);
    }
    let events = recoveries::latest(&mut writer.db, SessionId(7), 10).await?;
    assert_eq!(events, [records::recovery(7).event]);
    Ok(())
}

pub(super) async fn a_rewrite_changes_a_record_and_none_deletes_it(
    writer: &mut Writer<'_>,
) -> Result<()> {
    writer.commit(&with_gateway(households(1..=2))).await?;
    let mut changes = with_gateway(Changes::default());
    changes.gateways.insert(AWKWARD.to_owned(), None);
    changes.accounts.values_mut().for_each(|it| (it.holder, it.cursor) = (None, None));
    for id in 1..=2 {
        let delivery =
            Delivery { state: Sending::Pending, doubt: None, chunk: None, ..records::delivery(id) };
        let schedule = Schedule { next_slot: None, interrupted_runs: 0, ..records::schedule(id) };
        let sentinel = Sentinel { phase: Phase::Done, session: None, ..records::sentinel(id) };
        changes.deliveries.insert(DeliveryId(id), (id == 1).then_some(delivery));
        changes.schedules.insert(ScheduleId(id), (id == 1).then_some(schedule));
        changes.sentinels.insert(SentinelId(id), (id == 1).then_some(sentinel));
        changes.sessions.push(Session { tombstoned: true, archived: 1, ..records::session(id) });
        changes.turns.push(Turn {
            state: TurnState::Ready,
            interruption: None,
            ..records::turn(id)
        });
        changes.tasks.insert(TaskId(id), records::ended_task(id, Time(9)));
    }
    writer.commit(&changes).await?;

    assert_holds(writer, &Changes { tasks: BTreeMap::new(), ..changes }).await?;
    // A row keeps the chunk that it was first written with.
    let needs = Needs { deliveries: BTreeSet::from([1, 2].map(DeliveryId)), ..Needs::default() };
    let chunks =
        Vec::from_iter(writer.load(&needs).await?.deliveries.into_iter().map(|it| it.chunk));
    assert_eq!(chunks, [records::delivery(1).chunk]);
    Ok(())
}

pub(super) async fn a_settled_turn_leaves_the_snapshot_and_keeps_its_key_and_reply(
    writer: &mut Writer<'_>,
) -> Result<()> {
    writer.commit(&household(1)).await?;
    let reply = records::reply(1, 2);
    writer.commit(&Changes { entries: vec![reply.clone()], ..Changes::default() }).await?;
    let mut turn = writer.snapshot().await?.turns.remove(0);
    assert_eq!((turn.progress.last, turn.progress.responses), (2, 1));

    turn.state = TurnState::Settled { status: TurnStatus::Completed, at: Time(9), reply_entry: 2 };
    writer.commit(&Changes { turns: vec![turn], ..Changes::default() }).await?;
    assert!(writer.snapshot().await?.turns.is_empty());

    // Neither the part before a NUL, nor another session's key, is the same key.
    let keys = [(1, text(1)), (1, "<1>".to_owned()), (2, text(1))];
    let needs = Needs {
        keys: BTreeSet::from(keys.map(|(session, key)| (SessionId(session), key))),
        last_replies: BTreeSet::from([SessionId(1)]),
        ..Needs::default()
    };
    let loaded = writer.load(&needs).await?;
    assert_same(
        Vec::from_iter(loaded.receipts.iter().map(|it| Some(&it.key))),
        [records::turn(1).key],
    );
    let [(TurnId(1), report)] = &loaded.reports[..] else { panic!("{:?}", loaded.reports) };
    assert_eq!((report.status(), &report.reply), (TurnStatus::Completed, &text(1)));
    assert_eq!(loaded.last_replies, [reply]);
    Ok(())
}

pub(super) async fn setups_are_stored_once_and_usage_adds_up(
    writer: &mut Writer<'_>,
) -> Result<()> {
    let setup = Setup { hash: vec![0, 1].into(), prompt: text(1), ..Setup::default() };
    let tokens = |times: u64| Usage {
        input_tokens: 5 * times,
        output_tokens: 3 * times,
        cached_tokens: times,
    };
    let changes = Changes {
        setups: vec![setup.clone()],
        usage: BTreeMap::from([1, 2].map(|day| ((Time(day), text(1)), (1, tokens(1))))),
        ..Changes::default()
    };
    for _ in 0..2 {
        writer.commit(&changes).await?;
    }
    assert_eq!(setups::find(&mut writer.db, &setup.hash).await?, Some(setup));
    assert_eq!(setups::find(&mut writer.db, &vec![0].into()).await?, None);
    let [day] = &usage::after(&mut writer.db, Time(1)).await?[..] else { panic!("not one day") };
    assert_eq!((day.day_ms, &day.model, day.calls, day.usage), (2, &text(1), 2, Some(tokens(2))));
    Ok(())
}

pub(super) async fn batches_of_any_size_are_stored_whole(writer: &mut Writer<'_>) -> Result<()> {
    let mut last = 0;
    // Around the edges of the chunks in which rows are sent, and well past the largest.
    for size in [1, 2, 3, 63, 64, 65, 255] {
        writer.commit(&households(last + 1..=last + size)).await?;
        last += size;
    }
    assert_holds(writer, &households(1..=last)).await?;

    let keys = (1..=last).map(|id| (SessionId(id), text(id))).collect();
    let loaded = writer.load(&Needs { keys, ..Needs::default() }).await?;
    assert_eq!([loaded.receipts.len(), loaded.reports.len()], [last as usize; 2]);
    Ok(())
}

pub(super) async fn a_failed_commit_stores_nothing(writer: &mut Writer<'_>) -> Result<()> {
    writer.commit(&household(1)).await?;
    let few = Changes { sessions: vec![records::session(2)], ..Changes::default() };
    for mut changes in [few, households(2..100)] {
        changes.entries.push(records::input(1, 1, "its number is taken".to_owned()));
        assert!(writer.commit(&changes).await.is_err());
        // As the end of the connection would.
        writer.db.script("ROLLBACK").await?;

        let needs = Needs { sessions: BTreeSet::from([text(2).into()]), ..Needs::default() };
        assert!(writer.load(&needs).await?.sessions.is_empty());
        assert_holds(writer, &household(1)).await?;
    }
    Ok(())
}
