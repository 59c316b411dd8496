//! A turn's model step, with the compaction that it may need first.

use std::sync::Arc;

use resurgo_core::{compaction::SUMMARY_PROMPT, request::History, step};
use resurgo_proto::{
    Discard, SessionEvent, Setup, WatchSessionResponse, watch_session_response::Event,
};
use resurgo_service::failpoint;

use super::{Exit, Run, setups::Prepared};
use crate::model::{ModelError, Streamed};

impl Run {
    pub(super) async fn ask_model(&mut self) -> Result<(), Exit> {
        let prepared = self.prepare().await?;
        let Prepared { setup, zone, .. } = &*prepared;
        let history = History::of(self.transcript.entries(), &self.turn_id);
        if history.is_near_limit(setup, self.context_tokens())
            && history.cut(self.context_tokens()).is_some()
        {
            return Box::pin(self.compact(String::new())).await;
        }

        failpoint!("gateway.before_model");
        let request = history.request(setup, zone);
        let mut on_event = |streamed: Streamed<'_>| self.show(streamed);
        let answer = self.agent.models.complete(&self.claim.model, &request, &mut on_event);
        let answer = self.while_owned(answer).await;
        failpoint!("gateway.after_model");
        drop((request, history));
        match answer.inspect_err(|_| self.show(Streamed::Discard))? {
            Ok(response) => {
                let call_id = || format!("call_{:032x}", rand::random::<u128>());
                self.append(step::stamp(response, setup.hash.clone(), self.authority(), call_id))
                    .await
            }
            Err(ModelError::ContextOverflow(reason)) => Box::pin(self.compact(reason)).await,
            Err(ModelError::Failed(reason)) => Err(Exit::Failed(reason)),
        }
    }

    pub(super) async fn cut_overgrown_history(&mut self) -> Result<(), Exit> {
        let history = History::of(self.transcript.entries(), &self.turn_id);
        match history.cut_if_overgrown(self.context_tokens()) {
            Some(cut) => self.append(cut).await,
            None => Ok(()),
        }
    }

    fn context_tokens(&self) -> usize {
        self.agent.models.context_tokens(&self.claim.model) as usize
    }

    /// A turn keeps the prompt and the tools that it began with, on whichever gateway.
    async fn prepare(&mut self) -> Result<Arc<Prepared>, Exit> {
        if let Some(prepared) = &self.setup {
            return Ok(prepared.clone());
        }
        let current = self
            .while_owned(self.agent.setups.current(&self.agent, self.authority(), self.received_at))
            .await?;
        let prepared =
            match self.progress.setup_hash.as_ref().filter(|hash| **hash != current.setup.hash) {
                None => current,
                Some(hash) => loop {
                    match self.while_owned(self.agent.link.read_setup(hash)).await? {
                        Ok(setup) => break Arc::new(Prepared::stored(setup)),
                        Err(refused) if refused.is_retryable() => {}
                        Err(_) => break current,
                    }
                },
            };
        Ok(self.setup.insert(prepared).clone())
    }

    /// Has the older history summarised or, failing that, just cuts it. `overflow` is the
    /// provider's complaint, for when nothing is left to cut.
    async fn compact(&mut self, overflow: String) -> Result<(), Exit> {
        let cut = History::of(self.transcript.entries(), &self.turn_id).cut(self.context_tokens());
        let cut = cut.ok_or_else(|| {
            Exit::Failed(format!("it does not fit the model's context: {overflow}"))
        })?;
        let setup = Setup { prompt: SUMMARY_PROMPT.to_owned(), ..Setup::default() };
        let (request, mut unwatched) = (cut.request(&setup), |_: Streamed<'_>| {});
        let summary = self
            .while_owned(self.agent.models.complete(&self.claim.model, &request, &mut unwatched))
            .await?;
        let summary = summary
            .inspect_err(|error| tracing::warn!(%error, "cutting history without a summary"));
        drop(request);

        self.append(cut.finish(summary.ok())).await
    }

    fn show(&self, streamed: Streamed<'_>) {
        self.agent.watches.stream(&self.dispatch.session, || SessionEvent {
            session: self.dispatch.session.clone(),
            open_to_chat: self.dispatch.open_to_chat,
            event: Some(WatchSessionResponse {
                turn_id: self.turn_id.clone(),
                event: Some(match streamed {
                    Streamed::Delta(text) => Event::Delta(text.to_owned()),
                    Streamed::Discard => Event::Discard(Discard {}),
                }),
            }),
        });
    }
}
