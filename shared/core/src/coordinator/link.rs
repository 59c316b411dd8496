//! Sorts a gateway's frames into the transitions that they ask for.

use resurgo_proto::{Admitted, Command, LinkRequest, Reply, command::Body, directive, reply};

use super::{Coordinator, StreamId};
use crate::{ids::BootId, refusal::Refused};

/// `None` is a bare acknowledgement.
pub(super) type Outcome = Result<Option<reply::Body>, Refused>;

impl Coordinator {
    pub(super) fn on_frame(&mut self, stream: StreamId, frame: LinkRequest) {
        if let Some(hello) = frame.hello {
            self.on_hello(stream, hello);
        }
        // A stream that has been replaced or rejected may still have frames on their way.
        let Some(&boot) = self.streams.get(&stream) else { return };
        self.heard_from(boot);
        for event in &frame.events {
            self.relay(event, Some(stream));
        }
        for Command { id, body } in frame.commands {
            if self.streams.contains_key(&stream)
                && let Err(refused) = self.on_command(stream, boot, id, body)
            {
                self.reply(stream, id, Err(refused));
            }
        }
    }

    fn on_command(
        &mut self,
        stream: StreamId,
        boot: BootId,
        id: u64,
        command: Option<Body>,
    ) -> Result<(), Refused> {
        let unknown = || Refused::invalid("this coordinator does not know the command; update it");
        let mut answer = None;
        match command.ok_or_else(unknown)? {
            // Its reply waits for the end of the batch, when the turn may already run.
            Body::Admit(admit) => return self.admit_call(stream, boot, id, admit),
            Body::Write(write) => answer = Some(reply::Body::Written(self.write(boot, write)?)),
            Body::AwaitTurn(wanted) => answer = self.await_turn(stream, &wanted.turn_id)?,
            Body::Ingest(ingest) => self.ingest(boot, ingest)?,
            Body::RestartReport(report) => self.on_restart_report(boot, report)?,
            Body::SendReport(report) => self.on_send_report(boot, report),
            Body::TaskReport(report) => self.on_task_report(report),
            Body::Evidence(evidence) => self.record_evidence(evidence),
            Body::AccountHealth(health) => self.on_account_health(boot, health),
            Body::Subscribe(subscription) => self.subscribe(stream, subscription),
            Body::Drain(_) => self.on_drain(boot),
            Body::Goodbye(goodbye) => self.on_goodbye(boot, &goodbye.holdings.unwrap_or_default()),
        }
        self.reply(stream, id, Ok(answer));
        Ok(())
    }

    fn await_turn(&mut self, stream: StreamId, turn: &str) -> Outcome {
        let turn = Some(self.report_to(stream, turn.parse()?, true)?);
        Ok(Some(reply::Body::Admitted(Admitted { turn, duplicate: false })))
    }

    pub(super) fn reply(&mut self, stream: StreamId, command: u64, outcome: Outcome) {
        let body = outcome.unwrap_or_else(|refused| Some(reply::Body::Refusal(refused.into())));
        self.batch.direct(stream, directive::Body::Reply(Reply { command, body }));
    }
}
