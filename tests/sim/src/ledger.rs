//! What a test saw, as plain data. Fill in what the test can see, then call [`Ledger::violations`].
//!
//! Do so once everything has had time to settle. A list that is left empty is not judged.

use std::{
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use resurgo_proto::{Claim, Entry};

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Every session that `accepted` or `expected` names must be here.
    pub transcripts: Vec<Transcript>,
    pub accepted: Vec<Accepted>,
    pub effects: Vec<Effect>,
    pub requests: Vec<ModelRequest>,
    /// In the order of their commits.
    pub ownership: Vec<Ownership>,
    /// The turn and epoch of each dispatch that a gateway began to run.
    pub starts: Vec<(u64, u64)>,
    /// In the order of their commits.
    pub attempts: Vec<Attempt>,
    pub authority: Vec<Authority>,
    /// In the order in which they were queued.
    pub owed: Vec<Owed>,
    /// The keys of the messages that chats really show, in order.
    pub posted: Vec<String>,
    pub expected: Vec<Expected>,
    /// The schedule and the slot of each run.
    pub slots: Vec<(u64, i64)>,
    /// Any other work that has not ended, in words.
    pub unfinished: Vec<String>,
}

/// All that is stored of a session, archived entries included.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    pub session: String,
    pub entries: Vec<Entry>,
    /// The newest entry at each time that an operator reset the session.
    pub resets: Vec<u64>,
    /// An operator deleted the session, and this is what it held until then.
    pub deleted: bool,
}

/// Input that was acknowledged, to a client or to a chat platform.
#[derive(Clone, Debug, Default)]
pub struct Accepted {
    pub session: String,
    /// Unique in its session, unless it is a command.
    pub text: String,
    /// Its idempotency key, or empty. Every acknowledgement of one key must name one turn.
    pub key: String,
    /// The turn that the acknowledgement named, if it named one.
    pub turn_id: Option<String>,
}

/// One execution of something that is not safe to repeat.
#[derive(Clone, Debug)]
pub struct Effect {
    /// The call id, or anything else that is the same for a repeat and for nothing else.
    pub id: String,
    /// Its intent was in the store when it began.
    pub announced: bool,
    /// Its requester could use the tool, and any approval that it needed had been given.
    pub permitted: bool,
}

#[derive(Clone, Debug)]
pub struct ModelRequest {
    /// The same for requests that must extend one another: it changes on `/new` and compaction.
    pub conversation: Digest,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    User(Digest),
    Assistant { text: Digest, calls: Vec<Digest> },
    Result { call: Digest, output: Digest },
}

/// Stands for content of which only equality matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(u64);

impl Digest {
    pub fn of(content: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(content))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Dispatched(Owner),
    /// The coordinator took a write.
    Wrote(Owner),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub turn: u64,
    pub epoch: u64,
    pub boot: u64,
}

/// One dispatch of an interrupted turn.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub turn: u64,
    pub epoch: u64,
    pub dispatch: u64,
    /// How many model responses and tool results the turn had: attempts of one cycle agree in it.
    pub progress: usize,
    /// How many attempts of the cycle were stored as charged when it went out.
    pub charged: u32,
    /// The most that a cycle may be charged.
    pub limit: u32,
    pub refunded: bool,
}

/// The claim under which a turn ran, and that of the input from which it descends.
#[derive(Clone, Debug)]
pub struct Authority {
    pub granted: Arc<Claim>,
    pub used: Arc<Claim>,
}

/// A message that a chat should get.
#[derive(Clone, Debug, Default)]
pub struct Owed {
    /// Unique: its delivery id or its text.
    pub key: String,
    pub chat: String,
    /// It was visibly given up or withdrawn, so it may be missing or late.
    pub excused: bool,
    /// How many more copies are allowed: a warning gets two tries, and an operator's retry starts over.
    pub repeats: usize,
}

/// Input that the system owes a session exactly once: a task's result or a continuation.
#[derive(Clone, Debug)]
pub struct Expected {
    pub session: String,
    /// What its text starts with.
    pub prefix: String,
}
