//! What a turn says and what it must get back.
//!
//! A text starts with `bench-turn=ID;`. The model's reply names the last such id in its request,
//! and how many texts and replies came before it. So a right reply shows that the model was called
//! for this turn, with the session's whole history.

pub(crate) const TURN_MARKER: &str = "bench-turn=";
pub(crate) const REPLY_MARKER: &str = "bench-reply=";

const TURNS_PER_SESSION: usize = 10;
const TEXT_BYTES: usize = 200;
const REPLY_BYTES: usize = 400;

pub(crate) struct Turn {
    pub(crate) session: String,
    /// Also the idempotency key.
    pub(crate) id: String,
    pub(crate) text: String,
    /// How the reply must begin.
    pub(crate) expected: String,
}

impl Turn {
    /// A client's turn number `index`. The same arguments give the same key and text again.
    pub(crate) fn nth(prefix: &str, client: usize, index: usize) -> Self {
        let earlier = index % TURNS_PER_SESSION;
        let turn = Self::of(&format!("{prefix}-{client}-{}", index / TURNS_PER_SESSION), earlier);
        Self { expected: reply(&turn.id, earlier + 1, earlier), ..turn }
    }

    /// A turn in a session whose history may have been summarised.
    pub(crate) fn of(session: &str, number: usize) -> Self {
        let id = format!("{session}-{number}");
        Self {
            session: session.to_owned(),
            text: padded(format!("{TURN_MARKER}{id}; "), TEXT_BYTES),
            expected: format!("{REPLY_MARKER}{id};"),
            id,
        }
    }

    pub(crate) fn is_answered_by(&self, reply: &str) -> bool {
        reply.starts_with(&self.expected)
    }
}

pub(crate) fn reply(id: &str, texts: usize, replies: usize) -> String {
    padded(format!("{REPLY_MARKER}{id}; saw {texts} texts and {replies} replies "), REPLY_BYTES)
}

pub(crate) fn padded(start: String, bytes: usize) -> String {
    let filler = "x".repeat(bytes.saturating_sub(start.len()));
    start + &filler
}
