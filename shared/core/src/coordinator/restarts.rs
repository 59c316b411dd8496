//! Restart sentinels: requested, applying, applied, and then reported exactly once.

use std::{sync::Arc, time::Duration};

use resurgo_proto::{
    CallOutcome, Claim, ErrorReason, RestartOrder, RestartReport, RestartStep, Source, ToolCall,
    directive::Body,
};

use super::{
    Coordinator,
    delegate::Carried,
    settle::Ending,
    timers::{RETENTION, Timer},
};
use crate::{
    catalog::{RestartArguments, arguments},
    claim,
    ids::{BootId, SentinelId, TurnId},
    limits::{clip, excerpt},
    refusal::Refused,
    state::{Phase, Sentinel},
};

const AGENT_RESTARTS: usize = 3;
const AGENT_RESTART_WINDOW: Duration = Duration::from_mins(10);

impl Coordinator {
    pub(super) fn index_sentinel(&mut self, sentinel: Sentinel) {
        let lifetime = if sentinel.is_open() { self.settings.restart_timeout } else { RETENTION };
        self.timers.set(Timer::Sentinel(sentinel.id), sentinel.requested_at + lifetime);
        self.sentinels.insert(sentinel.id, sentinel);
    }

    fn store_sentinel(&mut self, sentinel: Sentinel) {
        self.batch.changes.sentinels.insert(sentinel.id, Some(sentinel.clone()));
        self.index_sentinel(sentinel);
    }

    fn new_sentinel(&mut self, boot: BootId) -> Sentinel {
        Sentinel {
            id: SentinelId(self.new_id()),
            target: self.boots.get(&boot).map(|boot| boot.name.clone()).unwrap_or_default(),
            session: None,
            claim: Arc::new(Claim::default()),
            reason: String::new(),
            continuation: String::new(),
            config_patch: String::new(),
            update: false,
            force: false,
            requested_at: self.now,
            phase: Phase::Requested,
            process: 0,
            outcome: String::new(),
        }
    }

    fn order_restart(&mut self, boot: BootId, sentinel: &Sentinel) {
        let Sentinel { id, config_patch, update, force, .. } = sentinel.clone();
        self.direct(
            boot,
            Body::Restart(RestartOrder { sentinel: id.0, config_patch, update, force }),
        );
    }

    pub(super) fn restart_by_tool(&mut self, id: TurnId, boot: BootId, call: &ToolCall) -> Carried {
        let request: RestartArguments = arguments(&call.arguments)?;
        let recent = self.sentinels.values().filter(|sentinel| {
            let by_agent = sentinel.session.is_some() && !sentinel.target.is_empty();
            by_agent && self.now.since(sentinel.requested_at) < AGENT_RESTART_WINDOW
        });
        if recent.count() >= AGENT_RESTARTS {
            // The turn ends, since a model in a loop would neither stop nor say so.
            let reason = format!(
                "the limit of {AGENT_RESTARTS} restarts in 10 minutes is reached, so the gateway \
                 stays up; an operator can run `resurgo restart`"
            );
            self.fail(id, &reason);
            return Ok(None);
        }
        let turn = self.turn(id);
        let (session, claim) = (turn.home(), claim::at_home(&turn.claim, Source::Continuation));
        let result =
            turn.progress.result(call, CallOutcome::Done, "The restart is requested.".to_owned());
        let sentinel = Sentinel {
            session: Some(session),
            claim: Arc::new(claim),
            config_patch: request.patch().unwrap_or_default(),
            update: request.update == Some(true),
            reason: excerpt(&request.reason),
            continuation: request
                .continuation
                .filter(|text| !text.trim().is_empty())
                .unwrap_or_else(|| "Tell the user in a line how the restart went.".to_owned()),
            ..self.new_sentinel(boot)
        };
        self.append(id, result);
        self.end_with(id, Ending::answer(format!("Restarting the gateway: {}", sentinel.reason)));
        self.order_restart(boot, &sentinel);
        self.store_sentinel(sentinel);
        Ok(None)
    }

    pub(super) fn restart_by_operator(
        &mut self,
        name: &str,
        force: bool,
        update: bool,
    ) -> Result<SentinelId, Refused> {
        let connected = || {
            self.boots
                .iter()
                .filter(|(_, boot)| boot.stream.is_some() && !boot.abilities.standalone)
        };
        let named = connected().filter(|(_, boot)| name.is_empty() || boot.name == name);
        let [boot] = Vec::from_iter(named.map(|(id, _)| *id))[..] else {
            let names = Vec::from_iter(connected().map(|(_, boot)| boot.name.as_str()));
            let message = match names[..] {
                [] => "no gateway is connected; start one".to_owned(),
                _ => format!("name one of the connected gateways: {}", names.join(", ")),
            };
            return Err(Refused::new(ErrorReason::RestartRefused, message));
        };
        let sentinel = Sentinel { force, update, ..self.new_sentinel(boot) };
        let id = sentinel.id;
        self.order_restart(boot, &sentinel);
        self.store_sentinel(sentinel);
        Ok(id)
    }

    /// Says whether the sentinel is new. Its restart has already happened, so it is reported now.
    pub(super) fn import_sentinel(&mut self, sentinel: Sentinel) -> bool {
        let is_new = !self.sentinels.contains_key(&sentinel.id);
        if is_new {
            sentinel.session.iter().for_each(|key| drop(self.ensure_session(key, false)));
            let outcome = sentinel.outcome.clone();
            self.conclude(Sentinel { requested_at: self.now, ..sentinel }, Phase::Done, outcome);
        }
        is_new
    }

    pub(super) fn on_restart_report(
        &mut self,
        boot: BootId,
        report: RestartReport,
    ) -> Result<(), Refused> {
        let process = self.boots.get(&boot).map_or(0, |boot| boot.process);
        let sentinel = self
            .sentinels
            .get(&SentinelId(report.sentinel))
            .cloned()
            .ok_or_else(Refused::fenced)?;
        let detail = clip(&report.detail, 2000).to_owned();
        match (sentinel.phase, report.step()) {
            (Phase::Requested, RestartStep::Applying) => {
                self.store_sentinel(Sentinel { phase: Phase::Applying, process, ..sentinel });
            }
            _ if sentinel.process != process => return Err(Refused::fenced()),
            (Phase::Applying, RestartStep::Applied) => {
                self.store_sentinel(Sentinel {
                    phase: Phase::Applied,
                    outcome: detail,
                    ..sentinel
                });
            }
            (Phase::Applying, RestartStep::Failed) => {
                self.conclude(
                    sentinel,
                    Phase::Failed,
                    format!("The restart was refused: {detail}"),
                );
            }
            // An acknowledgement is leave to apply the change, which it has had once.
            (phase, RestartStep::Applying) if phase != Phase::Applying => {
                return Err(Refused::fenced());
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn reconcile_sentinels(&mut self, id: BootId) {
        let Some(boot) = self.boots.get(&id) else { return };
        let (process, rollback) = (boot.process, boot.abilities.config_rollback.clone());
        let open = self.sentinels.values().filter(|it| it.is_open() && it.target == boot.name);
        for sentinel in Vec::from_iter(open.cloned()) {
            let changes_something = sentinel.update || !sentinel.config_patch.is_empty();
            let (phase, outcome) = match sentinel.phase {
                Phase::Requested => {
                    self.order_restart(id, &sentinel);
                    continue;
                }
                _ if sentinel.process == process => continue,
                _ if !rollback.is_empty() && !sentinel.config_patch.is_empty() => (
                    Phase::Failed,
                    format!(
                        "The new config failed to boot, so the last good one is back: {rollback}"
                    ),
                ),
                Phase::Applying if changes_something => (
                    Phase::Failed,
                    "The gateway stopped while it applied the change. It is unknown whether the \
                     change took effect, and it was not run again."
                        .to_owned(),
                ),
                _ => (Phase::Done, format!("The gateway has restarted. {}", sentinel.outcome)),
            };
            self.conclude(sentinel, phase, outcome.trim_end().to_owned());
        }
    }

    pub(super) fn on_sentinel_deadline(&mut self, id: SentinelId) {
        match self.sentinels.remove(&id) {
            Some(sentinel) if sentinel.is_open() => {
                let outcome = format!(
                    "The gateway {:?} did not come back from its restart in time. Check its log.",
                    sentinel.target
                );
                self.conclude(sentinel, Phase::Failed, outcome);
            }
            _ => drop(self.batch.changes.sentinels.insert(id, None)),
        }
    }

    /// The report, the continuation and the closing of the sentinel are one commit.
    fn conclude(&mut self, sentinel: Sentinel, phase: Phase, outcome: String) {
        if let Some(session) = &sentinel.session {
            self.tell(session, &sentinel.claim, outcome.clone());
            if !sentinel.continuation.is_empty() {
                let (claim, text) =
                    (sentinel.claim.as_ref().clone(), sentinel.continuation.clone());
                self.inject(session, claim, text, sentinel.id.0);
            }
        }
        self.store_sentinel(Sentinel { phase, outcome, ..sentinel });
    }
}

#[cfg(test)]
mod tests {
    use resurgo_proto::{Hello, LinkRequest};

    use super::*;
    use crate::{
        PROTOCOL,
        coordinator::{Input, StreamId},
        settings::Settings,
        state::Snapshot,
        time::Time,
    };

    #[test]
    fn leave_to_apply_a_restart_is_not_given_again_once_it_has_an_outcome() {
        for outcome in [RestartStep::Applied, RestartStep::Failed] {
            let mut core = Coordinator::restore(Settings::default(), Snapshot::default(), Time(1));
            let hello = Hello { protocol: PROTOCOL, boot: 1, process: 1, ..Hello::default() };
            let frame = LinkRequest { hello: Some(hello), ..LinkRequest::default() };
            drop(core.decide(Time(2), [Input::Frame(StreamId(1), Box::new(frame))]));
            let sentinel = core.restart_by_operator("", false, true).unwrap().0;
            let mut is_acknowledged = |step: RestartStep| {
                let report = RestartReport { sentinel, step: step.into(), detail: String::new() };
                core.on_restart_report(BootId(1), report).is_ok()
            };

            // A broken link repeats whatever report had no reply.
            for step in [RestartStep::Applying, RestartStep::Applying, outcome, outcome] {
                assert!(is_acknowledged(step), "{step:?}");
            }
            assert!(!is_acknowledged(RestartStep::Applying));
        }
    }
}
