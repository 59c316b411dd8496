//! What the coordinator has given this gateway to do: turns, sends and commands to watch.

use std::sync::{Arc, Mutex};

use resurgo_core::{
    holdings::{Holdings, Phase, Response},
    refusal::Refused,
};
use resurgo_proto::{
    self as proto, Dispatch, Drain, Goodbye, RestartOrder, RunTask, command, directive::Body, reply,
};
use resurgo_service::failpoint;
use tokio::sync::{Notify, mpsc};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::{agent::Agent, link::Link, lock, metrics, turn};

pub(crate) struct Work {
    agent: Arc<Agent>,
    restarts: mpsc::Sender<RestartOrder>,
    state: Mutex<State>,
    /// Wakes a drain when something may have ended.
    changed: Notify,
}

#[derive(Default)]
struct State {
    held: Holdings<DropGuard, AbortOnDropHandle<()>>,
    connected: bool,
}

impl Work {
    pub(crate) fn new(agent: Arc<Agent>, restarts: mpsc::Sender<RestartOrder>) -> Self {
        Self { agent, restarts, state: Mutex::default(), changed: Notify::new() }
    }

    pub(crate) fn link(&self) -> &Link {
        &self.agent.link
    }

    pub(crate) fn obey(&self, directive: Body) {
        let Agent { channels, watches, mcp, .. } = &*self.agent;
        match directive {
            Body::Dispatch(dispatch) => self.start_turn(dispatch),
            Body::Cancel(held) => lock(&self.state).held.cancel(held),
            Body::Send(send) => self.start_send(send),
            Body::RunTask(task) => self.watch_task(task),
            Body::Lease(lease) => channels.lease(lease),
            Body::Event(event) => watches.deliver(event),
            Body::WatchedElsewhere(subscription) => watches.set_watched_elsewhere(subscription),
            // An order that finds no room stays requested, and comes again with the next stream.
            Body::Restart(order) => drop(self.restarts.try_send(order)),
            Body::Breaker(breaker) => {
                channels.set_inbound(!breaker.tripped);
                if breaker.tripped {
                    tracing::warn!("the crash-loop breaker is tripped; side services stay off");
                } else {
                    mcp.start();
                }
            }
            Body::Welcome(_) | Body::Rejection(_) | Body::Reply(_) | Body::Settled(_) => {}
        }
    }

    fn start_turn(&self, dispatch: Dispatch) {
        failpoint!("gateway.before_accept");
        lock(&self.state).held.offer_turn(dispatch, self.agent.capacity, |response| {
            let lost = CancellationToken::new();
            match response {
                Response::Run(dispatch) => turn::spawn(self.agent.clone(), dispatch, lost.clone()),
                Response::Decline(write) => self.link().tell(command::Body::Write(write)),
            }
            lost.drop_guard()
        });
    }

    fn start_send(&self, send: proto::Send) {
        let agent = self.agent.clone();
        lock(&self.state).held.offer_send(send, |send| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                let report = agent.channels.send(&send).await;
                agent.link.tell(command::Body::SendReport(report));
            }))
        });
    }

    fn watch_task(&self, task: RunTask) {
        let agent = self.agent.clone();
        lock(&self.state).held.offer_task(task, |task| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                let report = agent.keepers.run(&task).await;
                agent.workspace.restore_id();
                let state = report.state();
                let committed = agent.link.call(command::Body::TaskReport(report));
                // In a task of its own, because the reply ends this one.
                tokio::spawn(async move {
                    if committed.await.is_ok() {
                        agent.keepers.forget_output(&task, state).await;
                    }
                });
            }))
        });
    }

    /// Lets go of what a reply accounts for. Drop the guard only once the run has that reply.
    pub(crate) fn on_reply(
        &self,
        command: &command::Body,
        outcome: &Result<Option<reply::Body>, Refused>,
    ) -> Option<DropGuard> {
        lock(&self.state).held.on_reply(command, outcome)
    }

    pub(crate) fn frame_done(&self) {
        metrics::TURNS.set(lock(&self.state).held.turn_count() as i64);
        self.changed.notify_waiters();
    }

    pub(crate) fn set_connected(&self, connected: bool) {
        lock(&self.state).connected = connected;
        metrics::LINKED.set(connected.into());
        if connected {
            self.agent.watches.on_new_stream();
            // The coordinator may be on a restored database, of which the caches know nothing.
            self.agent.transcripts.clear();
            self.agent.setups.clear();
        }
        self.changed.notify_waiters();
    }

    pub(crate) fn holdings(&self) -> proto::Holdings {
        lock(&self.state).held.list()
    }

    /// The boot is over: its runs, sends and polls are no longer its own.
    pub(crate) fn abandon(&self) {
        let mut state = lock(&self.state);
        state.held.abandon();
        state.connected = false;
        self.agent.channels.release_all();
    }

    pub(crate) fn is_draining(&self) -> bool {
        lock(&self.state).held.phase >= Phase::Draining
    }

    pub(crate) fn is_leaving(&self) -> bool {
        lock(&self.state).held.phase == Phase::Leaving
    }

    /// Takes no new work from now on, and returns when the rest has ended or been handed over.
    pub(crate) async fn drain(&self) {
        lock(&self.state).held.phase = Phase::Draining;
        self.link().tell(command::Body::Drain(Drain {}));
        self.until(|state| state.held.is_empty() && (!state.connected || self.link().is_idle()))
            .await;
    }

    /// Starts nothing more, and returns when no send is in flight.
    pub(crate) async fn finish_sends(&self) {
        lock(&self.state).held.phase = Phase::Leaving;
        self.until(|state| !state.held.is_sending()).await;
    }

    /// Has what is still held marked as interrupted. Says whether there is any such work.
    pub(crate) fn say_goodbye(&self) -> bool {
        let holdings = self.holdings();
        let holds_work = holdings != proto::Holdings::default();
        self.link().tell(command::Body::Goodbye(Goodbye { holdings: Some(holdings) }));
        holds_work
    }

    pub(crate) fn is_connected(&self) -> bool {
        lock(&self.state).connected
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&lock(&self.state)) {
                return;
            }
            changed.await;
        }
    }
}
