//! Plain tables that `grep` and `cut` can read.

use comfy_table::{Table, presets};

use super::text::inert;

/// A message that is one row of a table.
pub(crate) trait Row {
    const HEADER: &[&str];

    fn cells(&self) -> Vec<String>;
}

/// The table of `rows`, or `if_empty` when there are none.
pub(crate) fn table<R: Row>(rows: &[R], if_empty: &str) -> String {
    if rows.is_empty() {
        return if_empty.to_owned();
    }
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { inert(&text) };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(R::HEADER);
    table.add_rows(rows.iter().map(|row| row.cells().into_iter().map(cell)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
