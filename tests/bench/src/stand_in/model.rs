//! An instant OpenAI-compatible model. It scans a request for markers and never parses its JSON, so
//! tool definitions and history cost it next to nothing.

use std::{collections::HashMap, fmt::Write, sync::Mutex, time::Instant};

use anyhow::Result;
use memchr::memmem::Finder;
use resurgo_test_support::wait::until;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::lock;
use crate::workload::{self, REPLY_MARKER, TURN_MARKER};

const ENVELOPE: &str = r#""id":"c","created":1,"model":"mock","object":"chat.completion.chunk""#;
const USAGE: &str = r#""usage":{"prompt_tokens":500,"completion_tokens":100,"total_tokens":600}"#;

/// What the model does in each turn before its reply, and how it sends that.
#[derive(Clone, Default)]
pub(crate) struct Script {
    pub(crate) calls: usize,
    pub(crate) tool: &'static str,
    pub(crate) arguments: Value,
    /// How many chunks of one word follow the reply.
    pub(crate) chunks: usize,
}

pub(crate) struct Model {
    script: Mutex<Script>,
    hanging: watch::Sender<bool>,
    /// When each turn first called while answers were held back.
    held: Mutex<HashMap<String, Instant>>,
    turn_marker: Finder<'static>,
    reply_marker: Finder<'static>,
    result_marker: Finder<'static>,
}

impl Model {
    pub(super) fn new() -> Self {
        Self {
            script: Mutex::default(),
            hanging: watch::Sender::new(false),
            held: Mutex::default(),
            turn_marker: Finder::new(TURN_MARKER),
            reply_marker: Finder::new(REPLY_MARKER),
            result_marker: Finder::new(r#""tool_call_id""#),
        }
    }

    pub(crate) fn follow(&self, script: Script) {
        *lock(&self.script) = script;
    }

    /// Holds every answer back, and counts the turns that call from now on.
    pub(crate) fn hang(&self) {
        self.hanging.send_replace(true);
        lock(&self.held).clear();
    }

    pub(crate) fn answer(&self) {
        self.hanging.send_replace(false);
    }

    /// Waits until `count` turns are held, and returns when the last of them called.
    pub(crate) async fn held(&self, count: usize) -> Result<Instant> {
        until(&format!("{count} model calls"), || lock(&self.held).len() >= count).await?;
        Ok(lock(&self.held).values().copied().max().unwrap_or_else(Instant::now))
    }

    /// Server-sent events, an HTTP chunk each, for one write.
    pub(super) async fn complete(&self, body: &[u8]) -> Result<String> {
        let (index, start) =
            self.turn_marker.find_iter(body).enumerate().last().unwrap_or_default();
        // The probe of `resurgo doctor` has no body.
        let turn = body.get(start + TURN_MARKER.len()..).unwrap_or_default();
        let id = str::from_utf8(&turn[..memchr::memchr(b';', turn).unwrap_or(0)])?;
        if *self.hanging.borrow() {
            lock(&self.held).entry(id.to_owned()).or_insert_with(Instant::now);
            self.hanging.subscribe().wait_for(|hanging| !hanging).await?;
        }

        let mut response = String::from(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
        );
        let (script, results) = (lock(&self.script), self.result_marker.find_iter(turn).count());
        delta(&mut response, r#"{"role":"assistant","content":""}"#, "null");
        if results < script.calls {
            let function =
                json!({ "name": script.tool, "arguments": script.arguments.to_string() });
            let call = json!({ "index": 0, "id": format!("{id}-{results}"), "function": function });
            delta(&mut response, &json!({ "tool_calls": [call] }).to_string(), r#""tool_calls""#);
        } else {
            let reply = workload::reply(id, index + 1, self.reply_marker.find_iter(body).count());
            delta(&mut response, &format!(r#"{{"content":"{reply}"}}"#), "null");
            (0..script.chunks).for_each(|_| delta(&mut response, r#"{"content":" word"}"#, "null"));
            delta(&mut response, "{}", r#""stop""#);
        }
        event(&mut response, &format!(r#"{{{ENVELOPE},"choices":[],{USAGE}}}"#));
        event(&mut response, "[DONE]");
        Ok(response + "0\r\n\r\n")
    }
}

fn delta(response: &mut String, delta: &str, finish_reason: &str) {
    let choice = format!(r#"{{"index":0,"delta":{delta},"finish_reason":{finish_reason}}}"#);
    event(response, &format!(r#"{{{ENVELOPE},"choices":[{choice}]}}"#));
}

fn event(response: &mut String, data: &str) {
    let length = "data: \n\n".len() + data.len();
    let _ = write!(response, "{length:x}\r\ndata: {data}\n\n\r\n");
}
