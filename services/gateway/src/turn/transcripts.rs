//! The transcripts of the sessions that ran here last, so that their next turns read nothing.

use std::sync::Mutex;

use lru::LruCache;
use prost::Message;
use resurgo_core::{limits::MIB, transcript::Transcript};

use crate::lock;

const SESSIONS: usize = 1024;
const BYTES: usize = 64 * MIB;

#[derive(Default)]
pub(crate) struct Transcripts(Mutex<Cache>);

struct Cache {
    /// By session id, each with its size.
    sessions: LruCache<u64, (Transcript, usize)>,
    bytes: usize,
}

impl Default for Cache {
    fn default() -> Self {
        Self { sessions: LruCache::unbounded(), bytes: 0 }
    }
}

impl Transcripts {
    /// A run has its transcript to itself, and puts it back when it ends.
    pub(super) fn take(&self, session: u64) -> Transcript {
        let mut cache = lock(&self.0);
        let (transcript, bytes) = cache.sessions.pop(&session).unwrap_or_default();
        cache.bytes -= bytes;
        transcript
    }

    pub(super) fn put(&self, session: u64, transcript: Transcript) {
        let entries = transcript.entries();
        let bytes = size_of_val(entries) + entries.iter().map(Message::encoded_len).sum::<usize>();
        let mut cache = lock(&self.0);
        let replaced = cache.sessions.put(session, (transcript, bytes));
        cache.bytes = cache.bytes + bytes - replaced.map_or(0, |(_, bytes)| bytes);
        while cache.sessions.len() > SESSIONS || cache.bytes > BYTES {
            let Some((_, (_, bytes))) = cache.sessions.pop_lru() else { break };
            cache.bytes -= bytes;
        }
    }

    pub(crate) fn clear(&self) {
        *lock(&self.0) = Cache::default();
    }
}
