//! Runs one dispatch: ask the core for the next step, take it, commit it, and again.

mod calls;
mod model;
mod setups;
mod transcripts;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures::FutureExt;
use resurgo_core::{
    ids::TurnId,
    journal::Progress,
    policy::Authority,
    refusal::Refused,
    step::{self, Step, next_step},
    transcript::Transcript,
};
use resurgo_proto::{
    Claim, Dispatch, ListEntriesRequest, Role, Write, command, entry::Body, reply, write,
};
use resurgo_service::{failpoint, span_in};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::{calls::Script, setups::Prepared};
pub(crate) use self::{setups::Setups, transcripts::Transcripts};
use crate::agent::Agent;

struct Run {
    agent: Arc<Agent>,
    /// Without its claim and its entries.
    dispatch: Dispatch,
    claim: Arc<Claim>,
    turn_id: String,
    received_at: Instant,
    /// Cancelled when the gateway no longer owns the turn.
    lost: CancellationToken,
    transcript: Transcript,
    progress: Progress,
    setup: Option<Arc<Prepared>>,
    script: Option<Script>,
}

/// Why a run ends.
enum Exit {
    /// The turn has settled, waits, or is someone else's now.
    Released,
    /// The turn cannot go on, for this reason.
    Failed(String),
}

pub(crate) fn spawn(agent: Arc<Agent>, mut dispatch: Dispatch, lost: CancellationToken) {
    let claim = Arc::new(dispatch.claim.take().unwrap_or_default());
    let turn_id = TurnId(dispatch.turn).to_string();
    let span = span_in!(&claim.traceparent, "turn", id = %turn_id, attempt = dispatch.attempt);
    let received_at = Instant::now();
    let task = async move {
        let mut transcript = agent.transcripts.take(dispatch.session_id);
        transcript.adopt(&mut dispatch);
        let mut run = Run {
            agent,
            dispatch,
            claim,
            turn_id,
            received_at,
            lost,
            transcript,
            progress: Progress::default(),
            setup: None,
            script: None,
        };

        let exit = AssertUnwindSafe(run.steps()).catch_unwind().await;
        let exit =
            exit.unwrap_or_else(|_| Err(Exit::Failed("the gateway hit a bug; see its log".into())));
        if let Err(Exit::Failed(reason)) = exit {
            let reason = run.agent.redactor.redact(reason);
            tracing::warn!(reason, "the turn failed");
            drop(run.commit(write::Step::Fail(reason)).await);
        }
        run.agent.transcripts.put(run.dispatch.session_id, run.transcript);
    };
    tokio::spawn(task.instrument(span));
}

impl Run {
    async fn steps(&mut self) -> Result<std::convert::Infallible, Exit> {
        failpoint!("gateway.after_accept");
        let _typing = self.claim.route.as_ref().map(|route| self.agent.channels.typing(route));
        self.catch_up(self.dispatch.newest).await?;
        if self.agent.hook.is_some() && self.progress.responses == 0 {
            Box::pin(self.cut_overgrown_history()).await?;
        }
        loop {
            match next_step(&self.progress, self.authority(), self.agent.hook.is_some()) {
                Step::Commit(step) => self.commit(self.vet(step)).await?,
                Step::AskModel => self.ask_model().await?,
                // Boxed, so that a turn that only talks does not carry their state.
                Step::RunHook => Box::pin(self.run_hook()).await?,
                Step::RunTool(call) => Box::pin(self.run_tool(&call)).await?,
            }
        }
    }

    fn authority(&self) -> Authority<'_> {
        Authority::of_turn(&self.agent.policy, &self.claim, &self.dispatch, &self.progress)
    }

    /// Gives up on `work` when the turn is lost, and never starts it afterwards.
    async fn while_owned<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        tokio::select! {
            biased;
            () = self.lost.cancelled() => Err(Exit::Released),
            done = work => Ok(done),
        }
    }

    async fn append(&mut self, body: Body) -> Result<(), Exit> {
        self.commit(step::append(body)).await
    }

    async fn commit(&mut self, step: write::Step) -> Result<(), Exit> {
        let is_response = matches!(&step, write::Step::Append(entry) if matches!(entry.body, Some(Body::Response(_))));
        let unstored = self.setup.clone().filter(|setup| is_response && !setup.is_stored());
        let write = Write {
            turn: self.dispatch.turn,
            epoch: self.dispatch.epoch,
            after: self.progress.last,
            step: Some(step),
            setup: unstored.as_ref().map(|prepared| prepared.setup.clone()),
        };
        let Ok(Some(reply::Body::Written(written))) =
            self.agent.link.call(command::Body::Write(write)).await
        else {
            return Err(Exit::Released);
        };
        if let Some(setup) = unstored {
            setup.mark_stored();
        }
        self.transcript.extend(written.entries);
        if written.released { Err(Exit::Released) } else { self.catch_up(written.last).await }
    }

    /// Reads whatever the transcript lacks up to the entry `number`, and folds it in.
    async fn catch_up(&mut self, number: u64) -> Result<(), Exit> {
        while self.transcript.through() < number {
            let after = self.transcript.through();
            let session = self.dispatch.session.clone();
            let range =
                ListEntriesRequest { session, after, page_size: 1000, ..Default::default() };
            match self.while_owned(self.agent.link.read_session(Role::Admin, range)).await? {
                Ok(read) => {
                    let entries = read.page.unwrap_or_default().entries;
                    self.transcript.fill(read.session_id, entries, number);
                    self.transcript.shed(&self.turn_id, self.agent.models.largest_context());
                }
                Err(refused) if refused.is_retryable() => continue,
                Err(refused) => return Err(unreadable(&refused)),
            }
            if self.transcript.through() == after {
                return Err(unreadable(&Refused::not_found(format!(
                    "entry {} is missing",
                    after + 1
                ))));
            }
        }
        self.transcript.catch_up(&self.turn_id, &mut self.progress);
        Ok(())
    }
}

fn unreadable(cause: &Refused) -> Exit {
    Exit::Failed(format!("its history cannot be read ({cause}); /new starts afresh"))
}
