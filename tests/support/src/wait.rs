//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// Far beyond what any step takes, so that only a fault reaches it, however busy the machine is.
pub const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(15);

/// Repeats `attempt` until it succeeds. At the deadline it fails with the last error.
pub async fn eventually<T, F>(what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + DEADLINE;
    let mut last = anyhow!("no answer");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(POLL).await;
    }
    Err(last.context(format!("timed out waiting for {what}")))
}

/// Waits until `condition` holds.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    eventually(what, || std::future::ready(condition().then_some(()).context("not yet"))).await
}

/// Fails if `future` is not done by the deadline.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(DEADLINE, future).await.with_context(|| format!("timed out waiting for {what}"))
}
