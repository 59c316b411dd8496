//! Runs an account's receiver while this boot holds its lease. One task does it, so that polls
//! never overlap.

use std::{future::pending, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use resurgo_proto::Lease;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{account::Account, adapter::Cause, inbox::Inbox};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A receiver that ran for this long starts again from the shortest pause.
const STEADY: Duration = Duration::from_secs(60);
const LONGEST_PLATFORM_WAIT: Duration = Duration::from_hours(1);

pub(super) struct Receiver {
    orders: watch::Sender<Orders>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Orders {
    lease: Option<Lease>,
    inbound: bool,
}

impl Receiver {
    pub(super) fn spawn(account: Arc<Account>) -> Self {
        let orders = watch::Sender::new(Orders { lease: None, inbound: true });
        let task = tokio::spawn(obey(account, orders.clone()));
        Self { orders, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn lease(&self, lease: Lease) {
        self.orders.send_if_modified(|orders| {
            let known = orders.lease.as_ref().is_some_and(|held| {
                if lease.held { lease.epoch == held.epoch } else { lease.epoch < held.epoch }
            });
            if !known {
                orders.lease = lease.held.then_some(lease);
            }
            !known
        });
    }

    pub(super) fn set_inbound(&self, on: bool) {
        self.orders.send_if_modified(|orders| std::mem::replace(&mut orders.inbound, on) != on);
    }

    pub(super) fn release(&self) {
        self.orders.send_modify(|orders| orders.lease = None);
    }
}

async fn obey(account: Arc<Account>, orders: watch::Sender<Orders>) {
    let mut changes = orders.subscribe();
    let mut inbox: Option<Inbox> = None;
    loop {
        let Orders { lease, inbound } = changes.borrow_and_update().clone();
        // Under one lease the inbox stays, because its cursor is newer than the lease's.
        if inbox.as_ref().map(|inbox| inbox.epoch) != lease.as_ref().map(|lease| lease.epoch) {
            account.health.forget();
            inbox = lease.map(|lease| Inbox::new(account.clone(), &lease));
        }
        let receiving = async {
            match inbox.as_mut().filter(|_| inbound) {
                Some(inbox) => receive_until_fenced(&account, inbox).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            epoch = receiving => orders.send_modify(|orders| {
                orders.lease.take_if(|lease| lease.epoch == epoch);
            }),
        }
    }
}

/// Returns the epoch that the coordinator refused.
async fn receive_until_fenced(account: &Account, inbox: &mut Inbox) -> u64 {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(SHORTEST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times();
    let mut pauses = backoff.build();
    loop {
        let started = Instant::now();
        let wait = match account.adapter.receive(inbox).await {
            Ok(()) => Duration::ZERO,
            Err(failure) if failure.cause == Cause::LeaseLost => return inbox.epoch,
            Err(failure) => {
                account.health.receiving(Some(account.explain(&failure)));
                failure.wait.min(LONGEST_PLATFORM_WAIT)
            }
        };
        if started.elapsed() > STEADY {
            pauses = backoff.build();
        }
        sleep(pauses.next().unwrap_or(LONGEST_PAUSE).max(wait)).await;
    }
}
