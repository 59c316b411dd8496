//! Listing, explaining and resetting sessions.

use futures::future::join_all;
use resurgo_core::{
    advice::advise,
    coordinator::{Answer, Operation},
    limits::check_session_key,
    refusal::Refused,
};
use resurgo_proto::{
    ErrorReason, GetSessionResponse, ListSessionsRequest, ListSessionsResponse,
    ResetSessionsRequest, ResetSessionsResponse, SessionState, reset_sessions_request::Target,
};

use super::{Api, Failure, paging};
use crate::store::tables::{Page, delivered, deliveries, recoveries, sessions, turns};

const TURNS: u32 = 50;
const EVENTS: u32 = 200;
const DELIVERIES: u32 = 200;
/// How many tombstoned sessions are reset at a time, so that other work goes on in between.
const RESETS: u32 = 256;

impl Api {
    pub(super) async fn sessions(
        &self,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse, Failure> {
        let page = paging::requested(request.page_size, &request.page_token)?;
        let mut rows = sessions::list(&mut self.reader().await?, request.state(), page).await?;
        let next_page_token = paging::next_token(page, &mut rows, |(place, _)| place.to_string());
        let sessions = rows.into_iter().map(|(_, session)| session).collect();
        Ok(ListSessionsResponse { sessions, next_page_token })
    }

    pub(super) async fn explain(&self, key: &str) -> Result<GetSessionResponse, Failure> {
        check_session_key(key)?;
        let db = &mut self.reader().await?;
        let (id, session) =
            sessions::find(db, key).await?.ok_or_else(|| Refused::no_session(key))?;
        let turns = turns::latest(db, id, TURNS).await?;
        let facts = GetSessionResponse {
            session: Some(session),
            events: recoveries::latest(db, id, EVENTS).await?,
            deliveries: deliveries::of_session(db, key, DELIVERIES).await?,
            delivered: delivered::latest(db, &turns, DELIVERIES).await?,
            turns,
            advice: String::new(),
        };
        Ok(GetSessionResponse { advice: advise(&facts), ..facts })
    }

    pub(super) async fn reset(
        &self,
        request: ResetSessionsRequest,
    ) -> Result<ResetSessionsResponse, Failure> {
        let keep_history = request.keep_history;
        let reset = match request.target {
            Some(Target::Session(key)) => self.reset_one(&key, keep_history, false).await?,
            Some(Target::Tombstoned(true)) => self.reset_tombstoned(keep_history).await?,
            _ => Err(Refused::invalid("name a session, or ask for the tombstoned ones"))?,
        };
        Ok(ResetSessionsResponse { reset })
    }

    async fn reset_one(
        &self,
        key: &str,
        keep_history: bool,
        only_tombstoned: bool,
    ) -> Result<u64, Failure> {
        let reset = Operation::ResetSession { session: key.into(), keep_history, only_tombstoned };
        Ok((self.operate(reset).await? == Answer::Done).into())
    }

    async fn reset_tombstoned(&self, keep_history: bool) -> Result<u64, Failure> {
        let (mut page, mut count) = (Page { before: None, size: RESETS }, 0);
        loop {
            let found =
                sessions::list(&mut self.reader().await?, SessionState::Tombstoned, page).await?;
            let Some((last, _)) = found.last() else { return Ok(count) };
            page.before = Some(*last);
            let resets =
                found.iter().map(|(_, it)| self.reset_one(&it.session, keep_history, true));
            for reset in join_all(resets).await {
                match reset {
                    // It was deleted meanwhile.
                    Err(Failure(refused)) if refused.reason == ErrorReason::NotFound => {}
                    reset => count += reset?,
                }
            }
        }
    }
}
