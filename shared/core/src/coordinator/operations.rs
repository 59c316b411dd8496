//! Sorts an operator's requests into the transitions that they ask for.

use resurgo_proto::{Claim, ReplyMode, Role, Source};

use super::{Answer, Coordinator, Operation};
use crate::{ingress, limits, refusal::Refused, state::Cancel};

const OPERATOR: &str = "admin";

impl Coordinator {
    pub(super) fn operate(&mut self, operation: Operation) -> Result<Answer, Refused> {
        match operation {
            Operation::ResetSession { session, keep_history, only_tombstoned } => {
                self.check_exists(&session)?;
                if only_tombstoned && !self.session(&session).tombstoned {
                    return Ok(Answer::Skipped);
                }
                self.reset_session(&session, keep_history);
            }
            Operation::DeleteSession(session) => {
                self.check_exists(&session)?;
                self.erase_family(&session);
            }
            Operation::DecideApproval { approval, approve } => {
                self.decide_approval(approval, approve, OPERATOR)?
            }
            Operation::CancelTask(task) if self.tasks.contains_key(&task) => {
                self.cancel_task(task, Cancel::Announced)
            }
            Operation::CancelTask(task) => {
                return Err(Refused::not_found(format!("no task {task} is running")));
            }
            Operation::RetryDelivery(delivery) => self.retry_delivery(delivery)?,
            Operation::DropDelivery(delivery) => self.drop_delivery(delivery)?,
            Operation::AddSchedule(request) => {
                let claim = Claim {
                    source: Source::Api.into(),
                    requester: OPERATOR.to_owned(),
                    role: Role::Admin.into(),
                    reply_mode: ReplyMode::Auto.into(),
                    route: ingress::route_of_session(&request.session),
                    ..Claim::default()
                };
                return self.add_schedule(request, claim, None).map(Answer::Schedule);
            }
            Operation::ChangeSchedule(schedule, change) => {
                self.change_schedule(schedule, change)?
            }
            Operation::RestartGateway { gateway, force, update } => {
                return self.restart_by_operator(&gateway, force, update).map(Answer::Restart);
            }
            Operation::ImportSentinel(sentinel) => {
                if !self.import_sentinel(*sentinel) {
                    return Ok(Answer::Skipped);
                }
            }
            Operation::ClearBreaker(name) => {
                if !self.clear_breaker(&name) {
                    let name = limits::clip(&name, 200);
                    return Err(Refused::not_found(format!("there is no gateway named {name:?}")));
                }
            }
            Operation::RepairConflicts => {
                for session in self.conflicts() {
                    self.abandon_turns(&session.into());
                }
            }
        }
        Ok(Answer::Done)
    }

    fn check_exists(&self, session: &str) -> Result<(), Refused> {
        limits::check_session_key(session)?;
        if self.sessions.contains_key(session) { Ok(()) } else { Err(Refused::no_session(session)) }
    }
}
