//! What is particular to PostgreSQL: its settings, and the row that says which coordinator leads.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use resurgo_core::time::whole_millis;
use sqlx::{
    AssertSqlSafe, ConnectOptions, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use super::{
    Result, StoreError, schema,
    sql::{Batch, Connection, PATIENCE, ToValue, Value, within},
};

const READERS: u32 = 4;
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Postgres {
    options: PgConnectOptions,
    readers: PgPool,
    pub(super) lease: Duration,
    /// The epoch under which this process last led, or 0.
    epoch: AtomicU64,
}

impl Postgres {
    pub(super) fn new(url: &str, lease: Duration) -> Result<Self> {
        // The driver's own error could quote the password.
        let options: PgConnectOptions = url.parse().map_err(|_| StoreError::Url)?;
        let options = options
            .application_name("resurgo")
            .statement_cache_capacity(256)
            .disable_statement_logging()
            .options([
                ("synchronous_commit", "on"),
                // Every statement is written for an index. Left to choose, the planner keeps the
                // plans that suited the tables while they were empty.
                ("enable_seqscan", "off"),
                ("enable_hashjoin", "off"),
                ("enable_mergejoin", "off"),
                ("jit", "off"),
            ])
            .options([
                ("statement_timeout", PATIENCE.as_millis()),
                // Frees the leadership row from a leader that froze inside a transaction.
                ("idle_in_transaction_session_timeout", lease.as_millis()),
            ]);
        let readers = PgPoolOptions::new()
            .max_connections(READERS)
            .acquire_timeout(PATIENCE)
            .connect_lazy_with(options.clone());
        Ok(Self { options, readers, lease, epoch: AtomicU64::new(0) })
    }

    pub(super) async fn reader(&self) -> Result<Connection> {
        Ok(Connection::Postgres(Box::new(self.readers.acquire().await?)))
    }

    pub(super) async fn connect(&self) -> Result<PgConnection> {
        within(CONNECT_PATIENCE, self.options.connect()).await
    }

    pub(super) async fn writer(&self) -> Result<Connection> {
        let mut db = Connection::Postgres(Box::new(Box::new(self.connect().await?)));
        if upgrade(&mut db).await?.is_some() {
            // Coordinators that start together take turns, and the later one finds nothing to do.
            db.script("BEGIN; SELECT pg_advisory_xact_lock(hashtext('resurgo'))").await?;
            let upgrade = upgrade(&mut db).await?.unwrap_or_default();
            let format = schema::POSTGRES.len();
            let script = format!("{upgrade} UPDATE schema_version SET version = {format}; COMMIT");
            db.script(AssertSqlSafe(script)).await?;
        }
        Ok(db)
    }

    /// Takes the lead for `address` if it is free, and otherwise returns the leader's address.
    ///
    /// A process that has not led yet also takes it from its own address, where it can only be the
    /// leader's replacement. Were the old leader alive after all, the new epoch would fence it.
    pub(super) async fn take_lead(
        &self,
        db: &mut Connection,
        address: &str,
    ) -> Result<Option<String>> {
        let sql = "UPDATE leadership SET epoch = epoch + 1, address = $1,
                     expires_at = clock_timestamp() + $2 * INTERVAL '1 millisecond'
                   WHERE expires_at <= clock_timestamp() OR epoch = $3 OR ($3 = 0 AND address = $1)
                   RETURNING epoch";
        let claim = [
            Value::Label(Some(address.to_owned().into())),
            whole_millis(self.lease).to_value(),
            self.epoch().to_value(),
        ];
        if let Some(epoch) = db.one(sql, claim, |row| row.get("epoch")).await? {
            self.epoch.store(epoch, Ordering::Relaxed);
            // A newer version may have upgraded the database while this one stood by.
            return upgrade(db).await.map(|_| None);
        }
        let leader = db.one("SELECT address FROM leadership", [], |row| row.get("address")).await?;
        match leader.ok_or(StoreError::Unreadable("leadership"))? {
            leader if leader == address => Err(StoreError::SharedAddress(leader)),
            leader => Ok(Some(leader)),
        }
    }

    /// Commits only under this process's epoch, and renews its lease in doing so.
    pub(super) async fn commit(&self, db: &mut Connection, batch: Batch) -> Result<()> {
        if db.script(AssertSqlSafe(format!("BEGIN; {}", self.extend(self.lease)))).await? == 0 {
            return Err(StoreError::Deposed);
        }
        db.run_batch(batch).await?;
        db.script("COMMIT").await.map(drop)
    }

    /// Ends the lease, so that a standby need not wait for it.
    pub(super) async fn resign(&self, db: &mut Connection) -> Result<()> {
        db.script(AssertSqlSafe(self.extend(Duration::ZERO))).await.map(drop)
    }

    fn extend(&self, lease: Duration) -> String {
        format!(
            "UPDATE leadership SET expires_at = clock_timestamp() + INTERVAL '{} ms' \
             WHERE epoch = {}",
            lease.as_millis(),
            self.epoch()
        )
    }

    fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Relaxed)
    }
}

async fn upgrade(db: &mut Connection) -> Result<Option<String>> {
    let exists = "SELECT 1 FROM pg_tables
                  WHERE tablename = 'schema_version' AND schemaname = current_schema()";
    let mut format = None;
    if db.one(exists, [], |_| Ok(())).await?.is_some() {
        format = db.one("SELECT version FROM schema_version", [], |row| row.get("version")).await?;
    }
    schema::upgrade(schema::POSTGRES, format.unwrap_or(0))
}
