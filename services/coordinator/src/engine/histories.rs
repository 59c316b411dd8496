//! Puts short histories into the dispatches of a recovery.
//!
//! After a crash a gateway has nothing cached, and one read for each of thousands of turns would
//! be most of the recovery's time. It still reads whatever a dispatch lacks.

use std::ops::RangeInclusive;

use prost::Message;
use resurgo_core::{
    coordinator::Action,
    ids::SessionId,
    limits::{KIB, MIB},
};
use resurgo_proto::{Dispatch, directive::Body};

use crate::store::{Connection, Result, tables::entries};

/// For a longer history, or a larger entry, a read of its own costs little beside the data.
const ENTRIES: u64 = 32;
const ENTRY_BYTES: usize = 8 * KIB;
/// The writer waits for these reads, so a batch stops once it has this much.
const BATCH_BYTES: usize = 16 * MIB;
const SESSIONS_AT_ONCE: usize = 64;

pub(super) async fn attach(db: &mut Connection, actions: &mut [Action]) -> Result<()> {
    let mut dispatches = Vec::from_iter(actions.iter_mut().filter_map(short_recovery));
    let mut bytes = 0;
    for dispatches in dispatches.chunks_mut(SESSIONS_AT_ONCE) {
        let wanted = dispatches.iter().map(|it| (SessionId(it.session_id), history(it))).collect();
        let mut found = entries::small_ones(db, wanted, ENTRY_BYTES).await?;
        for dispatch in dispatches {
            let entries = found.remove(&SessionId(dispatch.session_id)).unwrap_or_default();
            bytes += entries.iter().map(Message::encoded_len).sum::<usize>();
            if entries.iter().map(|entry| entry.number).eq(history(dispatch)) {
                dispatch.entries = entries;
            }
        }
        if bytes > BATCH_BYTES {
            break;
        }
    }
    Ok(())
}

fn short_recovery(action: &mut Action) -> Option<&mut Dispatch> {
    let Action::Direct(_, Body::Dispatch(dispatch)) = action else { return None };
    (dispatch.attempt > 0 && dispatch.newest < dispatch.floor + ENTRIES).then_some(dispatch)
}

fn history(dispatch: &Dispatch) -> RangeInclusive<u64> {
    dispatch.floor.max(1)..=dispatch.newest
}
