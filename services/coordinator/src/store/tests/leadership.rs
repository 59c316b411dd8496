//! Only one coordinator can commit.

use anyhow::Result;
use resurgo_test_support::postgres::Postgres;
use tempfile::TempDir;

use super::{LEASE, postgres, records::household, sqlite};
use crate::store::StoreError;

#[tokio::test]
async fn a_sqlite_file_has_one_coordinator_at_a_time() -> Result<()> {
    let folder = TempDir::new()?;
    let first = sqlite(&folder).await?;
    let refusal = sqlite(&folder).await.err().unwrap();
    assert!(matches!(refusal.downcast_ref(), Some(StoreError::InUse(_))), "{refusal}");
    drop(first);
    sqlite(&folder).await.map(drop)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_leader_that_has_been_replaced_cannot_commit() -> Result<()> {
    let server = Postgres::start()?;
    let url = server.database()?;
    let (a, b) = (postgres(&url, LEASE)?, postgres(&url, LEASE)?);
    // Both find the database empty.
    let (mut first, mut second) = tokio::try_join!(a.writer(), b.writer())?;
    assert_eq!(first.take_lead("http://a").await?, None);
    assert_eq!(second.take_lead("http://b").await?.as_deref(), Some("http://a"));
    assert!(matches!(b.writer().await?.commit(&household(9)).await, Err(StoreError::Deposed)));
    first.commit(&household(1)).await?;

    server.sql(&url, "UPDATE leadership SET expires_at = clock_timestamp()")?;
    assert_eq!(second.take_lead("http://b").await?, None);
    assert!(matches!(first.commit(&household(2)).await, Err(StoreError::Deposed)));
    drop(first);
    second.commit(&household(3)).await?;
    assert_eq!(Vec::from_iter(second.snapshot().await?.turns.iter().map(|it| it.id.0)), [1, 3]);

    let mut first = a.writer().await?;
    assert_eq!(first.take_lead("http://a").await?.as_deref(), Some("http://b"));
    second.close().await?;
    assert_eq!(first.take_lead("http://a").await?, None);
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_process_at_the_leaders_address_takes_over_at_once_and_fences_it() -> Result<()> {
    let server = Postgres::start()?;
    let url = server.database()?;
    let (old, new) = (postgres(&url, LEASE)?, postgres(&url, LEASE)?);
    let mut before = super::leader(&old).await?;
    let mut after = super::leader(&new).await?;

    assert!(matches!(before.commit(&household(1)).await, Err(StoreError::Deposed)));
    after.commit(&household(1)).await?;
    let retaken = old.writer().await?.take_lead("http://leader").await;
    assert!(matches!(retaken, Err(StoreError::SharedAddress(_))), "{retaken:?}");
    Ok(())
}
