//! A PostgreSQL database as a script that `psql` restores, all of it or none.

use std::io;

use futures::{TryStreamExt, stream};
use resurgo_proto::Bytes;
use sqlx::{Executor, PgConnection};
use tokio::{io::AsyncRead, sync::mpsc};
use tokio_util::io::StreamReader;

use super::{schema, sql::within, sqlite::LONG_PATIENCE};

/// The migrations fill these, and nobody leads a database that has just been restored.
const NOT_COPIED: [&str; 3] = ["schema_version", "leadership", "probe"];
/// A row can hold a whole message, images included.
const ROWS_IN_FLIGHT: usize = 2;

type Pieces = mpsc::Sender<io::Result<Bytes>>;

/// Reads one snapshot, as fast as the script is read.
pub(super) fn script(mut db: PgConnection) -> impl AsyncRead {
    let (pieces, mut written) = mpsc::channel(ROWS_IN_FLIGHT);
    tokio::spawn(async move {
        if let Err(error) = within(LONG_PATIENCE, write(&mut db, &pieces)).await {
            drop(db);
            _ = pieces.send(Err(io::Error::other(error))).await;
        }
    });
    StreamReader::new(stream::poll_fn(move |context| written.poll_recv(context)))
}

async fn write(db: &mut PgConnection, pieces: &Pieces) -> sqlx::Result<()> {
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                 SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";
    db.execute(begin).await?;

    let (migrations, format) = (schema::POSTGRES.concat(), schema::POSTGRES.len());
    let head = format!(
        "\\set ON_ERROR_STOP on\n\\encoding UTF8\nBEGIN;\n{migrations}\n\
         UPDATE schema_version SET version = {format};\n"
    );
    put(pieces, head).await?;
    for table in tables(&migrations) {
        put(pieces, format!("COPY {table} FROM STDIN;\n")).await?;
        let copy = format!("COPY {table} TO STDOUT");
        let mut rows = db.copy_out_raw(&copy).await?;
        while let Some(row) = rows.try_next().await? {
            put(pieces, row).await?;
        }
        put(pieces, "\\.\n").await?;
    }
    put(pieces, "COMMIT;\n").await
}

async fn put(pieces: &Pieces, piece: impl Into<Bytes>) -> sqlx::Result<()> {
    let sent = pieces.send(Ok(piece.into())).await;
    sent.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe).into())
}

/// Read from the migrations, because the database may also hold tables that are not ours.
fn tables(migrations: &str) -> Vec<&str> {
    let made = migrations.lines().filter_map(|line| line.strip_prefix("CREATE TABLE "));
    made.filter_map(|rest| rest.split(' ').next()).filter(|it| !NOT_COPIED.contains(it)).collect()
}
