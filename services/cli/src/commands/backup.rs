//! `resurgo backup`: a consistent copy of the database, taken while it is in use.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::{self, PathBuf},
};

use anyhow::{Context, ensure};
use resurgo_proto::BackupRequest;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{
    client::{Client, Rpc, failure},
    output::{Format, print_json, say},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to write the copy: a SQLite file, or on PostgreSQL a script for psql
    file: PathBuf,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let target = path::absolute(&args.file)?;
    let name = target.display();
    ensure!(target.symlink_metadata().is_err(), "{name} exists already; choose another name");
    let folder = target.parent().context("name a file for the backup")?;

    // A temporary file has mode 0600, and is removed on every way out but the last line.
    let mut copy = NamedTempFile::with_prefix_in(".resurgo-backup-", folder)
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    let bytes = super::interruptibly(download(client, &mut copy)).await?;
    copy.as_file().sync_all()?;
    copy.persist_noclobber(&target).with_context(|| format!("cannot create {name}"))?;
    File::open(folder)?.sync_all()?;

    if format.json {
        print_json(&json!({ "file": name.to_string(), "bytes": bytes }))
    } else {
        say!("Wrote {bytes} bytes to {name}.")
    }
}

async fn download(client: &Client, copy: &mut NamedTempFile) -> anyhow::Result<usize> {
    let mut chunks = client.admin().await?.backup(BackupRequest {}).await.rpc()?;
    let (mut copy, mut bytes) = (BufWriter::new(copy), 0);
    while let Some(chunk) = chunks.message().await.map_err(|status| failure(&status))? {
        copy.write_all(&chunk.data).context("cannot write the backup")?;
        bytes += chunk.data.len();
    }
    copy.flush().context("cannot write the backup")?;
    Ok(bytes)
}
