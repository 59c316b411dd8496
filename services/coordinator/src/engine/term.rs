//! One term as the leader: take what is waiting, load, decide, commit, and only then act.
//!
//! A term ends at its first fault. Dropping it forgets what was decided but not committed, closes
//! every stream and fails every waiting call, so the next term starts from the database alone.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use resurgo_core::{
    coordinator::{Coordinator, Decided, Input},
    settings::Settings,
    state::Changes,
    time::Time,
};
use resurgo_service::{clock, telemetry};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    failpoints,
    handle::{Inbox, Message},
    histories,
    metrics::METRICS,
    outlets::Outlets,
    report,
};
use crate::store::{Result, Writer, tables};

/// Senders wait beyond this. A batch takes the whole queue, so no heartbeat is left behind in it.
const QUEUED_MESSAGES: usize = 1024;
/// How often the gauges are brought up to date.
const SAMPLING: Duration = Duration::from_secs(1);

pub(super) struct Term<'a> {
    writer: Writer<'a>,
    core: Coordinator,
    queue: mpsc::Receiver<Message>,
    outlets: Outlets,
    exports_traces: bool,
    next_sample: Instant,
}

impl<'a> Term<'a> {
    pub(super) async fn restore(
        mut writer: Writer<'a>,
        settings: Settings,
    ) -> Result<(Self, Inbox)> {
        let span = tracing::info_span!("restore");
        let snapshot = writer.snapshot().await?;
        let unsettled_turns = snapshot.turns.len();
        let (inbox, queue) = mpsc::channel(QUEUED_MESSAGES);
        let mut term = Self {
            writer,
            core: Coordinator::restore(settings, snapshot, clock::now()),
            queue,
            outlets: Outlets::default(),
            exports_traces: telemetry::traceparent_of(&span).is_some(),
            next_sample: Instant::now(),
        };
        term.decide(Vec::new()).await?;
        tracing::info!(parent: &span, unsettled_turns, "ready");
        Ok((term, Inbox(inbox)))
    }

    pub(super) async fn run(mut self, shutdown: &CancellationToken) -> Result<()> {
        let mut messages = Vec::new();
        let mut stopped = pin!(shutdown.cancelled());
        let mut alarm = pin!(sleep(Duration::ZERO));
        loop {
            alarm.as_mut().reset(self.next_wake().into());
            tokio::select! {
                biased;
                () = &mut stopped => break,
                _ = self.queue.recv_many(&mut messages, QUEUED_MESSAGES) => {}
                () = &mut alarm => {}
            }
            self.take(messages.drain(..)).await?;
            self.sample().await?;
        }
        drop((self.queue, self.outlets));
        self.writer.close().await
    }

    fn next_wake(&self) -> Instant {
        let for_rules = Instant::now() + self.core.next_wake().since(clock::now());
        for_rules.min(self.writer.next_upkeep())
    }

    async fn take(&mut self, messages: impl Iterator<Item = Message>) -> Result<()> {
        let (mut inputs, mut views) = (Vec::new(), Vec::new());
        for message in messages {
            match message {
                Message::Opened(stream, outlet) => self.outlets.open(stream, outlet),
                Message::Input(input) => {
                    if let Input::Closed(stream) = input {
                        self.outlets.close(stream);
                    }
                    inputs.push(input);
                }
                Message::Operation(operation, asker) => {
                    inputs.push(Input::Operation(self.outlets.await_answer(asker), operation));
                }
                Message::View(view) => views.push(view),
            }
        }
        self.decide(inputs).await?;
        views.into_iter().for_each(|view| view(&self.core));
        Ok(())
    }

    async fn decide(&mut self, inputs: Vec<Input>) -> Result<()> {
        let now = clock::now();
        self.load(now, &inputs).await?;
        let Decided { changes, mut actions } = self.core.decide(now, inputs);
        if !changes.is_empty() {
            self.commit(&changes).await.inspect_err(|_| METRICS.commit_failures.inc())?;
        }
        histories::attach(&mut self.writer.db, &mut actions).await?;
        // Before acting, so that a leader that wakes from a pause first learns if it was replaced.
        self.writer.keep_up().await?;
        self.outlets.carry_out(actions);
        Ok(())
    }

    async fn load(&mut self, now: Time, inputs: &[Input]) -> Result<()> {
        loop {
            let needs = self.core.needs(now, inputs);
            if needs.is_empty() {
                return Ok(());
            }
            let loaded = self.writer.load(&needs).await?;
            self.core.supply(needs, loaded);
        }
    }

    async fn commit(&mut self, changes: &Changes) -> Result<()> {
        let spans = self.exports_traces.then(|| report::spans(changes));
        failpoints::pass("before_commit", changes);
        let began = Instant::now();
        self.writer.commit(changes).await?;
        METRICS.count_commit(changes, began.elapsed());
        failpoints::pass("after_commit", changes);
        drop(spans);
        changes.recoveries.iter().for_each(report::recovery);
        changes.deliveries.values().flatten().for_each(report::delivery);
        Ok(())
    }

    async fn sample(&mut self) -> Result<()> {
        if Instant::now() >= self.next_sample {
            let mut status = self.core.status();
            tables::add_counts(&mut self.writer.db, status.counts.get_or_insert_default()).await?;
            METRICS.sample(&status, clock::now());
            self.next_sample = Instant::now() + SAMPLING;
        }
        Ok(())
    }
}
