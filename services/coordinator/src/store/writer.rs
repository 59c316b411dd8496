//! The one connection that changes the database. After any error it must be dropped.

use std::time::{Duration, Instant};

use resurgo_core::{
    limits::KIB,
    state::{Changes, Loaded, Needs, Snapshot},
};
use resurgo_proto::Bytes;

use super::{
    Result, Store,
    sql::{Batch, Connection, Statement, values},
    sqlite,
    tables::{
        accounts, delivered, deliveries, entries, gateways, ids, recoveries, schedules, sentinels,
        sessions, setups, tasks, turns, usage,
    },
};

/// How often the length of SQLite's log is looked at.
const LOG_CHECK: Duration = Duration::from_secs(5);
/// More than an ordinary batch, so that a nearly full disk does not pass for a healthy one.
const PROBE_BYTES: usize = 256 * KIB;

pub(crate) struct Writer<'a> {
    store: &'a Store,
    pub(crate) db: Connection,
    /// When [`Self::keep_up`] next has something to do.
    upkeep: Instant,
    /// SQLite's log still holds what an erased session said.
    log_holds_erased: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(store: &'a Store, db: Connection) -> Self {
        Self { store, db, upkeep: Instant::now(), log_holds_erased: false }
    }

    /// Takes the lead for `address`, or returns the address of the coordinator that has it.
    pub(crate) async fn take_lead(&mut self, address: &str) -> Result<Option<String>> {
        match self.store {
            Store::Sqlite(_) => Ok(None),
            Store::Postgres(postgres) => postgres.take_lead(&mut self.db, address).await,
        }
    }

    /// Reads all live work.
    pub(crate) async fn snapshot(&mut self) -> Result<Snapshot> {
        let db = &mut self.db;
        let (turns, unreadable) = turns::unsettled(db).await?;
        let mut snapshot = Snapshot {
            reserved_ids: ids::reserved(db).await?,
            gateways: gateways::all(db).await?,
            accounts: accounts::all(db).await?,
            turns,
            unreadable,
            tasks: tasks::live(db).await?,
            deliveries: deliveries::live(db).await?,
            schedules: schedules::all(db).await?,
            sentinels: sentinels::all(db).await?,
            sessions: Vec::new(),
        };
        snapshot.sessions = sessions::load(db, &snapshot.session_keys()).await?;
        Ok(snapshot)
    }

    pub(crate) async fn load(&mut self, needs: &Needs) -> Result<Loaded> {
        let db = &mut self.db;
        let receipts = turns::receipts(db, &needs.keys).await?;
        let mut reported = needs.reports.clone();
        reported.extend(receipts.iter().map(|receipt| receipt.turn));
        let mut sessions = sessions::load(db, &needs.sessions).await?;
        sessions.extend(sessions::children(db, &needs.children).await?);
        Ok(Loaded {
            sessions,
            receipts,
            reports: turns::reports(db, &reported).await?,
            last_replies: entries::last_replies(db, &needs.last_replies).await?,
            deliveries: deliveries::load(db, &needs.deliveries).await?,
        })
    }

    /// Returns once the changes are on the disk.
    pub(crate) async fn commit(&mut self, changes: &Changes) -> Result<()> {
        let mut batch = Batch::default();
        sessions::erase(&mut batch, &changes.erased);
        tasks::prune(&mut batch, changes.prune_tasks);
        ids::write(&mut batch, changes.reserved_ids);
        sessions::write(&mut batch, &changes.sessions);
        turns::write(&mut batch, &changes.turns);
        entries::write(&mut batch, &changes.entries);
        setups::write(&mut batch, &changes.setups);
        usage::write(&mut batch, &changes.usage);
        recoveries::write(&mut batch, &changes.recoveries);
        gateways::write(&mut batch, &changes.gateways);
        accounts::write(&mut batch, &changes.accounts);
        deliveries::write(&mut batch, &changes.deliveries);
        delivered::write(&mut batch, &changes.delivered);
        tasks::write(&mut batch, &changes.tasks);
        schedules::write(&mut batch, &changes.schedules);
        sentinels::write(&mut batch, &changes.sentinels);
        self.transact(batch).await?;

        if !changes.erased.is_empty() {
            self.log_holds_erased = true;
            self.upkeep = Instant::now();
        }
        Ok(())
    }

    /// Proves that there is room to commit.
    pub(crate) async fn probe(&mut self) -> Result<()> {
        let mut batch = Batch::default();
        let filler = Bytes::from(vec![0; PROBE_BYTES]);
        batch.add(Statement::Sql("INSERT INTO probe VALUES {rows}"), [values![filler]]);
        self.transact(batch).await?;
        self.db.run("DELETE FROM probe", []).await
    }

    async fn transact(&mut self, batch: Batch) -> Result<()> {
        match self.store {
            Store::Sqlite(_) => sqlite::commit(&mut self.db, batch).await,
            Store::Postgres(postgres) => {
                let began = Instant::now();
                postgres.commit(&mut self.db, batch).await?;
                self.upkeep = began + postgres.lease / 4;
                Ok(())
            }
        }
    }

    pub(crate) fn next_upkeep(&self) -> Instant {
        self.upkeep
    }

    /// Renews the lease of an idle leader, or keeps SQLite's log short, if that is due.
    pub(crate) async fn keep_up(&mut self) -> Result<()> {
        if Instant::now() < self.upkeep {
            return Ok(());
        }
        match self.store {
            Store::Postgres(_) => self.transact(Batch::default()).await,
            Store::Sqlite(sqlite) => {
                if self.log_holds_erased || sqlite.has_long_log() {
                    self.log_holds_erased &= !sqlite::empty_log(&mut self.db).await?;
                }
                self.upkeep = Instant::now() + LOG_CHECK;
                Ok(())
            }
        }
    }

    /// Leaves the database ready for the next coordinator.
    pub(crate) async fn close(mut self) -> Result<()> {
        match self.store {
            Store::Sqlite(_) => sqlite::empty_log(&mut self.db).await.map(drop),
            Store::Postgres(postgres) => postgres.resign(&mut self.db).await,
        }
    }
}
