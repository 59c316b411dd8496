//! Faults of the disk and the database.

mod durability;
mod outages;
mod refusals;

use anyhow::Result;
use resurgo_test_support::cluster::{Cluster, request};
use tonic::Code;

/// So that a refusal comes quickly.
fn be_impatient(cluster: &Cluster) {
    cluster.set_env("RESURGO_GATEWAY__COORDINATOR_WAIT", "300ms");
}

async fn assert_nothing_is_acknowledged(cluster: &Cluster) -> Result<()> {
    let answer = cluster.client().call(request("unlucky", "hello", "key")).await;
    assert_eq!(answer.map_err(|refusal| refusal.code()), Err(Code::Unavailable));
    Ok(())
}
