//! The calls that matter most when the database is unwell: status, checks and backups.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use resurgo_core::{
    coordinator::{Coordinator, Operation},
    limits::KIB,
    refusal::Refused,
};
use resurgo_proto::{BackupResponse, CheckStorageResponse, ErrorReason, GetStatusResponse};
use resurgo_service::status::to_status;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use tonic::Status;

use super::{Api, Failure};
use crate::store::tables;

/// A status is wanted within a second, also from a coordinator whose database has stalled.
const STATUS_PATIENCE: Duration = Duration::from_millis(700);
const BACKUP_CHUNK_BYTES: usize = 256 * KIB;

pub(super) type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

impl Api {
    pub(super) async fn status(&self) -> GetStatusResponse {
        let only = |problem| GetStatusResponse { problem, ..GetStatusResponse::default() };
        let status = match timeout(STATUS_PATIENCE, self.live_status()).await {
            Ok(Ok(status)) => status,
            Ok(Err(Failure(refused))) => only(refused.message),
            Err(_) => only("the database is slow to answer".to_owned()),
        };
        let version = env!("CARGO_PKG_VERSION").to_owned();
        GetStatusResponse { version, database: self.store.name().to_owned(), ..status }
    }

    async fn live_status(&self) -> Result<GetStatusResponse, Failure> {
        let mut status = self.view(Coordinator::status).await?;
        tables::add_counts(&mut self.reader().await?, status.counts.get_or_insert_default())
            .await?;
        Ok(status)
    }

    pub(super) async fn check(&self, fix: bool) -> Result<CheckStorageResponse, Failure> {
        let damage = self.store.damage().await?;
        let (integrity_checked, damage) = (damage.is_some(), damage.unwrap_or_default());
        if !damage.is_empty() {
            return Ok(CheckStorageResponse { damage, conflicts: Vec::new(), integrity_checked });
        }
        let conflicts = self.view(Coordinator::conflicts).await?;
        if fix && !conflicts.is_empty() {
            self.operate(Operation::RepairConflicts).await?;
        }
        Ok(CheckStorageResponse { damage, conflicts, integrity_checked })
    }

    pub(super) async fn copy_database(&self) -> Result<BackupStream, Failure> {
        // A database that is not being served may be damaged, or of another format.
        self.engine.inbox()?;
        let copy = self.store.backup().await?;
        let chunks = ReaderStream::with_capacity(copy, BACKUP_CHUNK_BYTES).map(|chunk| {
            chunk.map(|data| BackupResponse { data }).map_err(|error| {
                let message = format!("cannot read the copy of the database: {error}");
                to_status(Refused::new(ErrorReason::StorageFailed, message))
            })
        });
        Ok(chunks.boxed())
    }
}
