//! Page sizes and page tokens.

use std::str::FromStr;

use resurgo_core::refusal::Refused;

use crate::store::tables::Page;

const USUAL_ROWS: u32 = 100;
const MOST_ROWS: u32 = 1000;

pub(super) fn page_size(requested: u32) -> u32 {
    if requested == 0 { USUAL_ROWS } else { requested.min(MOST_ROWS) }
}

/// The rows to read for a request: one more than it gets, which shows whether a page follows.
pub(super) fn requested<Id: FromStr>(size: u32, token: &str) -> Result<Page<Id>, Refused> {
    let before = (!token.is_empty()).then(|| token.parse()).transpose().map_err(|_| {
        Refused::invalid("the page token is not from this list; pass back `next_page_token`")
    })?;
    Ok(Page { before, size: page_size(size) + 1 })
}

/// Cuts `rows` to the page, and returns the token of the next one, or nothing after the last.
pub(super) fn next_token<Id, Row>(
    page: Page<Id>,
    rows: &mut Vec<Row>,
    token_of: impl FnOnce(&Row) -> String,
) -> String {
    if rows.len() < page.size as usize {
        return String::new();
    }
    rows.pop();
    rows.last().map(token_of).unwrap_or_default()
}
