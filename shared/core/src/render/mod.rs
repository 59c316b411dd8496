//! Turns the agent's Markdown into messages that a chat platform accepts.
//!
//! The Markdown is flattened into [`spans`] of marked text, which [`pack`] writes in the
//! platform's [`dialect`], closing every open mark before a cut and reopening it after.

mod dialect;
mod mentions;
mod pack;
mod spans;
#[cfg(test)]
mod tests;
mod verbatim;

use resurgo_proto::{Chunk, Platform};

use self::{dialect::Dialect, spans::Span};

/// The messages that say `markdown` on `platform`, in order. Only blank text gives none.
pub fn render(platform: Platform, markdown: &str) -> Vec<Chunk> {
    let dialect = Dialect::of(platform);
    let literal = || pack::pack(dialect, &[Span::unmarked(markdown)]);
    let chunks = match dialect {
        Dialect::Markdown if dialect.size(markdown) <= dialect.limit() => return literal(),
        Dialect::Markdown => pack::pack(dialect, &verbatim::spans(markdown)),
        _ => pack::pack(dialect, &spans::flatten(markdown)),
    };
    // Markdown such as an empty code block shows nothing, and a reply must not vanish.
    if chunks.is_empty() { literal() } else { chunks }
}
