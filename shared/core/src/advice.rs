//! Explains a session to an operator: where it stands, what happened, and what to do.

use resurgo_proto::{
    DeliveryInfo, DeliveryState, GetSessionResponse, RecoveryEvent, SessionInfo, SessionState,
    TurnStatus,
};

use crate::time::Time;

const ALL_WELL: &str = "Nothing needs doing.";

/// `oldest_unsettled` is the status of the turn that has the session, if any has.
pub fn session_state(tombstoned: bool, oldest_unsettled: Option<TurnStatus>) -> SessionState {
    match oldest_unsettled {
        _ if tombstoned => SessionState::Tombstoned,
        Some(TurnStatus::Queued) => SessionState::Queued,
        Some(TurnStatus::Running) => SessionState::Running,
        Some(TurnStatus::Waiting) => SessionState::Waiting,
        Some(TurnStatus::Interrupted) => SessionState::Interrupted,
        _ => SessionState::Idle,
    }
}

/// Whether an event is a decision, and not what became of a turn that had been resumed.
pub fn is_decision(event: &RecoveryEvent) -> bool {
    !event.action.starts_with("resume") || event.status == "started"
}

/// The `advice` for the other fields of `facts`.
pub fn advise(facts: &GetSessionResponse) -> String {
    let Some(session) = &facts.session else { return String::new() };
    let last_turn = facts.turns.last().map(|turn| turn.status());
    let outbox = outbox(&facts.deliveries);
    let sentences = [
        Some(standing(session, last_turn).to_owned()),
        queue(session),
        facts.events.iter().rfind(|event| is_decision(event)).map(last_recovery),
        Some(remedy(session, last_turn)).filter(|it| outbox.is_none() || it != ALL_WELL),
        outbox,
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

fn standing(session: &SessionInfo, last_turn: Option<TurnStatus>) -> &'static str {
    match (session.state(), last_turn) {
        (SessionState::Tombstoned, _) => {
            "The session is tombstoned: a turn was interrupted on every attempt to resume it, \
             so new messages are refused."
        }
        (SessionState::Queued, _) => "A turn is accepted, and waits for a gateway with room.",
        (SessionState::Running, _) => "A turn is running.",
        (SessionState::Waiting, _) => "A turn waits for an approval, a command or a send.",
        (SessionState::Interrupted, _) => "A turn was interrupted, and waits for a gateway.",
        (_, Some(TurnStatus::NeedsResend)) => {
            "The session is idle. Its last turn was interrupted, and was not safe to resume."
        }
        (_, Some(TurnStatus::Failed)) => "The session is idle. Its last turn failed.",
        (_, Some(TurnStatus::Stopped)) => "The session is idle. Its last turn was stopped.",
        _ => "The session is idle.",
    }
}

fn queue(session: &SessionInfo) -> Option<String> {
    match session.unsettled_turns {
        0 | 1 => None,
        2 => Some("One more turn is queued.".to_owned()),
        turns => Some(format!("{} more turns are queued.", turns - 1)),
    }
}

fn last_recovery(event: &RecoveryEvent) -> String {
    let RecoveryEvent { turn_id, action, reason, .. } = event;
    let time = Time(event.interrupted_ms);
    format!("Turn {turn_id} was interrupted at {time}, and recovery chose `{action}`: {reason}.")
}

fn remedy(session: &SessionInfo, last_turn: Option<TurnStatus>) -> String {
    let key = shell_word(&session.session);
    match (session.state(), last_turn) {
        (SessionState::Tombstoned, _) if session.unsettled_turns > 0 => {
            "Its unsettled turns conflict with the tombstone: run `resurgo doctor --fix`, \
             and then send /new in the session."
                .to_owned()
        }
        (SessionState::Tombstoned, _) => format!(
            "Send /new in it, or run `resurgo sessions reset {key}`; \
             with `--keep-history` the conversation stays."
        ),
        (SessionState::Queued | SessionState::Interrupted, _) => {
            "It goes on by itself; if it does not, see whether `resurgo status` shows a gateway."
                .to_owned()
        }
        (SessionState::Running, _) => "Nothing needs doing; /stop would end it.".to_owned(),
        (SessionState::Waiting, _) => {
            "`resurgo approvals`, `resurgo tasks` and `resurgo deliveries` show what for."
                .to_owned()
        }
        (_, Some(TurnStatus::NeedsResend)) => format!(
            "`resurgo history {key}` shows what may already have been done; \
             check that, and send the request again."
        ),
        (_, Some(TurnStatus::Failed)) => {
            format!("`resurgo history {key}` shows why; the session takes new messages.")
        }
        _ => ALL_WELL.to_owned(),
    }
}

fn outbox(deliveries: &[DeliveryInfo]) -> Option<String> {
    let is_held =
        |it: &DeliveryInfo| matches!(it.state(), DeliveryState::Dead | DeliveryState::Unknown);
    if deliveries.iter().any(is_held) {
        let advice = "A message may not have reached its chat, and is held: \
                      `resurgo deliveries` lists it, to retry or drop.";
        return Some(advice.to_owned());
    }
    (!deliveries.is_empty()).then(|| "A message is still on its way to the chat.".to_owned())
}

/// Anyone can choose a session key, and operators paste these commands.
fn shell_word(text: &str) -> String {
    if text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:@/".contains(it)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use resurgo_proto::TurnInfo;

    use super::*;

    fn facts(key: &str, state: SessionState, last_turn: TurnStatus) -> GetSessionResponse {
        let session =
            SessionInfo { session: key.into(), state: state.into(), ..Default::default() };
        GetSessionResponse {
            session: Some(session),
            turns: vec![TurnInfo { status: last_turn.into(), ..Default::default() }],
            ..Default::default()
        }
    }

    fn event(action: &str, status: &str, reason: &str) -> RecoveryEvent {
        let [action, status, reason] = [action, status, reason].map(str::to_owned);
        RecoveryEvent { action, status, reason, ..Default::default() }
    }

    #[test]
    fn a_tombstone_outranks_whatever_turn_is_left() {
        assert_eq!(session_state(true, Some(TurnStatus::Running)), SessionState::Tombstoned);
        assert_eq!(session_state(false, Some(TurnStatus::Running)), SessionState::Running);
        assert_eq!(session_state(false, None), SessionState::Idle);
    }

    #[test]
    fn the_remedy_for_a_tombstone_is_safe_to_paste() {
        let advice = advise(&facts("a'; ls", SessionState::Tombstoned, TurnStatus::Abandoned));
        assert!(advice.contains(r"`resurgo sessions reset 'a'\''; ls'`"), "{advice}");
    }

    #[test]
    fn a_resumed_turn_is_explained_by_its_decision_and_not_by_its_end() {
        let mut facts = facts("main", SessionState::Idle, TurnStatus::Completed);
        facts.events =
            vec![event("resume", "started", "safe"), event("resume", "completed", "over")];
        let advice = advise(&facts);
        assert!(
            advice.ends_with("recovery chose `resume`: safe. Nothing needs doing."),
            "{advice}"
        );
    }

    #[test]
    fn a_resend_and_a_dead_letter_both_get_their_remedy() {
        let mut facts = facts("main", SessionState::Idle, TurnStatus::NeedsResend);
        facts.deliveries =
            vec![DeliveryInfo { state: DeliveryState::Dead.into(), ..Default::default() }];
        let advice = advise(&facts);
        assert!(advice.contains("send the request again") && advice.contains("retry or drop"));

        facts.turns[0].status = TurnStatus::Completed.into();
        assert!(!advise(&facts).contains(ALL_WELL));
    }
}
