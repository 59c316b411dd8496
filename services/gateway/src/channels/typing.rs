//! Keeps a chat's typing indicator on while a turn runs.

use std::{sync::Arc, time::Duration};

use resurgo_proto::Route;
use tokio::{sync::oneshot, time::timeout};

use super::adapter::Adapter;

/// A turn that ends sooner costs the platform no request.
const DELAY: Duration = Duration::from_millis(250);

/// The indicator goes off when this is dropped.
#[must_use]
pub(crate) struct Typing {
    _alive: Option<oneshot::Sender<()>>,
}

impl Typing {
    pub(super) fn start(adapter: Option<&Arc<dyn Adapter>>, route: &Route) -> Self {
        let alive = adapter.and_then(|adapter| {
            let interval = adapter.typing_interval()?;
            let (alive, dropped) = oneshot::channel();
            tokio::spawn(show(adapter.clone(), route.clone(), interval, dropped));
            Some(alive)
        });
        Self { _alive: alive }
    }
}

/// The indicator is a courtesy, so its failures are ignored.
async fn show(
    adapter: Arc<dyn Adapter>,
    route: Route,
    interval: Duration,
    mut dropped: oneshot::Receiver<()>,
) {
    let (mut pause, mut shown) = (DELAY, false);
    while timeout(pause, &mut dropped).await.is_err() {
        let wait = adapter.typing(&route, true).await.err().map(|failure| failure.wait);
        (pause, shown) = (interval.max(wait.unwrap_or_default()), true);
    }
    if shown {
        let _ = adapter.typing(&route, false).await;
    }
}
