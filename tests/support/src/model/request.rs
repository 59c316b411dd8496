//! A request as the fake model parses it, with the checks that real providers make.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub struct ModelRequest {
    pub model: String,
    /// The system prompt, or empty.
    pub system: String,
    /// All but the system prompt. Never empty.
    pub messages: Vec<Message>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// 1 at first; higher when the same user text comes again with as many results, as after a
    /// retry or a crash.
    pub attempt: usize,
    pub headers: HeaderMap,
    /// The JSON as it was sent.
    pub body: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub text: String,
    /// Data URLs.
    pub images: Vec<String>,
    pub calls: Vec<Call>,
    /// The call that a [`Role::Tool`] message answers.
    pub call_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Message {
    pub fn is_restart_note(&self) -> bool {
        let text = &self.text;
        self.role == Role::User && text.starts_with("[System]") && text.contains("interrupted")
    }
}

impl ModelRequest {
    /// The last user text that is not a restart note. It starts with its admission time.
    pub fn user_text(&self) -> &str {
        &self.turn()[0].text
    }

    /// Whether [`ModelRequest::user_text`] contains `marker`.
    pub fn asks(&self, marker: &str) -> bool {
        self.user_text().contains(marker)
    }

    /// The messages from that user text on.
    pub fn turn(&self) -> &[Message] {
        let is_input = |message: &Message| message.role == Role::User && !message.is_restart_note();
        &self.messages[self.messages.iter().rposition(is_input).unwrap_or(0)..]
    }

    /// The output of each tool call in this turn, oldest first.
    pub fn results(&self) -> Vec<&str> {
        let results = self.turn().iter().filter(|message| message.role == Role::Tool);
        results.map(|message| message.text.as_str()).collect()
    }

    /// Whether this turn holds a restart note.
    pub fn has_restart_note(&self) -> bool {
        self.turn().iter().any(Message::is_restart_note)
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.tools.iter().any(|name| name == tool)
    }

    /// Whether this request only appends to `earlier`.
    pub fn extends(&self, earlier: &Self) -> bool {
        (&self.system, &self.tools) == (&earlier.system, &earlier.tools)
            && self.messages.starts_with(&earlier.messages)
    }

    pub(super) fn step(&self) -> (String, usize) {
        (self.user_text().to_owned(), self.results().len())
    }

    pub(super) fn parse(headers: HeaderMap, body: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(body).context("the body is not JSON")?;
        ensure!(json["stream"] == true, "the request does not ask for a stream");
        ensure!(json["tools"] != Value::Array(Vec::new()), "the tool list is there but empty");
        let mut messages: Vec<_> = list(&json["messages"]).map(message).collect::<Result<_>>()?;
        let has_prompt = messages.first().is_some_and(|first| first.role == Role::System);
        let system = if has_prompt { messages.remove(0).text } else { String::new() };
        check_order(&messages)?;
        Ok(Self {
            model: string(&json, "model")?,
            system,
            messages,
            tools: list(&json["tools"]).map(tool).collect::<Result<_>>()?,
            attempt: 1,
            headers,
            body: String::from_utf8(body.to_vec())?,
        })
    }
}

fn check_order(messages: &[Message]) -> Result<()> {
    let mut seen = HashSet::new();
    let mut open: Vec<&String> = Vec::new();
    for message in messages {
        if message.role == Role::Tool {
            let id = message.call_id.as_ref().context("a result has no tool_call_id")?;
            let call = open.iter().position(|open| *open == id);
            open.remove(call.with_context(|| format!("the result {id} has no call"))?);
            continue;
        }
        ensure!(open.is_empty(), "the calls {open:?} have no result");
        ensure!(message.role != Role::System, "a system message stands in mid-conversation");
        let parts = message.text.len() + message.images.len() + message.calls.len();
        ensure!(parts > 0, "a {:?} message is empty", message.role);
        for call in &message.calls {
            ensure!(seen.insert(&call.id), "two calls have the id {}", call.id);
            open.push(&call.id);
        }
    }
    ensure!(open.is_empty(), "the calls {open:?} have no result");
    match messages.last().map(|last| last.role) {
        None => bail!("there is no message"),
        Some(Role::Assistant) => bail!("the request ends in an assistant message"),
        Some(_) => Ok(()),
    }
}

fn message(json: &Value) -> Result<Message> {
    let parts = || list(&json["content"]);
    let texts = parts().map(|part| &part["text"]).chain([&json["content"]]);
    let images = parts().filter(|part| part["type"] == "image_url");
    Ok(Message {
        role: Role::deserialize(&json["role"])?,
        text: texts.filter_map(Value::as_str).collect(),
        images: images.map(|part| string(&part["image_url"], "url")).collect::<Result<_>>()?,
        calls: list(&json["tool_calls"]).map(call).collect::<Result<_>>()?,
        call_id: json["tool_call_id"].as_str().map(str::to_owned),
    })
}

fn call(json: &Value) -> Result<Call> {
    let arguments: Map<_, _> = serde_json::from_str(&string(&json["function"], "arguments")?)
        .context("a call's arguments are not a JSON object")?;
    Ok(Call { id: string(json, "id")?, name: function_name(json)?, arguments: arguments.into() })
}

fn tool(json: &Value) -> Result<String> {
    let name = function_name(json)?;
    let schema = &json["function"]["parameters"];
    ensure!(schema["type"] == "object", "the schema of {name} does not describe an object");
    ensure!(schema["properties"].is_object(), "the schema of {name} has no properties");
    let combined = ["allOf", "anyOf", "oneOf"].iter().any(|key| schema.get(key).is_some());
    ensure!(!combined, "the schema of {name} has alternatives at its top");
    Ok(name)
}

fn function_name(json: &Value) -> Result<String> {
    ensure!(json["type"] == "function", "a tool or a call is not of the type \"function\"");
    let name = string(&json["function"], "name")?;
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    ensure!(plain && name.len() <= 64, "{name:?} is not a valid tool name");
    Ok(name)
}

fn list(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

fn string(json: &Value, key: &str) -> Result<String> {
    let text = json[key].as_str().filter(|text| !text.is_empty());
    Ok(text.with_context(|| format!("{key} is missing or empty"))?.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(messages: &[&Value]) -> Result<ModelRequest> {
        let body = json!({ "model": "m", "stream": true, "messages": messages });
        ModelRequest::parse(HeaderMap::new(), body.to_string().as_bytes())
    }

    fn pieces() -> [Value; 4] {
        let function = json!({ "name": "f", "arguments": "{}" });
        let call = json!({ "id": "c", "type": "function", "function": function });
        [
            json!({ "role": "user", "content": "hi" }),
            json!({ "role": "assistant", "tool_calls": [call] }),
            json!({ "role": "tool", "tool_call_id": "c", "content": "42" }),
            json!({ "role": "assistant", "content": "done" }),
        ]
    }

    #[test]
    fn a_history_that_providers_refuse_is_a_violation() {
        let [user, call, result, reply] = &pieces();
        for (messages, violation) in [
            (&[user, call][..], "have no result"),
            (&[user, call, user, result], "have no result"),
            (&[user, result], "has no call"),
            (&[user, call, result, result], "has no call"),
            (&[user, call, result, call, result], "two calls"),
            (&[user, reply], "ends in an assistant message"),
            (&[user, &json!({ "role": "assistant", "content": "" }), user], "is empty"),
        ] {
            let error = parse(messages).unwrap_err().to_string();
            assert!(error.contains(violation), "{error}");
        }
    }

    #[test]
    fn a_turn_starts_at_the_last_user_text_that_is_no_restart_note() {
        let [user, call, result, reply] = &pieces();
        let note = &json!({ "role": "user", "content": "[System] Your turn was interrupted." });
        let resumed = parse(&[user, call, result, note]).unwrap();
        assert_eq!((resumed.user_text(), resumed.results()), ("hi", vec!["42"]));
        assert!(resumed.has_restart_note());

        let next = parse(&[user, call, result, note, reply, user]).unwrap();
        assert!(next.results().is_empty() && !next.has_restart_note());
        assert!(next.extends(&resumed) && !resumed.extends(&next));
    }
}
