//! The one path by which input enters: from clients, from channels and from the system.

use resurgo_proto::{
    Admit, Admitted, Claim, ErrorReason, Ingest, Input, InputKind, NoticeKind, Role, Source,
    TurnStatus, entry::Body, reply,
};

use super::{Coordinator, StreamId, settle::Ending};
use crate::{
    claim,
    control::Control,
    ids::{BootId, SessionKey, TurnId},
    limits::{self, QUEUED_TURNS},
    notices,
    refusal::Refused,
    state::{Key, Session, TurnState},
};

/// A client's call that has yet to get its reply.
#[derive(Debug)]
pub(super) struct Admission {
    stream: StreamId,
    command: u64,
    turn: TurnId,
    duplicate: bool,
    wait: bool,
}

impl Coordinator {
    pub(super) fn admit_call(
        &mut self,
        stream: StreamId,
        boot: BootId,
        command: u64,
        admit: Admit,
    ) -> Result<(), Refused> {
        let wait = admit.wait;
        let (turn, duplicate) = self.admit(boot, admit)?;
        self.batch.admissions.push(Admission { stream, command, turn, duplicate, wait });
        Ok(())
    }

    pub(super) fn answer_admissions(&mut self) {
        for Admission { stream, command, turn, duplicate, wait } in
            std::mem::take(&mut self.batch.admissions)
        {
            let admitted =
                |turn| Some(reply::Body::Admitted(Admitted { turn: Some(turn), duplicate }));
            let outcome = self.report_to(stream, turn, wait).map(admitted);
            self.reply(stream, command, outcome);
        }
    }

    pub(super) fn ingest(&mut self, boot: BootId, ingest: Ingest) -> Result<(), Refused> {
        ingest.messages.iter().try_for_each(limits::check_admit)?;
        if let Some(cursor) = ingest.cursor {
            self.move_cursor(boot, &ingest.account, ingest.epoch, cursor)?;
        }
        ingest.messages.into_iter().try_for_each(|message| self.admit(boot, message).map(drop))
    }

    /// Returns the turn, and whether an earlier call started it.
    fn admit(&mut self, boot: BootId, admit: Admit) -> Result<(TurnId, bool), Refused> {
        limits::check_admit(&admit)?;
        let Admit { session, key, fingerprint, nonce, input, claim, refusal, .. } = admit;
        let (input, mut claim) = (input.unwrap_or_default(), claim.unwrap_or_default());
        let existing = self.sessions.get(session.as_str());
        claim::check_access(claim.role(), &session, existing.map(|it| it.open_to_chat))?;

        // A copy, so that the key does not keep the whole frame that it came in alive.
        let fingerprint = resurgo_proto::Bytes::copy_from_slice(&fingerprint);
        let key = Key { text: key.into(), fingerprint, nonce };
        if let Some(first) =
            existing.and_then(|it| self.batch.receipts.get(&(it.id, key.text.clone())))
        {
            if first.key.fingerprint != key.fingerprint {
                let message = "this idempotency key was used with other content; use a new key";
                return Err(Refused::new(ErrorReason::KeyReused, message));
            }
            return Ok((first.turn, first.key.nonce != key.nonce));
        }

        let control = Control::parse(&input.text);
        let aside = control.is_some() || !refusal.is_empty();
        let obstacle = self.obstacle(boot, existing, &claim).filter(|_| !aside);
        // A chat platform cannot be told to try again, so its message is recorded whatever happens.
        if let Some(refused) = obstacle.clone().filter(|_| claim.source() != Source::Channel) {
            return Err(refused);
        }

        let session = self.ensure_session(&session, claim.role() == Role::Chat);
        let shared = self.session(&session).open_to_chat || claim::is_system_session(&session);
        claim.direct &= claim.source() == Source::Channel || !shared;
        let verdict = match (obstacle, control) {
            _ if !refusal.is_empty() => Some(Ending::answer(refusal)),
            (_, Some(control)) => Some(Ending::answer(self.obey(&session, &claim, control))),
            (Some(refused), None) => Some(self.decline(&session, refused)),
            (None, None) => None,
        };
        let id = self.open_turn(&session, Some(key), claim);
        let kind = if verdict.is_some() { InputKind::Aside } else { InputKind::Message };
        self.append(id, Body::Input(Input { kind: kind.into(), ..input }));
        match verdict {
            Some(ending) => self.end_with(id, ending),
            None => {
                if self.session(&session).reminded {
                    self.session_mut(&session).reminded = false;
                }
                self.turn_mut(id).last_boot = Some(boot);
                self.enqueue(id);
            }
        }
        Ok((id, false))
    }

    /// Why a new message cannot be queued, if it cannot.
    fn obstacle(&self, boot: BootId, session: Option<&Session>, claim: &Claim) -> Option<Refused> {
        let draining = self.boots.get(&boot).is_some_and(|boot| boot.draining);
        if draining && claim.source() != Source::Channel {
            return Some(Refused::restarting());
        }
        let session = session?;
        if session.tombstoned {
            return Some(Refused::new(ErrorReason::SessionTombstoned, notices::TOMBSTONE_REMEDY));
        }
        if session.work.turns.len() > QUEUED_TURNS {
            let message = format!(
                "This session has reached the limit of {QUEUED_TURNS} queued messages. Wait for \
                 the agent, or send /stop."
            );
            return Some(Refused::new(ErrorReason::QueueFull, message));
        }
        let first = self.turn(*session.work.turns.front()?);
        (claim.source() == Source::Standalone).then(|| {
            let owner = first.owner().and_then(|owner| self.boots.get(&owner));
            let orphaned = owner.is_some_and(|owner| owner.stream.is_none());
            let cause = match first.state {
                TurnState::Interrupted => "a recovery pending",
                _ if orphaned => "a recovery pending",
                _ => "a turn under way",
            };
            let remedy = "send it through the gateway, or send /new there";
            Refused::new(ErrorReason::SessionBusy, format!("this session has {cause}; {remedy}"))
        })
    }

    /// A chat is reminded once, however many of its messages are declined.
    fn decline(&mut self, session: &SessionKey, refused: Refused) -> Ending {
        let reminded = std::mem::replace(&mut self.session_mut(session).reminded, true);
        let status = match refused.reason {
            ErrorReason::SessionTombstoned => TurnStatus::Abandoned,
            _ => TurnStatus::Failed,
        };
        Ending { status, quiet: reminded, ..Ending::answer(refused.message) }
    }

    /// Starts a turn for the system, whatever the length of the queue. If the session is tombstoned,
    /// or was reset after the work with the id `cause` began, the input is only recorded.
    pub(super) fn inject(&mut self, session: &SessionKey, claim: Claim, text: String, cause: u64) {
        let Some(record) = self.sessions.get(session) else { return };
        let runs = !record.tombstoned && record.reset_id < cause;
        let claim = if runs { claim } else { claim::at_home(&claim, Source::TaskResult) };
        let id = self.open_turn(session, None, claim);
        let kind = if runs { InputKind::System } else { InputKind::Aside };
        self.append(id, Body::Input(Input { text, kind: kind.into(), ..Input::default() }));
        if runs {
            self.enqueue(id);
        } else {
            let text =
                "This was recorded, and started no turn: the session is closed or was reset.";
            self.end_with(
                id,
                Ending { status: TurnStatus::Abandoned, quiet: true, ..Ending::answer(text) },
            );
        }
    }

    /// Tells a session and its chat some news. It is a turn of its own, so that it splits no other.
    pub(super) fn tell(&mut self, session: &SessionKey, creator: &Claim, text: String) {
        if self.sessions.contains_key(session) {
            let id = self.open_turn(session, None, claim::at_home(creator, Source::TaskResult));
            self.end_with(id, Ending { kind: NoticeKind::Report, ..Ending::answer(text) });
        }
    }
}
