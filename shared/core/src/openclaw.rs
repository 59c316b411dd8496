//! Reads the `restart-sentinel.json` that OpenClaw leaves behind.

use std::sync::Arc;

use resurgo_proto::{Claim, Platform, ReplyMode, Role, Route, Source};
use serde::Deserialize;

use crate::{
    ids::{SentinelId, first_id_at},
    limits::{self, MIB, TEXT_BYTES, clip},
    refusal::Refused,
    state::{Phase, Sentinel},
    time::Time,
};

pub const SENTINEL_FILE: &str = "restart-sentinel.json";
pub const SENTINEL_BYTES: usize = 4 * MIB;

#[derive(Deserialize)]
struct File {
    version: u32,
    payload: Payload,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    kind: Kind,
    status: Status,
    ts: i64,
    session_key: Option<String>,
    delivery_context: Option<DeliveryContext>,
    thread_id: Option<ThreadId>,
    message: Option<String>,
    doctor_hint: Option<String>,
    continuation: Option<Continuation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    ConfigApply,
    ConfigAutoRecovery,
    ConfigPatch,
    Update,
    Restart,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Status {
    Ok,
    Error,
    Skipped,
}

#[derive(Deserialize)]
struct DeliveryContext {
    channel: Option<String>,
    to: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ThreadId {
    Text(String),
    Number(i64),
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
enum Continuation {
    SystemEvent { text: String },
    AgentTurn { message: String },
}

/// The sentinel's id follows from its time, so a second import finds the row of the first.
pub fn parse_sentinel(content: &[u8]) -> Result<Sentinel, Refused> {
    limits::check_size(SENTINEL_FILE, content.len(), SENTINEL_BYTES)?;
    let malformed = |cause: &dyn std::fmt::Display| {
        Refused::invalid(format!("{SENTINEL_FILE} is malformed: {cause:.200}; mend or remove it"))
    };
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    let File { version, payload } =
        serde_json::from_slice(content).map_err(|error| malformed(&error.to_string()))?;
    if version != 1 {
        return Err(malformed(&format!("its version is {version}, not 1")));
    }
    if payload.ts <= 0 || jiff::Timestamp::from_millisecond(payload.ts).is_err() {
        return Err(malformed(&"`ts` is no time in milliseconds"));
    }

    let route = payload.route();
    let session = match &route {
        Some(Route { account, chat, thread, .. }) if thread.is_empty() => {
            format!("{account}:{chat}")
        }
        Some(Route { account, chat, thread, .. }) => format!("{account}:{chat}:{thread}"),
        None => payload.session_name().to_owned(),
    };
    limits::check_session_key(&session).map_err(|refused| malformed(&refused))?;
    // The file proves nobody's authority, so the continuation gets the least.
    let claim = Claim {
        source: Source::Continuation.into(),
        role: Role::Guest.into(),
        reply_mode: ReplyMode::Auto.into(),
        route,
        ..Claim::default()
    };
    let continuation = match &payload.continuation {
        Some(Continuation::SystemEvent { text } | Continuation::AgentTurn { message: text }) => {
            text
        }
        None => "",
    };
    Ok(Sentinel {
        id: SentinelId(first_id_at(Time(payload.ts))),
        target: String::new(),
        session: Some(session.into()),
        claim: Arc::new(claim),
        reason: String::new(),
        continuation: clip(continuation, TEXT_BYTES).to_owned(),
        config_patch: String::new(),
        update: false,
        force: false,
        requested_at: Time(payload.ts),
        phase: Phase::Applied,
        process: 0,
        outcome: clip(&payload.outcome(), 4000).to_owned(),
    })
}

impl Payload {
    /// `main` of `agent:main:main`, or `telegram:direct:12345` of `agent:main:telegram:direct:12345`.
    fn session_name(&self) -> &str {
        let key = self.session_key.as_deref().unwrap_or("main");
        key.strip_prefix("agent:").and_then(|key| key.split_once(':')).map_or(key, |(_, name)| name)
    }

    fn route(&self) -> Option<Route> {
        let context = self.delivery_context.as_ref();
        let from_context = context.and_then(|it| it.channel.as_deref().zip(it.to.as_deref()));
        let (channel, to) = from_context.or_else(|| self.session_name().split_once(':'))?;
        let platform = match channel {
            "telegram" => Platform::Telegram,
            "slack" => Platform::Slack,
            "matrix" => Platform::Matrix,
            _ => return None,
        };
        let qualifiers = [channel, "direct", "group", "channel", "user", "room"];
        let chat = qualifiers.iter().fold(to, |to, qualifier| {
            to.strip_prefix(qualifier).and_then(|rest| rest.strip_prefix(':')).unwrap_or(to)
        });
        let thread = match &self.thread_id {
            Some(ThreadId::Text(id)) => id.clone(),
            Some(ThreadId::Number(id)) => id.to_string(),
            None => String::new(),
        };
        let (account, chat) = (channel.to_owned(), chat.to_owned());
        Some(Route { platform: platform.into(), account, chat, thread, message_id: String::new() })
    }

    fn outcome(&self) -> String {
        let what = match self.kind {
            Kind::ConfigApply | Kind::ConfigPatch => "config change",
            Kind::ConfigAutoRecovery => "config recovery",
            Kind::Update => "update",
            Kind::Restart => "restart",
        };
        let how = match self.status {
            Status::Ok => "succeeded",
            Status::Error => "failed",
            Status::Skipped => "was skipped",
        };
        let details = [&self.message, &self.doctor_hint].into_iter().flatten();
        details.fold(format!("OpenClaw's {what} {how}."), |text, detail| format!("{text} {detail}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(payload: &str) -> Result<Sentinel, Refused> {
        let head = r#""kind": "update", "status": "ok", "ts": 1700000000000"#;
        parse_sentinel(
            format!("\u{feff}{{\"version\": 1,\r\n\"payload\": {{{head}{payload}}}}}").as_bytes(),
        )
    }

    #[test]
    fn a_sentinel_goes_to_the_chat_that_its_session_key_names() {
        let sentinel = parse(r#", "sessionKey": "agent:main:telegram:direct:12345""#).unwrap();
        assert_eq!(sentinel.session.as_deref(), Some("telegram:12345"));
        assert_eq!(sentinel.claim.route.as_ref().unwrap().chat, "12345");

        let sentinel = parse(r#", "sessionKey": "agent:main:main""#).unwrap();
        assert_eq!((sentinel.session.as_deref(), &sentinel.claim.route), (Some("main"), &None));
    }

    #[test]
    fn malformed_and_oversized_files_are_refused() {
        assert!(
            parse(r#", "continuation": {"kind": "other"}"#)
                .unwrap_err()
                .message
                .contains("malformed")
        );
        assert!(parse_sentinel(b"[]").unwrap_err().message.contains("malformed"));
        assert!(
            parse_sentinel(&vec![b' '; SENTINEL_BYTES + 1]).unwrap_err().message.contains("4 MiB")
        );
    }
}
