//! Model calls and their tokens, by day and model.

use std::collections::BTreeMap;

use resurgo_core::time::Time;
use resurgo_proto::{DailyUsage, Usage};

use crate::store::{
    Result,
    sql::{Batch, Connection, Row, Statement, values},
};

const ADD: Statement = Statement::Sql(
    "INSERT INTO daily_usage AS u (day, model, calls, input_tokens, output_tokens, cached_tokens)
     VALUES {rows} ON CONFLICT (day, model) DO UPDATE SET
       calls = u.calls + excluded.calls,
       input_tokens = u.input_tokens + excluded.input_tokens,
       output_tokens = u.output_tokens + excluded.output_tokens,
       cached_tokens = u.cached_tokens + excluded.cached_tokens",
);

pub(in crate::store) fn write(batch: &mut Batch, usage: &BTreeMap<(Time, String), (u64, Usage)>) {
    let rows = usage.iter().map(|((day, model), (calls, tokens))| {
        values![day, model, calls, tokens.input_tokens, tokens.output_tokens, tokens.cached_tokens]
    });
    batch.add(ADD, rows);
}

/// The days that began after `time`, newest first.
pub(crate) async fn after(db: &mut Connection, time: Time) -> Result<Vec<DailyUsage>> {
    let sql = "SELECT * FROM daily_usage WHERE day > $1 ORDER BY day DESC, model";
    db.all(sql, values![time], |row| {
        Ok(DailyUsage {
            day_ms: row.get("day")?,
            model: row.get("model")?,
            calls: row.get("calls")?,
            usage: Some(parse_tokens(row)?),
        })
    })
    .await
}

pub(super) fn parse_tokens(row: &Row) -> Result<Usage> {
    Ok(Usage {
        input_tokens: row.get("input_tokens")?,
        output_tokens: row.get("output_tokens")?,
        cached_tokens: row.get("cached_tokens")?,
    })
}
