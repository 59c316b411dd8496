//! A run in words, a line an event.

use std::fmt::Write;

use resurgo_core::ids::{DeliveryId, TaskId, TurnId};
use resurgo_proto::{Entry, command, directive, entry::Body, reply, write::Step};

use super::{SECOND, World};

impl World {
    pub(super) fn add_line(&mut self, line: &str) {
        let now = self.agenda.now();
        if let Some(trace) = &mut self.trace {
            _ = writeln!(trace, "{:>4}.{:03} {line}", now / SECOND, now % SECOND);
        }
    }
}

pub(super) fn entry(entry: &Entry) -> String {
    let Some(body) = &entry.body else { return String::new() };
    match body {
        Body::Input(input) => format!("input {:?} {:?}", input.kind(), input.text),
        Body::Response(response) => {
            let calls = response.calls.iter().map(|call| format!("{} {}", call.name, call.id));
            format!("response \"{:.40}\" {:?}", response.text, Vec::from_iter(calls))
        }
        Body::Result(result) => format!("result {} {:?}", result.call_id, result.outcome()),
        Body::Notice(notice) => format!("notice {:?} {:?}", notice.kind(), notice.text),
        Body::Note(_) => "restart note".to_owned(),
        other => format!("{other:?}"),
    }
}

pub(super) fn command(command: &command::Body) -> String {
    use command::Body::{Admit, Ingest, SendReport, TaskReport, Write};
    match command {
        Admit(admit) => format!("admit {} to {}", admit.key, admit.session),
        Ingest(ingest) => format!("ingest {} from {}", ingest.messages.len(), ingest.account),
        Write(write) => {
            let step = match &write.step {
                Some(Step::Append(appended)) => entry(appended),
                step => format!("{step:?}"),
            };
            format!("write {}/{}: {step}", TurnId(write.turn), write.epoch)
        }
        SendReport(it) => {
            format!("send {}/{}: {:?}", DeliveryId(it.delivery), it.epoch, it.outcome())
        }
        TaskReport(report) => format!("task {}: {:?}", TaskId(report.task), report.state()),
        other => format!("{other:?}"),
    }
}

pub(super) fn directive(directive: &directive::Body) -> String {
    use directive::Body::{Cancel, Dispatch, Event, Reply, RunTask, Send, Settled};
    match directive {
        Reply(reply) => match &reply.body {
            None => "ok".to_owned(),
            Some(reply::Body::Refusal(refusal)) => format!("refused: {}", refusal.message),
            Some(reply::Body::Written(written)) if written.released => "released".to_owned(),
            Some(reply::Body::Written(written)) => format!("written through #{}", written.last),
            Some(reply::Body::Admitted(admitted)) => {
                let turn = admitted.turn.clone().unwrap_or_default();
                format!("admitted as {}, {:?}", turn.turn_id, turn.status())
            }
        },
        Dispatch(it) => {
            format!("dispatch {}/{}, attempt {}", TurnId(it.turn), it.epoch, it.attempt)
        }
        Event(event) => format!("news of {}", event.session),
        Cancel(held) => format!("cancel {}/{}", TurnId(held.id), held.epoch),
        Settled(report) => format!("settled {}: {:?}", report.turn_id, report.status()),
        Send(it) => format!("send {}/{}, verify {}", DeliveryId(it.delivery), it.epoch, it.verify),
        RunTask(it) => format!("task {} of {}, cancel {}", TaskId(it.task), it.call_id, it.cancel),
        other => format!("{other:?}"),
    }
}
