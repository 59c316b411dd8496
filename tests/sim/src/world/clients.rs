//! API clients. Each sends one message under one key, and retries until it has its answer.

use std::sync::Arc;

use resurgo_core::{journal, refusal::Refused};
use resurgo_proto::{
    Admit, AwaitTurn, Claim, Input, Role, Source, TurnReport, command::Body, reply,
};

use super::{Act, Host, Millis, Pid, SECOND, World, gateway::Outcome};
use crate::ledger::Accepted;

const PATIENCE: Millis = 2 * SECOND;

pub(crate) struct Client {
    admit: Admit,
    /// The gateway on which it waits for its turn to settle.
    waits_on: Option<Pid>,
    pub(crate) answer: Option<Result<TurnReport, Refused>>,
}

pub(crate) fn claim(role: Role, source: Source) -> Claim {
    let requester = if role == Role::Admin { "admin" } else { "chat" }.to_owned();
    Claim { source: source.into(), requester, role: role.into(), direct: true, ..Claim::default() }
}

impl World {
    /// Returns the client's index.
    pub(crate) fn send_plan(&mut self, session: &str, claim: Claim, plan: Vec<Act>) -> usize {
        let tag = self.new_errand(plan, Arc::new(claim.clone()));
        self.send_text(session, claim, tag)
    }

    pub(crate) fn send_text(&mut self, session: &str, claim: Claim, text: String) -> usize {
        let admit = Admit {
            session: session.to_owned(),
            key: format!("key-{}", self.clients.len()),
            input: Some(Input { text, ..Input::default() }),
            wait: claim.source() == Source::Standalone || !self.dice.one_in(3),
            claim: Some(claim),
            ..Admit::default()
        };
        self.start_client(admit)
    }

    /// Another client with the same message and key.
    pub(crate) fn repeat_client(&mut self, index: usize) -> usize {
        self.start_client(self.clients[index].admit.clone())
    }

    fn start_client(&mut self, admit: Admit) -> usize {
        let is_local = admit.claim.as_ref().is_some_and(|it| it.source() == Source::Standalone);
        let index = self.clients.len();
        self.clients.push(Client { admit, waits_on: None, answer: None });
        if is_local {
            self.run_locally(index)
        } else {
            self.try_gateway(index)
        }
        index
    }

    /// A standalone run is a gateway of its own, and its client dies with it.
    fn run_locally(&mut self, index: usize) {
        let host = Host { standalone: true, supervised: false, capacity: 1, ..Host::default() };
        let pid = self.add_host(host);
        let boot = self.gateway(pid).hello.boot;
        let client = &mut self.clients[index];
        client.admit.claim.get_or_insert_default().pinned_boot = boot;
        client.answer = Some(Err(Refused::restarting()));
        self.admit(pid, index);
    }

    fn try_gateway(&mut self, index: usize) {
        let client = &self.clients[index];
        if client.answer.is_some() {
            return;
        }
        let waits = client.waits_on.is_some_and(|pid| self.gateways.contains_key(&pid));
        self.after(PATIENCE, Pid::WORLD, move |world| world.try_gateway(index));
        if waits {
            return;
        }
        let serving = self.gateways.iter().filter(|(_, it)| !self.hosts[it.host].standalone);
        let Some(pid) = self.dice.any(serving.map(|(pid, _)| *pid)) else { return };
        self.soon(pid, move |world| {
            let command = world.admit(pid, index);
            world.after(PATIENCE, pid, move |world| {
                drop(world.gateway(pid).commands.remove(&command))
            });
        });
    }

    fn admit(&mut self, pid: Pid, index: usize) -> u64 {
        let admit = Admit { nonce: self.dice.id(), ..self.clients[index].admit.clone() };
        self.call(pid, Body::Admit(admit), move |world, outcome| {
            if let Ok(Some(reply::Body::Admitted(admitted))) = &outcome {
                let Admit { session, key, input, .. } = world.clients[index].admit.clone();
                let (text, turn) = (input.unwrap_or_default().text, admitted.turn.as_ref());
                let turn_id = turn.map(|turn| turn.turn_id.clone());
                world.ledger.accepted.push(Accepted { session, text, key, turn_id });
            }
            world.on_report(pid, index, outcome);
        })
    }

    fn on_report(&mut self, pid: Pid, index: usize, outcome: Outcome) {
        let report = match outcome {
            Ok(Some(reply::Body::Admitted(admitted))) => admitted.turn.unwrap_or_default(),
            Err(refused) if !refused.is_retryable() => {
                return self.answer_client(pid, index, Err(refused));
            }
            _ => return,
        };
        let client = &mut self.clients[index];
        if journal::is_settled(report.status()) || !client.admit.wait {
            return self.answer_client(pid, index, Ok(report));
        }
        client.waits_on = Some(pid);
        self.gateway(pid).waiters.push((index, report.turn_id));
    }

    fn answer_client(&mut self, pid: Pid, index: usize, answer: Result<TurnReport, Refused>) {
        self.clients[index].answer = Some(answer);
        let host = self.gateway(pid).host;
        if self.hosts[host].standalone {
            self.drain(pid, true);
        }
    }

    /// In a job of its own, so that it follows the reply that made the client wait.
    pub(super) fn on_settled(&mut self, pid: Pid, report: TurnReport) {
        self.after(0, pid, move |world| {
            let waiters =
                world.gateway(pid).waiters.extract_if(.., |(_, id)| *id == report.turn_id);
            for (index, _) in Vec::from_iter(waiters) {
                world.answer_client(pid, index, Ok(report.clone()));
            }
        });
    }

    pub(super) fn await_turns_again(&mut self, pid: Pid) {
        self.after(0, pid, move |world| {
            for (index, turn_id) in std::mem::take(&mut world.gateway(pid).waiters) {
                let on_report =
                    move |world: &mut Self, outcome| world.on_report(pid, index, outcome);
                world.call(pid, Body::AwaitTurn(AwaitTurn { turn_id }), on_report);
            }
        });
    }
}
