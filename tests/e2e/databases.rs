//! Scenarios that run on SQLite and again on PostgreSQL.

use anyhow::Result;
use resurgo_test_support::{cluster::Cluster, postgres::Postgres};

/// Makes two tests of each `async fn(Option<&Postgres>)`.
macro_rules! on_both_databases {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn on_sqlite() -> anyhow::Result<()> {
                super::$scenario(None).await
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn on_postgres() -> anyhow::Result<()> {
                let postgres = resurgo_test_support::postgres::Postgres::start()?;
                super::$scenario(Some(&postgres)).await
            }
        }
    )*};
}
pub(crate) use on_both_databases;

pub(crate) async fn start_on(postgres: Option<&Postgres>, config: String) -> Result<Cluster> {
    match postgres {
        Some(postgres) => Cluster::start_on(&postgres.database()?, config).await,
        None => Cluster::start(config).await,
    }
}
