//! Carries an editor's requests to the gateway, and a turn's progress back.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use agent_client_protocol::{
    Client, Error,
    v1::{
        ConnectionTo,
        schema::{
            LoadSessionRequest, LoadSessionResponse, PromptRequest, PromptResponse,
            RequestPermissionOutcome, SessionId, SessionNotification, SessionUpdate, StopReason,
        },
    },
};
use futures::{StreamExt, stream::FuturesUnordered};
use resurgo_core::control::Control;
use resurgo_proto::{
    ApprovalRequest, Entry, ListEntriesRequest, ListEntriesResponse, NoticeKind,
    SendMessageRequest, TurnStatus, entry::Body,
};
use tokio_util::sync::CancellationToken;

use super::translate::{self, ALLOW};
use crate::client::{Conversation, Gateway, Update, message};

/// How many entries back a request for approval is looked for.
const RECAP: u32 = 20;

pub(super) struct Bridge {
    gateway: Gateway,
    /// What cancels the prompts of each session that has had one since it was last cancelled.
    cancellations: Mutex<HashMap<SessionId, CancellationToken>>,
    /// What each session's next prompt starts with. An editor shows nothing for a session until
    /// `session/new` has been answered.
    caveats: Mutex<HashMap<SessionId, String>>,
}

/// One session, as both sides know it.
struct Session {
    id: SessionId,
    gateway: Gateway,
    editor: ConnectionTo<Client>,
}

impl Bridge {
    pub(super) fn new(gateway: Gateway) -> Self {
        Self { gateway, cancellations: Mutex::default(), caveats: Mutex::default() }
    }

    pub(super) fn set_caveat(&self, session: &SessionId, caveat: Option<String>) {
        let mut caveats = self.caveats.lock().unwrap_or_else(PoisonError::into_inner);
        match caveat {
            Some(caveat) => caveats.insert(session.clone(), caveat),
            None => caveats.remove(session),
        };
    }

    pub(super) fn load(
        &self,
        request: LoadSessionRequest,
        editor: ConnectionTo<Client>,
    ) -> impl Future<Output = Result<LoadSessionResponse, Error>> + use<> {
        let session = Session { id: request.session_id, gateway: self.gateway.clone(), editor };
        async move { session.replay().await.map(|()| LoadSessionResponse::new()).map_err(failure) }
    }

    /// Can be cancelled from the moment that it returns.
    pub(super) fn prompt(
        &self,
        request: PromptRequest,
        editor: ConnectionTo<Client>,
    ) -> impl Future<Output = Result<PromptResponse, Error>> + use<> {
        let mut cancellations = self.cancellations.lock().unwrap_or_else(PoisonError::into_inner);
        let cancelled = cancellations.entry(request.session_id.clone()).or_default().clone();
        let session = Session { id: request.session_id, gateway: self.gateway.clone(), editor };
        let caveat =
            self.caveats.lock().unwrap_or_else(PoisonError::into_inner).remove(&session.id);
        async move {
            if let Some(caveat) = caveat {
                session.tell(translate::agent_text(format!("[{caveat}]\n\n"))).map_err(failure)?;
            }
            let request = translate::prompt(&session.id.0, request.prompt)?;
            session.run_turn(request, &cancelled).await.map(PromptResponse::new).map_err(failure)
        }
    }

    pub(super) fn cancel(&self, session: &SessionId) {
        let mut cancellations = self.cancellations.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(prompts) = cancellations.remove(session) {
            prompts.cancel();
        }
    }
}

impl Session {
    async fn replay(&self) -> anyhow::Result<()> {
        let all = ListEntriesRequest { session: self.id.to_string(), ..Default::default() };
        self.gateway
            .each_page(all, |page| {
                let spoken = page.entries.iter().filter(|entry| !answers_command(entry));
                spoken.flat_map(translate::updates).try_for_each(|update| self.tell(update))
            })
            .await
    }

    async fn run_turn(
        &self,
        request: SendMessageRequest,
        cancelled: &CancellationToken,
    ) -> anyhow::Result<StopReason> {
        // This waits out an outage, and a prompt that is cancelled meanwhile must never be sent.
        let joining = Conversation::join(&self.gateway, &self.id.0, RECAP);
        let Some(joined) = cancelled.run_until_cancelled(joining).await else {
            return Ok(StopReason::Cancelled);
        };
        let (mut conversation, recap) = joined?;
        let is_command = Control::parse(&request.text).is_some();
        if !conversation.send_unless(request, cancelled).await? {
            // A try whose answer was lost may have stored it all the same.
            self.gateway.offer(message(&self.id.0, "/stop")).await;
            return Ok(StopReason::Cancelled);
        }
        let mut streamed = String::new();
        // An editor that closed without answering has left a turn that this one queues behind.
        let unanswered = open_approval(&recap).filter(|_| !is_command);
        let mut questions =
            FuturesUnordered::from_iter(unanswered.map(|it| self.ask_permission(it.clone())));
        let mut stopped = false;
        loop {
            let update = tokio::select! {
                update = conversation.next() => update?,
                Some(answered) = questions.next() => {
                    answered?;
                    continue;
                }
                () = cancelled.cancelled(), if !stopped => {
                    stopped = true;
                    self.command("/stop".to_owned()).await?;
                    continue;
                }
            };
            match update {
                Update::Delta(text) => {
                    streamed += &text;
                    self.tell(translate::agent_text(text))?;
                }
                Update::Discard => self.retract(&mut streamed)?,
                Update::Entry(entry) if answers_command(&entry) && !is_command => {}
                Update::Entry(entry) => {
                    if let Some(Body::ApprovalRequest(approval)) = &entry.body {
                        questions.push(self.ask_permission(approval.clone()));
                    }
                    self.relay(entry, &mut streamed)?;
                }
                Update::Settled(_) if stopped => return Ok(StopReason::Cancelled),
                Update::Settled(outcome) => {
                    return match outcome.status() {
                        TurnStatus::Completed => Ok(StopReason::EndTurn),
                        TurnStatus::Stopped => Ok(StopReason::Cancelled),
                        _ => Err(anyhow::anyhow!(outcome.reply)),
                    };
                }
            }
        }
    }

    /// Sends what the editor does not have yet of a new entry.
    fn relay(&self, mut entry: Entry, streamed: &mut String) -> anyhow::Result<()> {
        match &mut entry.body {
            Some(Body::Input(_)) => return Ok(()),
            Some(Body::Response(response)) if response.text.starts_with(streamed.as_str()) => {
                response.text.drain(..std::mem::take(streamed).len());
            }
            // News from other work can arrive in the middle of a response, and does not end it.
            Some(Body::Notice(notice))
                if matches!(notice.kind(), NoticeKind::Report | NoticeKind::Evidence) => {}
            _ => self.retract(streamed)?,
        }
        translate::updates(&entry).into_iter().try_for_each(|update| self.tell(update))
    }

    /// The protocol cannot take text back, so the editor is told in words.
    fn retract(&self, streamed: &mut String) -> anyhow::Result<()> {
        if std::mem::take(streamed).is_empty() {
            return Ok(());
        }
        self.tell(translate::agent_text("\n\n[That answer was cut off, and does not count.]\n\n"))
    }

    /// Anything but an explicit yes is a no.
    async fn ask_permission(&self, approval: ApprovalRequest) -> anyhow::Result<()> {
        let question = translate::permission_request(self.id.clone(), &approval);
        let answer = self.editor.send_request(question).block_task().await;
        let verb = match answer.map(|answer| answer.outcome) {
            Ok(RequestPermissionOutcome::Selected(choice)) if *choice.option_id.0 == *ALLOW => {
                "approve"
            }
            _ => "deny",
        };
        self.command(format!("/{verb} {}", approval.approval_id)).await
    }

    async fn command(&self, text: String) -> anyhow::Result<()> {
        self.gateway.submit(&message(&self.id.0, text)).await.map(drop)
    }

    fn tell(&self, update: SessionUpdate) -> anyhow::Result<()> {
        Ok(self.editor.send_notification(SessionNotification::new(self.id.clone(), update))?)
    }
}

/// The bridge sends commands of its own, whose answers would only confuse the editor's user.
fn answers_command(entry: &Entry) -> bool {
    matches!(&entry.body, Some(Body::Notice(notice)) if notice.kind() == NoticeKind::Answer)
}

/// The request that the session's oldest unsettled turn ends in, if it does.
fn open_approval(recap: &ListEntriesResponse) -> Option<&ApprovalRequest> {
    let turn = recap.unsettled.first()?;
    match &recap.entries.iter().rfind(|entry| entry.turn_id == turn.turn_id)?.body {
        Some(Body::ApprovalRequest(request)) => Some(request),
        _ => None,
    }
}

fn failure(error: anyhow::Error) -> Error {
    Error::new(Error::internal_error().code, format!("{error:#}"))
}
