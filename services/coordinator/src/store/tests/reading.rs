//! Pages of transcripts and of lists.

use anyhow::{Context, Result};
use resurgo_core::{
    limits::MIB,
    state::{Changes, Needs, Sending, Session, TurnState},
    time::Time,
};
use resurgo_proto::{ListEntriesRequest, SessionState};

use super::records::{self, households, text};
use crate::store::{
    Writer,
    tables::{Page, deliveries, entries::Transcript, sessions, tasks},
};

/// The numbers of the entries on a page of the session 1, and whether there are more.
async fn page(
    writer: &mut Writer<'_>,
    range: ListEntriesRequest,
    size: u32,
) -> Result<(Vec<u64>, bool)> {
    let transcript = Transcript::find(&mut writer.db, &text(1)).await?.context("no session")?;
    let page = transcript.page(&mut writer.db, &range, size).await?;
    Ok((page.entries.iter().map(|entry| entry.number).collect(), page.more))
}

fn transcript(archived: u64, entries: u64, text: &str) -> Changes {
    Changes {
        sessions: vec![Session { archived, ..records::session(1) }],
        entries: (1..=entries).map(|number| records::input(1, number, text.to_owned())).collect(),
        ..Changes::default()
    }
}

pub(super) async fn a_transcript_is_paged_from_either_end(writer: &mut Writer<'_>) -> Result<()> {
    writer.commit(&transcript(2, 9, "hello")).await?;
    let all = ListEntriesRequest::default;
    for (range, numbers, more) in [
        (all(), &[3, 4, 5][..], true),
        (ListEntriesRequest { include_archived: true, ..all() }, &[1, 2, 3], true),
        (ListEntriesRequest { after: 6, ..all() }, &[7, 8, 9], false),
        (ListEntriesRequest { after: 4, before: 7, ..all() }, &[5, 6], false),
        (ListEntriesRequest { newest: true, ..all() }, &[7, 8, 9], true),
        (ListEntriesRequest { newest: true, before: 5, ..all() }, &[3, 4], false),
        (ListEntriesRequest { after: u64::MAX, ..all() }, &[], false),
        (ListEntriesRequest { after: 7, before: 2, ..all() }, &[], false),
    ] {
        assert_eq!(page(writer, range.clone(), 3).await?, (numbers.to_vec(), more), "{range:?}");
    }
    assert!(Transcript::find(&mut writer.db, "<1>").await?.is_none());
    Ok(())
}

pub(super) async fn a_page_ends_at_its_byte_limit(writer: &mut Writer<'_>) -> Result<()> {
    writer.commit(&transcript(0, 4, &"\0".repeat(MIB))).await?;
    for (newest, numbers) in [(false, vec![1, 2]), (true, vec![3, 4])] {
        let range = ListEntriesRequest { newest, ..ListEntriesRequest::default() };
        assert_eq!(page(writer, range, 100).await?, (numbers, true));
    }
    Ok(())
}

/// Follows a list in pages of four. It gives each row's place and its session.
async fn walk<Id: Copy>(
    mut list: impl AsyncFnMut(Page<Id>) -> Result<Vec<(Id, String)>>,
) -> Result<Vec<String>> {
    let (mut sessions, mut before) = (Vec::new(), None);
    loop {
        let rows = list(Page { before, size: 4 }).await?;
        assert!(rows.len() <= 4);
        let Some((last, _)) = rows.last() else { return Ok(sessions) };
        before = Some(*last);
        sessions.extend(rows.into_iter().map(|(_, session)| session));
    }
}

async fn sessions_in(writer: &mut Writer<'_>, state: SessionState) -> Result<Vec<String>> {
    walk(async |page| {
        let rows = sessions::list(&mut writer.db, state, page).await?;
        Ok(rows.into_iter().map(|(place, info)| (place, info.session)).collect())
    })
    .await
}

pub(super) async fn lists_are_paged_newest_first_with_no_gap_or_repeat(
    writer: &mut Writer<'_>,
) -> Result<()> {
    let mut changes = households(1..=10);
    changes.deliveries.values_mut().flatten().step_by(2).for_each(|it| it.state = Sending::Dead);
    writer.commit(&changes).await?;
    let all = Vec::from_iter((1..=10).rev().map(text));

    // All were active in the same instant.
    assert_eq!(sessions_in(writer, SessionState::Unspecified).await?, all);
    let tasks = walk(async |page| {
        let rows = tasks::list(&mut writer.db, None, page).await?.into_iter();
        rows.map(|info| Ok((info.task_id.parse()?, info.session))).collect()
    });
    assert_eq!(tasks.await?, all);
    for (only_dead, expected) in [(false, all), (true, [9, 7, 5, 3, 1].map(text).into())] {
        let deliveries = walk(async |page| {
            let rows = deliveries::list(&mut writer.db, only_dead, page).await?.into_iter();
            rows.map(|info| Ok((info.delivery_id.parse()?, info.session))).collect()
        });
        assert_eq!(deliveries.await?, expected);
    }
    Ok(())
}

pub(super) async fn sessions_are_listed_by_state(writer: &mut Writer<'_>) -> Result<()> {
    let mut changes = households(1..=9);
    changes.turns.truncate(7);
    changes.turns[0].state = TurnState::Interrupted;
    changes.sessions[1].active_at = Time(100);
    changes.sessions[8].tombstoned = true;
    writer.commit(&changes).await?;

    for (state, ids) in [
        (SessionState::Interrupted, &[1][..]),
        (SessionState::Running, &[2, 7, 6, 5, 4, 3]),
        (SessionState::Idle, &[8]),
        (SessionState::Tombstoned, &[9]),
        (SessionState::Waiting, &[]),
    ] {
        let expected = Vec::from_iter(ids.iter().copied().map(text));
        assert_eq!(sessions_in(writer, state).await?, expected, "{state:?}");
    }
    Ok(())
}

pub(super) async fn sessions_are_found_by_their_parent(writer: &mut Writer<'_>) -> Result<()> {
    writer.commit(&households(1..=7)).await?;
    let needs = Needs { children: ["parent-2".into()].into(), ..Needs::default() };
    let mut found = Vec::from_iter(writer.load(&needs).await?.sessions.iter().map(|it| it.id.0));
    found.sort_unstable();
    assert_eq!(found, [4, 5]);
    Ok(())
}
