//! The model. It follows the plan that a message's tag stands for, and records every request.

use std::sync::Arc;

use jiff::tz::TimeZone;
use resurgo_core::{
    compaction::Cut,
    request::{self, History},
    step,
};
use resurgo_proto::{Bytes, Claim, ModelResponse, Setup, ToolCall, entry::Body, write};

use super::{Millis, World, turn::Run};
use crate::ledger::{Digest, Message, ModelRequest};

/// One answer of the model. When its plan is used up, it replies.
#[derive(Clone, Debug)]
pub(crate) enum Act {
    Read,
    Write,
    /// An MCP tool that needs approval.
    Pay,
    Exec {
        background: bool,
        lasts: Millis,
    },
    Script {
        restart_safe: bool,
        lasts: Millis,
    },
    AwaitScript,
    Say {
        terminal: bool,
    },
    Spawn(Vec<Act>),
    Schedule {
        recurring: bool,
        seconds: u64,
        plan: Vec<Act>,
    },
    Restart {
        update: bool,
    },
    Together(Vec<Act>),
    /// Takes this long, and then reads.
    Think(Millis),
    /// Kills its gateway this many times, and then reads.
    Crash(u32),
    Fail,
    /// A reply that takes several chunks.
    Ramble,
}

/// What a tag such as `#7` stands for. Input that ends in the tag follows its plan, and input that
/// holds it anywhere descends from its claim.
pub(super) struct Errand {
    plan: Vec<Act>,
    granted: Arc<Claim>,
}

impl World {
    pub(crate) fn new_errand(&mut self, plan: Vec<Act>, granted: Arc<Claim>) -> String {
        note!(self, "#{} is {plan:?}", self.errands.len());
        self.errands.push(Errand { plan, granted });
        format!("#{}", self.errands.len() - 1)
    }

    /// The tag that the next errand gets.
    pub(super) fn next_tag(&self) -> String {
        format!("#{}", self.errands.len())
    }

    pub(super) fn granted_to(&self, input: &str) -> Option<Arc<Claim>> {
        let number = input.split_once('#')?.1.split(|it: char| !it.is_ascii_digit()).next()?;
        Some(self.errands[number.parse::<usize>().ok()?].granted.clone())
    }

    fn planned_act(&mut self, run: &Run) -> Option<&mut Act> {
        let errand: usize = run.input().rsplit_once('#')?.1.parse().ok()?;
        self.errands[errand].plan.get_mut(run.progress.responses as usize)
    }

    pub(super) fn ask_model(&mut self, run: Box<Run>) {
        let (history, setup) =
            (History::of(run.transcript.entries(), &run.turn_id), Setup::default());
        if history.is_near_limit(&setup, self.context_tokens)
            && let Some(cut) = history.cut(self.context_tokens)
        {
            return self.compact(run, cut);
        }
        let request = history.request(&setup, &TimeZone::UTC);
        let messages = request.messages.iter().map(digest).collect();
        self.ledger.requests.push(ModelRequest { conversation: conversation(&run), messages });

        let usual = self.dice.pick([2, 20, 20, 400]);
        match self.planned_act(&run) {
            Some(Act::Crash(times @ 1..)) => {
                *times -= 1;
                let pid = run.gateway;
                note!(self, "turn {} kills {}", run.turn_id, self.name(pid));
                self.after(usual, pid, move |world| world.crash_gateway(pid));
            }
            Some(&mut Act::Think(delay)) => self.while_owned(run, delay, Self::answer),
            _ => self.while_owned(run, usual, Self::answer),
        }
    }

    fn compact(&mut self, run: Box<Run>, cut: Cut) {
        self.reach("history was compacted");
        let summary = ModelResponse { text: "Much was said.".to_owned(), ..Default::default() };
        let body = cut.finish(self.dice.one_in(2).then_some(summary));
        self.while_owned(run, 10, move |world, run| world.append(run, body));
    }

    fn answer(&mut self, run: Box<Run>) {
        let mut response = ModelResponse::default();
        // It differs each time, as a real model's answer does.
        let words = format!("Reply {:04x}. ", self.dice.id() as u16);
        match self.planned_act(&run).cloned() {
            Some(Act::Fail) => {
                return self.commit_step(run, write::Step::Fail("the model is down".to_owned()));
            }
            Some(Act::Ramble) => response.text = words.repeat(400),
            Some(act) => self.add_calls(act, &run, &mut response.calls),
            None => response.text = words,
        }
        let mut ids = self.dice.id() as u32..;
        let call_id = || format!("call_{:08x}", ids.next().unwrap_or_default());
        let body = step::stamp(response, Bytes::new(), self.authority(&run), call_id);
        self.append(run, body);
    }

    fn add_calls(&mut self, act: Act, run: &Run, calls: &mut Vec<ToolCall>) {
        let granted = self.granted_to(run.input()).unwrap_or_else(|| run.claim.clone());
        let mut tag = |plan| self.new_errand(plan, granted.clone());
        let (name, arguments) = match act {
            Act::Together(acts) => {
                return acts.into_iter().for_each(|act| self.add_calls(act, run, calls));
            }
            Act::Read | Act::Think(_) | Act::Crash(_) | Act::Fail | Act::Ramble => {
                ("read_file", String::new())
            }
            Act::Write => ("write_file", String::new()),
            Act::Pay => ("shop__pay", String::new()),
            Act::Exec { background, lasts } => {
                let command = format!("{lasts} {}", tag(Vec::new()));
                ("exec", format!(r#""command":"{command}","background":{background}"#))
            }
            Act::Script { restart_safe, lasts } => {
                ("code_exec", format!(r#""code":"{lasts}","restart_safe":{restart_safe}"#))
            }
            Act::AwaitScript => ("code_wait", r#""run_id":"run""#.to_owned()),
            Act::Say { terminal } => {
                ("send_message", format!(r#""text":"News.","final":{terminal}"#))
            }
            Act::Spawn(plan) => ("spawn_subagent", format!(r#""task":"{}""#, tag(plan))),
            Act::Schedule { recurring, seconds, plan } => {
                let timing = if recurring { "every" } else { "at" };
                ("schedule", format!(r#""message":"{}","{timing}":"{seconds}s""#, tag(plan)))
            }
            Act::Restart { update } => {
                let continuation = format!(r#""continuation":"{}, then""#, tag(Vec::new()));
                ("restart_gateway", format!(r#""reason":"asked",{continuation},"update":{update}"#))
            }
        };
        let (name, arguments) = (name.to_owned(), format!("{{{arguments}}}"));
        calls.push(ToolCall { name, arguments, ..ToolCall::default() });
    }
}

/// A conversation starts afresh at a summary, and where a reset or a cron run raises the floor.
fn conversation(run: &Run) -> Digest {
    let entries = run.transcript.entries().iter();
    let summary = entries.rev().find(|entry| matches!(entry.body, Some(Body::Summary(_))));
    Digest::of((run.dispatch.session_id, summary.map_or(run.dispatch.floor, |entry| entry.number)))
}

fn digest(message: &request::Message<'_>) -> Message {
    match message {
        request::Message::User { text, .. } => Message::User(Digest::of(text)),
        request::Message::Assistant { response, .. } => Message::Assistant {
            text: Digest::of(&response.text),
            calls: response.calls.iter().map(|call| Digest::of(&call.id)).collect(),
        },
        request::Message::Result { call, result } => {
            Message::Result { call: Digest::of(&call.id), output: Digest::of(&result.output) }
        }
    }
}
