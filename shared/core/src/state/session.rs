//! A conversation.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use crate::{
    ids::{SessionId, SessionKey, TaskId, TurnId},
    time::Time,
};

/// Beyond this many keys, the store is asked about each new one.
const REMEMBERED_KEYS: usize = 64;

#[derive(Clone, Debug)]
pub struct Session {
    pub id: SessionId,
    pub key: SessionKey,
    /// It was made with the `chat` role, which may therefore use it.
    pub open_to_chat: bool,
    /// The session whose subagent or schedule runs in this one, and with which it is erased.
    pub parent: Option<SessionKey>,
    pub created_at: Time,
    /// Updated at most once a minute, so that most turns do not rewrite the row.
    pub active_at: Time,
    /// Entries up to this number belong to conversations that `/new` has archived.
    pub archived: u64,
    /// The model needs no entry with a lower number.
    pub floor: u64,
    /// Work with a lower id than this began before the last reset.
    pub reset_id: u64,
    pub tombstoned: bool,
    /// Its chat has been told that messages are being refused.
    pub reminded: bool,
    /// Not stored: the store finds it among the entries.
    pub last_entry: u64,
    /// Not stored: the core rebuilds it.
    pub work: SessionWork,
}

/// What goes on in a session right now.
#[derive(Clone, Debug, Default)]
pub struct SessionWork {
    /// Unsettled turns, in order. Only the first is ever past its queue.
    pub(crate) turns: VecDeque<TurnId>,
    /// The live commands and subagents that it has started.
    pub(crate) tasks: Vec<TaskId>,
    /// The subagent or cron task that runs in it.
    pub(crate) run: Option<TaskId>,
    /// Hashes of every key that it has ever had, if they are few and all known.
    keys: Option<Vec<u64>>,
}

impl Session {
    pub(crate) fn new(id: SessionId, key: SessionKey, open_to_chat: bool, now: Time) -> Self {
        Self {
            id,
            key,
            open_to_chat,
            parent: None,
            created_at: now,
            active_at: now,
            archived: 0,
            floor: 1,
            reset_id: 0,
            tombstoned: false,
            reminded: false,
            last_entry: 0,
            work: SessionWork { keys: Some(Vec::new()), ..SessionWork::default() },
        }
    }

    pub(crate) fn may_have_key(&self, key: &str) -> bool {
        self.work.keys.as_ref().is_none_or(|keys| keys.contains(&hash(key)))
    }

    pub(crate) fn remember_key(&mut self, key: &str) {
        self.work.keys.take_if(|keys| keys.len() == REMEMBERED_KEYS);
        if let Some(keys) = &mut self.work.keys {
            keys.push(hash(key));
        }
    }
}

fn hash(key: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
}
