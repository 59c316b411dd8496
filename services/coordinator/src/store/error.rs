//! Why the database cannot be used, in words that readiness can show.

use std::{io, path::PathBuf, time::Duration};

use sqlx::sqlite::SqliteError;

const SQLITE_CORRUPT: i32 = 11;
const SQLITE_NOTADB: i32 = 26;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "another coordinator is using {}; stop it, or use another home folder or PostgreSQL",
        .0.display()
    )]
    InUse(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "coordinator.database_url is not valid; write postgres://USER:PASSWORD@HOST/DATABASE, or leave it out for SQLite"
    )]
    Url,
    #[error(
        "the database is damaged ({0}) and has been left as it is; \
         stop the coordinator and restore a backup"
    )]
    Damaged(String),
    #[error(
        "the database has the newer format {found}, and this version knows {known}; \
         upgrade Resurgo"
    )]
    NewerFormat { found: u64, known: u64 },
    #[error("another coordinator has taken the lead")]
    Deposed,
    #[error(
        "the leading coordinator has this one's address, {0}; \
         give each its own coordinator.advertise_url"
    )]
    SharedAddress(String),
    #[error("the database did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("the stored `{0}` of a row cannot be read")]
    Unreadable(&'static str),
    #[error("the database cannot be reached: {0}")]
    Unreachable(io::Error),
    #[error("the database failed: {0}")]
    Failed(String),
}

impl StoreError {
    pub(super) fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Io(cause) => Self::Unreachable(cause),
            sqlx::Error::Database(cause) => {
                let sqlite = cause.try_downcast_ref::<SqliteError>();
                let extended = sqlite.and_then(|_| cause.code()?.parse::<i32>().ok());
                match extended.map(|code| code & 0xff) {
                    Some(SQLITE_CORRUPT | SQLITE_NOTADB) => Self::Damaged(cause.message().into()),
                    _ => Self::Failed(cause.message().into()),
                }
            }
            other => Self::Failed(other.to_string()),
        }
    }
}
