//! A kill leaves the page cache intact, so only the system calls show that a commit is on the disk.

use std::fs;

use anyhow::{Context, Result};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    wait::eventually,
};

#[tokio::test]
#[ignore = "needs strace"]
async fn a_message_is_synced_before_anything_about_it_leaves_the_coordinator() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::new(model.config())?;
    let trace = cluster.scratch().join("trace");
    cluster.coordinator.run_under(&[
        "strace",
        "--daemonize",
        "--follow-forks",
        // Whole lines, in the order in which their calls return.
        "--successful-only",
        "--decode-fds=path",
        "--string-limit=65536",
        "--trace=pwrite64,write,writev,sendto,sendmsg,fsync,fdatasync",
        // An answer that did not wait for the sync would surely overtake it.
        "--inject=fsync,fdatasync:delay_enter=100ms",
        &format!("--output={}", trace.display()),
    ]);
    cluster.boot().await?;

    for session in ["first", "second", "third"] {
        let turn = cluster.client().send(session, "hello", "key").await?.turn_id;
        let before_answer = eventually("the answer in the trace", async || {
            let mut calls = Vec::from_iter(fs::read_to_string(&trace)?.lines().map(str::to_owned));
            let is_answer = |call: &String| call.contains("<socket:") && call.contains(&turn);
            calls.truncate(calls.iter().position(is_answer).context("no answer yet")?);
            Ok(calls)
        })
        .await?;

        let on_log =
            Vec::from_iter(before_answer.iter().filter(|it| it.contains("resurgo.db-wal>")));
        let written = on_log.iter().rposition(|call| call.contains(&turn));
        let since = &on_log[written.context("the answer left before the write")?..];
        assert!(since.iter().any(|call| call.contains("sync(")), "the answer left before the sync");
    }
    Ok(())
}
