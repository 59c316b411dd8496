//! Durable, single-use approvals. They live in the journal, bound to the call that they name.

use resurgo_proto::{ApprovalDecision, ApprovalRequest, CallOutcome, entry::Body};

use super::Coordinator;
use crate::{
    ids::{ApprovalId, TurnId},
    notices,
    refusal::Refused,
    state::{Purpose, TurnState, Wait},
};

impl Coordinator {
    pub(super) fn ask_approval(&mut self, id: TurnId, call_id: &str) {
        let Some(call) = self.current_call(id, call_id) else { return };
        let request = ApprovalRequest {
            approval_id: ApprovalId(self.new_id()).to_string(),
            call_id: call.id.clone(),
            tool: call.name.clone(),
            arguments: call.arguments.clone(),
            expires_ms: (self.now + self.settings.approval_ttl).0,
        };
        let question = notices::approval(&request);
        self.append(id, Body::ApprovalRequest(request));
        self.set_state(id, TurnState::Waiting(Wait::Approval));

        let turn = self.turn(id).clone();
        if turn.claim.origin.is_empty() {
            self.post(&turn, &question, Purpose::Reply);
        } else {
            self.tell(&turn.home(), &turn.claim, question);
        }
    }

    pub(super) fn decide_approval(
        &mut self,
        approval: ApprovalId,
        approved: bool,
        by: &str,
    ) -> Result<(), Refused> {
        let open = self.approvals.get(&approval).map(|id| self.turn(*id)).and_then(|turn| {
            let fresh = turn.progress.approval().is_some_and(|(_, expires)| self.now < expires);
            Some((turn.id, turn.progress.current().filter(|_| fresh)?.call.id.clone()))
        });
        let Some((id, call_id)) = open else {
            return Err(Refused::not_found(format!(
                "no approval {approval} is open; it has been answered or has expired"
            )));
        };
        self.set_state(id, TurnState::Ready);
        let (approval_id, decided_by) = (approval.to_string(), by.to_owned());
        self.append(
            id,
            Body::ApprovalDecision(ApprovalDecision { approval_id, call_id, approved, decided_by }),
        );
        if !approved {
            let output = "An owner denied this call, so it never started.".to_owned();
            self.finish_call(id, CallOutcome::NeverStarted, output);
        }
        Ok(())
    }
}
