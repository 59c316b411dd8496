//! Fills the shared ledger from the witnesses and the API, and has the invariants judge it.

mod chats;
mod effects;
mod requests;
mod tasks;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use resurgo_proto::{
    Counts, DeliveryInfo, Entry, GetStatusRequest, ListDeliveriesRequest, ListSessionsRequest,
    NoticeKind, entry::Body,
};
use resurgo_sim::{Invariant, Ledger, Violation, ledger::Transcript};
use resurgo_test_support::{cluster::notices, wait::DEADLINE};
use tokio::time::{Instant, sleep};

use crate::{World, errand::SCRIPTED_FAILURE, world::Memory};

const POLL: Duration = Duration::from_millis(30);
const PAGE: u32 = 1000;
const CONCURRENT_READS: usize = 16;
/// Besides the script: an interrupted run of a recurring job, and a restart past the limit.
const MEANT_FAILURES: [&str; 3] =
    [SCRIPTED_FAILURE, "turns of its kind are not resumed", "restarts in 10 minutes"];

/// How the turns ended, and which promises were broken.
#[derive(Clone, Debug, Default)]
pub struct Audit {
    pub turns: usize,
    /// The notes that told the model of a restart.
    pub resumes: usize,
    /// Executions of anything that is not safe to repeat.
    pub effects: usize,
    pub resend_notices: usize,
    pub tombstones: usize,
    /// Sends that were given up as unknown, or were refused.
    pub dead_letters: usize,
    /// The reasons of the turns that failed although nothing was meant to fail them.
    pub failures: Vec<String>,
    pub violations: Vec<Violation>,
}

impl Audit {
    pub fn is_clean(&self) -> bool {
        self.violations.is_empty() && self.failures.is_empty()
    }
}

impl World {
    /// Waits until all work has ended and nothing is owed, and otherwise until the deadline.
    pub async fn audit(&self) -> Result<Audit> {
        let deadline = Instant::now() + DEADLINE;
        while Instant::now() < deadline {
            if self.live_work().await.is_ok_and(|work| work.is_empty())
                && let Ok(audit) = self.audit_now().await
                && !audit.violations.iter().any(may_yet_pass)
            {
                return Ok(audit);
            }
            sleep(POLL).await;
        }
        self.audit_now().await
    }

    async fn audit_now(&self) -> Result<Audit> {
        let Memory { accepted, deleted, recurring_jobs } = self.memory().clone();
        let (transcripts, dead_letters) = (self.transcripts().await?, self.dead_letters().await?);
        let unfinished = self.live_work().await?;
        let mut ledger = Ledger { transcripts, accepted, unfinished, ..Ledger::default() };
        for transcript in deleted {
            if ledger.transcripts.iter().any(|stored| stored.session == transcript.session) {
                ledger.unfinished.push(format!("{} outlived its deletion", transcript.session));
            }
            ledger.transcripts.push(transcript);
        }
        effects::record(self, &mut ledger)?;
        tasks::record(&mut ledger);
        tasks::record_slots(&recurring_jobs, &mut ledger);
        chats::record(self, &dead_letters, &mut ledger);
        requests::record(&self.model.ledger(), &mut ledger);

        let count = |is: fn(&Body) -> bool| bodies(&ledger).filter(|(_, body)| is(body)).count();
        let of_kind =
            |kind| ledger.transcripts.iter().flat_map(move |it| notices(&it.entries, kind));
        let is_meant = |reason: &&str| MEANT_FAILURES.iter().any(|it| reason.contains(it));
        Ok(Audit {
            turns: count(|body| matches!(body, Body::Input(_))),
            resumes: count(|body| matches!(body, Body::Note(_))),
            effects: ledger.effects.len(),
            resend_notices: of_kind(NoticeKind::Resend).count(),
            tombstones: of_kind(NoticeKind::Tombstone).count(),
            dead_letters: dead_letters.len(),
            failures: of_kind(NoticeKind::Failure)
                .filter(|it| !is_meant(it))
                .map(str::to_owned)
                .collect(),
            violations: ledger.violations(),
        })
    }

    /// What has not ended, in words.
    async fn live_work(&self) -> Result<Vec<String>> {
        let status = self.cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
        ensure!(status.problem.is_empty(), "{}", status.problem);
        let counts: Counts = status.counts.context("the status has no counts")?;
        let live = [
            (counts.queued_turns, "queued turns"),
            (counts.running_turns, "running turns"),
            (counts.waiting_turns, "waiting turns"),
            (counts.interrupted_turns, "interrupted turns"),
            (counts.live_tasks, "live tasks"),
            (counts.schedules, "schedules"),
            (counts.pending_deliveries, "pending deliveries"),
        ];
        let live = live.into_iter().filter(|(count, _)| *count > 0);
        Ok(live.map(|(count, what)| format!("{count} {what}")).collect())
    }

    async fn transcripts(&self) -> Result<Vec<Transcript>> {
        let (client, mut sessions) = (self.cluster.client(), Vec::new());
        let mut request = ListSessionsRequest { page_size: PAGE, ..Default::default() };
        loop {
            let page = client.admin().list_sessions(request.clone()).await?.into_inner();
            sessions.extend(page.sessions.into_iter().map(|info| info.session));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        let read = async |session: String| {
            let entries = client.entries(&session).await?;
            Ok(Transcript { session, entries, ..Transcript::default() })
        };
        stream::iter(sessions).map(read).buffered(CONCURRENT_READS).try_collect().await
    }

    async fn dead_letters(&self) -> Result<Vec<DeliveryInfo>> {
        let (mut admin, mut letters) = (self.cluster.admin(), Vec::new());
        let mut request =
            ListDeliveriesRequest { page_size: PAGE, dead_letters: true, ..Default::default() };
        loop {
            let page = admin.list_deliveries(request.clone()).await?.into_inner();
            letters.extend(page.deliveries);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(letters);
            }
        }
    }
}

/// The status shows neither a restart under way, nor a message that is still with its platform.
fn may_yet_pass(violation: &Violation) -> bool {
    use Invariant::{EverythingEnds, HeardOnce, InputKept, MessageDelivered};
    matches!(violation.invariant, EverythingEnds | HeardOnce | InputKept | MessageDelivered)
}

fn bodies(ledger: &Ledger) -> impl Iterator<Item = (&Entry, &Body)> {
    ledger.transcripts.iter().flat_map(bodies_of)
}

fn bodies_of(transcript: &Transcript) -> impl Iterator<Item = (&Entry, &Body)> {
    transcript.entries.iter().filter_map(|entry| Some((entry, entry.body.as_ref()?)))
}
