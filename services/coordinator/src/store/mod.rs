//! The database: SQLite or PostgreSQL, behind the same statements.

mod dump;
mod error;
mod postgres;
mod schema;
mod sql;
mod sqlite;
pub(crate) mod tables;
#[cfg(test)]
mod tests;
mod writer;

use std::{pin::Pin, time::Duration};

use resurgo_service::config::Home;
use secrecy::{ExposeSecret, SecretString};
use tokio::{fs::File, io::AsyncRead};

pub use self::error::StoreError;
use self::{postgres::Postgres, sqlite::Sqlite};
pub(crate) use self::{sql::Connection, writer::Writer};

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

pub(crate) enum Store {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

impl Store {
    /// Locks the file in the home folder. Nothing is read yet.
    pub(crate) async fn sqlite(home: &Home) -> Result<Self> {
        home.create().map_err(StoreError::file(home.dir()))?;
        Sqlite::open(&home.database()).await.map(Self::Sqlite)
    }

    /// Nothing connects yet. A leader that is silent for `lease` may be replaced.
    pub(crate) fn postgres(url: &SecretString, lease: Duration) -> Result<Self> {
        // The driver ignores the scheme, and would take `sqlite://FILE` for a host.
        if !matches!(url.expose_secret().split_once(':'), Some(("postgres" | "postgresql", _))) {
            return Err(StoreError::Url);
        }
        Ok(Self::Postgres(Box::new(Postgres::new(url.expose_secret(), lease)?)))
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "sqlite",
            Self::Postgres(_) => "postgres",
        }
    }

    /// Connects, and brings the schema up to date.
    pub(crate) async fn writer(&self) -> Result<Writer<'_>> {
        let db = match self {
            Self::Sqlite(sqlite) => sqlite.writer().await?,
            Self::Postgres(postgres) => postgres.writer().await?,
        };
        Ok(Writer::new(self, db))
    }

    /// A connection for reading, which never holds up the writer.
    pub(crate) async fn reader(&self) -> Result<Connection> {
        match self {
            Self::Sqlite(sqlite) => sqlite.reader().await,
            Self::Postgres(postgres) => postgres.reader().await,
        }
    }

    /// A consistent copy of the database, which holds up no write.
    pub(crate) async fn backup(&self) -> Result<Pin<Box<dyn AsyncRead + Send>>> {
        Ok(match self {
            Self::Sqlite(sqlite) => Box::pin(File::from_std(sqlite.backup().await?)),
            Self::Postgres(postgres) => Box::pin(dump::script(postgres.connect().await?)),
        })
    }

    /// What the database's own integrity check finds. PostgreSQL comes without one.
    pub(crate) async fn damage(&self) -> Result<Option<Vec<String>>> {
        match self {
            Self::Sqlite(sqlite) => sqlite.damage().await.map(Some),
            Self::Postgres(_) => Ok(None),
        }
    }
}
