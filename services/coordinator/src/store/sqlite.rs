//! What is particular to SQLite: the files, the lock, the pragmas and the write-ahead log.

use std::{
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use resurgo_core::limits::MIB;
use sqlx::{
    AssertSqlSafe, ConnectOptions, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::Mutex;

use super::{
    Result, StoreError, schema,
    sql::{Batch, Connection, Dialect, PATIENCE, within},
};

const PRIVATE: u32 = 0o600;
/// Each reader is a thread with a page cache, opened when it is first needed.
const READERS: u32 = 2;
/// A larger file is not checked whole at start, which would delay recovery. SQLite still notices
/// damage in each page that it reads.
const CHECKED_AT_START: u64 = 8 * MIB as u64;
/// A log grows past this only if overlapping readers keep SQLite from starting it anew.
const LONGEST_LOG: u64 = 64 * MIB as u64;
/// For work that reads the whole file.
pub(super) const LONG_PATIENCE: Duration = Duration::from_hours(1);
/// A batch of up to this many rows is sent as one script, to save trips to SQLite's thread.
/// Larger ones come in too many shapes to keep prepared.
const SCRIPT_ROWS: usize = 6;

pub(crate) struct Sqlite {
    path: PathBuf,
    readers: SqlitePool,
    /// Backups and checks take turns.
    whole_file: Mutex<()>,
    /// The kernel releases it when the process ends, however that happens.
    _lock: File,
}

impl Sqlite {
    pub(super) async fn open(path: &Path) -> Result<Self> {
        match private().create_new(true).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
        .map_err(StoreError::file(path))?;
        let path = path.canonicalize().map_err(StoreError::file(path))?;
        let lock = lock(&path).await?;
        // A restored backup may have come with any mode. The log inherits this one.
        if let Err(error) = fs::set_permissions(&path, Permissions::from_mode(PRIVATE)) {
            tracing::warn!("cannot make {} private: {error}", path.display());
        }
        remove_if_there(&beside(&path, "-backup"))?;
        let readers = SqlitePoolOptions::new()
            .max_connections(READERS)
            .acquire_timeout(PATIENCE)
            .test_before_acquire(false)
            .connect_lazy_with(read_only(&path));
        Ok(Self { path, readers, whole_file: Mutex::default(), _lock: lock })
    }

    pub(super) async fn reader(&self) -> Result<Connection> {
        Ok(Connection::Sqlite(Box::new(self.readers.acquire().await?)))
    }

    pub(super) async fn writer(&self) -> Result<Connection> {
        // The file is judged through a connection that cannot change it, not even by closing.
        // It stays open meanwhile, so that the log of a crash is scanned only once.
        let mut inspector = None;
        let mut format = 0;
        if size(&self.path) > 0 {
            let db = inspector.insert(connect(&read_only(&self.path)).await?);
            format = self.inspect(db).await?;
        }
        let upgrade = schema::upgrade(schema::SQLITE, format)?;

        let options = options(&self.path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(1))
            .pragma("cache_size", "-2048")
            .pragma("secure_delete", "ON")
            .pragma("wal_autocheckpoint", "4096")
            .pragma("journal_size_limit", (LONGEST_LOG / 2).to_string());
        let mut db = connect(&options).await?;
        if let Some(upgrade) = upgrade {
            let format = schema::SQLITE.len();
            let script = format!("BEGIN; {upgrade} PRAGMA user_version = {format}; COMMIT");
            db.script(AssertSqlSafe(script)).await?;
        }
        Ok(db)
    }

    /// The file's format, unless it is damaged.
    async fn inspect(&self, db: &mut Connection) -> Result<u64> {
        let format = db.one("PRAGMA user_version", [], |row| row.get("user_version")).await?;
        if size(&self.path) <= CHECKED_AT_START {
            let finding = db.one("PRAGMA quick_check(1)", [], |row| row.get("quick_check")).await?;
            if let Some(damage) = finding.filter(|finding: &String| finding != "ok") {
                return Err(StoreError::Damaged(damage.replace('\n', " ")));
            }
        }
        Ok(format.unwrap_or(0))
    }

    pub(super) fn has_long_log(&self) -> bool {
        size(&beside(&self.path, "-wal")) > LONGEST_LOG
    }

    /// What SQLite's own check finds wrong.
    pub(super) async fn damage(&self) -> Result<Vec<String>> {
        let check = async {
            let _turn = self.whole_file.lock().await;
            let mut db = read_only(&self.path).connect().await?;
            sqlx::query_scalar::<_, String>("PRAGMA quick_check(20)").fetch_all(&mut db).await
        };
        match within(LONG_PATIENCE, check).await {
            Ok(findings) => Ok(findings.into_iter().filter(|finding| finding != "ok").collect()),
            Err(StoreError::Damaged(finding)) => Ok(vec![finding]),
            Err(error) => Err(error),
        }
    }

    /// A consistent copy of the database, in a file that no longer has a name.
    pub(super) async fn backup(&self) -> Result<File> {
        let _turn = self.whole_file.lock().await;
        let copy = Scratch(beside(&self.path, "-backup"));
        let file = private().read(true).create(true).truncate(true).open(&copy.0);
        let file = file.map_err(StoreError::file(&copy.0))?;
        let vacuum = async {
            let mut db = read_only(&self.path).connect().await?;
            sqlx::query("VACUUM INTO $1").bind(copy.0.to_string_lossy()).execute(&mut db).await
        };
        within(LONG_PATIENCE, vacuum).await?;
        Ok(file)
    }
}

pub(super) async fn commit(db: &mut Connection, batch: Batch) -> Result<()> {
    if batch.parts.iter().map(|part| part.rows).sum::<usize>() > SCRIPT_ROWS {
        db.run("BEGIN IMMEDIATE", []).await?;
        db.run_batch(batch).await?;
        return db.run("COMMIT", []).await;
    }
    let mut script = String::from("BEGIN IMMEDIATE;");
    let mut values = Vec::new();
    for part in batch.parts {
        script.extend([&part.sql(Dialect::Sqlite), ";"]);
        values.extend(part.values);
    }
    db.run(AssertSqlSafe(script + "COMMIT"), values).await
}

/// Moves the log into the database and empties it. Says whether readers let it.
pub(super) async fn empty_log(db: &mut Connection) -> Result<bool> {
    let busy = db.one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get("busy")).await?;
    Ok(busy == Some(false))
}

/// Locks a file beside the database, since SQLite has its own use for locks on the database.
async fn lock(database: &Path) -> Result<File> {
    let path = beside(database, "-lock");
    let file = private().create(true).open(&path).map_err(StoreError::file(&path))?;
    // A coordinator that has just been killed takes a moment to let go.
    let briefly = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(50);
    match (|| async { file.try_lock() }).retry(briefly).await {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse(database.to_owned())),
        Err(TryLockError::Error(cause)) => Err(StoreError::File { path, cause }),
    }
}

fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .statement_cache_capacity(160)
        .pragma("temp_store", "MEMORY")
        .disable_statement_logging()
}

fn read_only(path: &Path) -> SqliteConnectOptions {
    options(path).read_only(true).pragma("cache_size", "-256")
}

async fn connect(options: &SqliteConnectOptions) -> Result<Connection> {
    let connection = within(PATIENCE, options.connect()).await?;
    Ok(Connection::Sqlite(Box::new(Box::new(connection))))
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(PRIVATE);
    options
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

fn remove_if_there(path: &Path) -> Result<()> {
    let absent = |error: &io::Error| error.kind() == ErrorKind::NotFound;
    match fs::remove_file(path) {
        Err(error) if !absent(&error) => Err(StoreError::file(path)(error)),
        _ => Ok(()),
    }
}

/// A file that is removed when its maker finishes or is cancelled.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_if_there(&self.0) {
            tracing::warn!("{error}");
        }
    }
}
