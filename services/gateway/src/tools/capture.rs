//! Bounded capture of output that may never end.

use std::sync::Mutex;

use resurgo_core::limits::{KIB, TOOL_OUTPUT_BYTES, clip};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::lock;

/// Keeps the start and the end of what it is given.
#[derive(Debug)]
pub(super) struct Capture {
    /// How much of each end is kept.
    half: usize,
    bytes: Vec<u8>,
    total: u64,
}

impl Capture {
    pub(super) fn new(limit: usize) -> Self {
        Self { half: limit / 2, bytes: Vec::new(), total: 0 }
    }

    /// As much as a tool may return, less room for remarks.
    pub(super) fn for_tool() -> Self {
        Self::new(TOOL_OUTPUT_BYTES - KIB)
    }

    /// Enough to explain an error.
    pub(super) fn for_diagnosis() -> Self {
        Self::new(KIB)
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.bytes.extend_from_slice(bytes);
        // The slack spares most pushes the copying, and leaves `text` a middle to cut out.
        if self.bytes.len() > 6 * self.half {
            self.bytes.drain(2 * self.half..self.bytes.len() - 2 * self.half);
        }
    }

    /// Reads `source` to its end. What has come so far can be looked at meanwhile.
    pub(super) async fn drain(capture: &Mutex<Self>, mut source: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; 8 * KIB];
        while let Ok(count @ 1..) = source.read(&mut buffer).await {
            lock(capture).push(&buffer[..count]);
        }
    }

    pub(super) fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        if text.len() <= 2 * self.half {
            return text.into_owned();
        }
        let head = clip(&text, self.half);
        let tail = &text[text.ceil_char_boundary(text.len() - self.half)..];
        format!("{head}\n[The middle is cut; the output had {} bytes.]\n{tail}", self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_output_is_kept_whole_even_if_a_character_arrives_in_pieces() {
        let mut capture = Capture::for_tool();
        "né".bytes().for_each(|byte| capture.push(&[byte]));
        assert_eq!(capture.text(), "né");
    }

    #[test]
    fn a_flood_of_any_bytes_keeps_both_ends_within_the_limit() {
        let mut capture = Capture::for_tool();
        capture.push(b"first");
        (0..1000).for_each(|_| capture.push(&[0xff; 5000]));
        capture.push(b"last");
        let text = capture.text();
        assert!(text.starts_with("first") && text.ends_with("last"));
        assert!(text.contains("had 5000009 bytes") && text.len() < TOOL_OUTPUT_BYTES);
        assert!(capture.bytes.len() < 3 * TOOL_OUTPUT_BYTES);
    }
}
