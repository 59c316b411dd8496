//! One connection to either database, on which every wait is bounded.

use std::{ops::DerefMut, time::Duration};

use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection, SqlSafeStr, SqlStr, SqliteConnection};

use super::{Batch, Dialect, Row, Statement, Value};
use crate::store::{Result, StoreError};

/// How long the database may take over one statement.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// A connection of one's own, or one lent by a pool.
type Handle<C> = Box<dyn DerefMut<Target = C> + Send>;

pub(crate) enum Connection {
    Sqlite(Handle<SqliteConnection>),
    Postgres(Handle<PgConnection>),
}

pub(crate) async fn within<T, E: Into<StoreError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let finished = tokio::time::timeout(limit, work).await;
    finished.map_err(|_| StoreError::TimedOut(limit))?.map_err(Into::into)
}

impl Connection {
    /// Runs a prepared statement, and hands over its rows as they arrive.
    pub(in crate::store) async fn each(
        &mut self,
        sql: impl SqlSafeStr,
        values: impl Into<Vec<Value>>,
        mut take: impl FnMut(&Row) -> Result<()> + Send,
    ) -> Result<()> {
        within(PATIENCE, self.stream(sql.into_sql_str(), values.into(), &mut take)).await
    }

    async fn stream(
        &mut self,
        sql: SqlStr,
        values: Vec<Value>,
        take: &mut (dyn FnMut(&Row) -> Result<()> + Send),
    ) -> Result<()> {
        macro_rules! stream {
            ($connection:ident, $row:path, $text:expr) => {{
                let query = values.into_iter().fold(sqlx::query(sql), |query, value| match value {
                    Value::Int(int) => query.bind(int),
                    Value::Text(text) => query.bind(text.map($text)),
                    Value::Label(label) => query.bind(label),
                    Value::Blob(blob) => query.bind(blob),
                });
                let mut rows = query.fetch(&mut ***$connection);
                while let Some(row) = rows.try_next().await? {
                    take(&$row(row))?;
                }
            }};
        }
        match self {
            Self::Sqlite(connection) => stream!(connection, Row::Sqlite, std::convert::identity),
            Self::Postgres(connection) => stream!(connection, Row::Postgres, String::into_bytes),
        }
        Ok(())
    }

    pub(in crate::store) async fn run(
        &mut self,
        sql: impl SqlSafeStr,
        values: impl Into<Vec<Value>>,
    ) -> Result<()> {
        self.each(sql, values, |_| Ok(())).await
    }

    /// Parses every row. One that cannot be read is logged and left out, so that it does not
    /// block the others.
    pub(in crate::store) async fn all<T: Send>(
        &mut self,
        sql: impl SqlSafeStr,
        values: impl Into<Vec<Value>>,
        parse: impl Fn(&Row) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut parsed = Vec::new();
        let take = |row: &Row| {
            match parse(row) {
                Ok(record) => parsed.push(record),
                Err(error) => {
                    let record = std::any::type_name::<T>();
                    tracing::error!(record, id = row.maybe::<i64>("id"), "skipped a row: {error}");
                }
            }
            Ok(())
        };
        self.each(sql, values, take).await?;
        Ok(parsed)
    }

    /// Parses the row of a statement that gives at most one.
    pub(in crate::store) async fn one<T: Send>(
        &mut self,
        sql: impl SqlSafeStr,
        values: impl Into<Vec<Value>>,
        parse: impl Fn(&Row) -> Result<T> + Sync,
    ) -> Result<Option<T>> {
        let mut parsed = None;
        self.each(sql, values, |row| parse(row).map(|record| parsed = Some(record))).await?;
        Ok(parsed)
    }

    /// Like [`Self::all`], for SQL in which `{rows}` stands for `keys`.
    pub(in crate::store) async fn look_up<T: Send, const WIDTH: usize>(
        &mut self,
        sql: &'static str,
        keys: Vec<[Value; WIDTH]>,
        parse: impl Fn(&Row) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut batch = Batch::default();
        batch.add(Statement::Sql(sql), keys);
        let mut found = Vec::new();
        for part in batch.parts {
            let sql = AssertSqlSafe(part.sql(self.dialect()));
            found.extend(self.all(sql, part.values, &parse).await?);
        }
        Ok(found)
    }

    pub(in crate::store) async fn run_batch(&mut self, batch: Batch) -> Result<()> {
        for part in batch.parts {
            self.run(AssertSqlSafe(part.sql(self.dialect())), part.values).await?;
        }
        Ok(())
    }

    /// Runs statements without parameters in one round trip, and counts the rows they change.
    pub(in crate::store) async fn script(&mut self, sql: impl SqlSafeStr) -> Result<u64> {
        let script = sqlx::raw_sql(sql);
        Ok(match self {
            Self::Sqlite(db) => within(PATIENCE, script.execute(&mut ***db)).await?.rows_affected(),
            Self::Postgres(db) => {
                within(PATIENCE, script.execute(&mut ***db)).await?.rows_affected()
            }
        })
    }

    fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
        }
    }
}
