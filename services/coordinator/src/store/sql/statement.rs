//! Statements that take many rows at once.

use std::fmt::Write;

use super::Value;

/// Rows go in powers of two up to this many, so that a few prepared statements serve every batch.
const MOST_ROWS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Statement {
    /// SQL in which `{rows}` stands for `(a, b), (c, d), …`.
    Sql(&'static str),
    /// Inserts rows, or updates the `changing` columns of those whose `key` exists. A row holds
    /// the key, then the `fixed` columns, then the `changing` ones.
    Upsert { table: &'static str, key: &'static str, fixed: &'static str, changing: &'static str },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

/// Statements with their parameters, in order.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) parts: Vec<Part>,
}

#[derive(Debug)]
pub(crate) struct Part {
    statement: Statement,
    pub(crate) rows: usize,
    pub(crate) values: Vec<Value>,
}

impl Batch {
    /// Adds nothing if there are no rows.
    pub(crate) fn add<const WIDTH: usize>(
        &mut self,
        statement: Statement,
        rows: impl IntoIterator<Item = [Value; WIDTH]>,
    ) {
        let mut left = Vec::from_iter(rows).into_iter();
        while let Some(power) = left.len().min(MOST_ROWS).checked_ilog2() {
            let rows = 1 << power;
            let mut values = Vec::with_capacity(rows * WIDTH);
            values.extend(left.by_ref().take(rows).flatten());
            self.parts.push(Part { statement, rows, values });
        }
    }
}

impl Part {
    pub(crate) fn sql(&self, dialect: Dialect) -> String {
        let rows = self.placeholders(dialect);
        match self.statement {
            Statement::Sql(sql) => sql.replace("{rows}", &rows),
            Statement::Upsert { table, key, fixed, changing } => {
                let comma = if fixed.is_empty() { "" } else { ", " };
                let mut sql = format!(
                    "INSERT INTO {table} ({key}, {fixed}{comma}{changing}) VALUES {rows} \
                     ON CONFLICT ({key}) DO UPDATE SET "
                );
                for column in changing.split(',') {
                    sql.extend([column, " = excluded.", column.trim_start(), ","]);
                }
                sql.pop();
                sql
            }
        }
    }

    fn placeholders(&self, dialect: Dialect) -> String {
        let width = self.values.len() / self.rows;
        let mut sql = String::from("(");
        for index in 0..self.values.len() {
            if index > 0 {
                sql.push_str(if index % width == 0 { "),(" } else { "," });
            }
            match dialect {
                // SQLite knows `$1` too, but binds named parameters in quadratic time.
                Dialect::Sqlite => sql.push('?'),
                Dialect::Postgres => _ = write!(sql, "${}", index + 1),
            }
        }
        sql + ")"
    }
}
