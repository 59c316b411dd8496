//! The `before_agent_reply` hook: a command that reads one JSON object and may print another.

use std::{io, process::ExitStatus, sync::Mutex, time::Duration};

use resurgo_core::limits::{MIB, TEXT_BYTES, excerpt};
use resurgo_proto::{Claim, HookOutcome, HookResult};
use resurgo_service::config::HookConfig;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    time::timeout,
};

use super::{
    capture::Capture,
    digest,
    process::{self, Tethered},
};
use crate::lock;

/// More turns than this wait for a place, so that a burst cannot exhaust the process table.
const CONCURRENT_RUNS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("the before_agent_reply hook could not start: {0}; check its `command`")]
    Start(io::Error),
    #[error("the before_agent_reply hook could not be read: {0}")]
    Read(#[from] io::Error),
    #[error("the before_agent_reply hook was ended after {0:?}; fix it, or raise its `timeout`")]
    TimedOut(Duration),
    #[error("the before_agent_reply hook failed ({0}); the gateway's log has its error output")]
    Failed(ExitStatus),
    #[error("the before_agent_reply hook printed more than {} MiB", TEXT_BYTES / MIB)]
    TooLong,
    #[error(
        "the before_agent_reply hook gave no valid answer ({0}); it must print a JSON object \
         whose \"action\" is \"pass\", \"silence\", or \"reply\" with a \"text\""
    )]
    Rubbish(String),
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Answer {
    Pass,
    Reply { text: String },
    Silence,
}

#[derive(Debug)]
pub struct Hook {
    config: HookConfig,
    fingerprint: String,
    places: Semaphore,
}

impl Hook {
    pub fn new(config: &HookConfig) -> Self {
        let HookConfig { command, version, timeout } = config;
        let hash = |version| digest(&json!([version, command, timeout]).to_string());
        let fingerprint = version.as_ref().map(hash).unwrap_or_default();
        Self { config: config.clone(), fingerprint, places: Semaphore::new(CONCURRENT_RUNS) }
    }

    /// Stands for the hook's version and settings. Empty if it has no version.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Calls the hook once. Dropping the future kills it.
    pub async fn run(
        &self,
        session: &str,
        turn_id: &str,
        text: &str,
        claim: &Claim,
    ) -> Result<HookResult, HookError> {
        let request = request(session, turn_id, text, claim);
        let _place = self.places.acquire().await;
        let (limit, complaints) = (self.config.timeout, Mutex::new(Capture::for_diagnosis()));
        let printed = timeout(limit, self.call(&request, &complaints)).await;
        let answer = printed.unwrap_or(Err(HookError::TimedOut(limit))).and_then(|out| parse(&out));
        let (outcome, text) = match answer {
            Ok(Answer::Pass) => (HookOutcome::Pass, String::new()),
            Ok(Answer::Reply { text }) => (HookOutcome::Reply, text),
            Ok(Answer::Silence) => (HookOutcome::Silence, String::new()),
            Err(error) => {
                let stderr = lock(&complaints).text();
                tracing::warn!(session, %error, ?stderr, "the hook failed");
                return Err(error);
            }
        };
        Ok(HookResult { outcome: outcome.into(), text, fingerprint: self.fingerprint.clone() })
    }

    async fn call(&self, request: &str, complaints: &Mutex<Capture>) -> Result<Vec<u8>, HookError> {
        let mut words = self.config.command.iter();
        let mut command = process::command(words.next().map_or("", String::as_str));
        command.args(words);
        let (mut hook, pipes) = Tethered::spawn(command).map_err(HookError::Start)?;
        let process::Pipes { mut stdin, stdout, stderr } = pipes;

        let write = async move {
            // A hook need not read its input.
            let _ = stdin.write_all(request.as_bytes()).await;
            Ok(())
        };
        let read = async {
            let mut printed = Vec::new();
            stdout.take(TEXT_BYTES as u64 + 1).read_to_end(&mut printed).await?;
            if printed.len() > TEXT_BYTES { Err(HookError::TooLong) } else { Ok(printed) }
        };
        let listen = async {
            Capture::drain(complaints, stderr).await;
            Ok(())
        };
        // Dropping the hook at its exit ends whatever it left behind that holds the pipes open.
        let exit = async move {
            let status = hook.child.wait().await;
            drop(hook);
            Ok(status?)
        };
        let ((), printed, (), status) = tokio::try_join!(write, read, listen, exit)?;
        if status.success() { Ok(printed) } else { Err(HookError::Failed(status)) }
    }
}

fn request(session: &str, turn_id: &str, text: &str, claim: &Claim) -> String {
    let word = |name: &str| name.split_once('_').map(|(_, word)| word.to_lowercase());
    let channel = claim.route.as_ref().map(|route| {
        json!({
            "platform": word(route.platform().as_str_name()),
            "account": route.account,
            "chat": route.chat,
            "thread": route.thread,
        })
    });
    let request = json!({
        "hook": "before_agent_reply",
        "session": session,
        "turn_id": turn_id,
        "text": text,
        "source": word(claim.source().as_str_name()),
        "requester": claim.requester,
        "role": word(claim.role().as_str_name()),
        "channel": channel,
        "context": claim.context,
    });
    format!("{request}\n")
}

fn parse(printed: &[u8]) -> Result<Answer, HookError> {
    let printed = String::from_utf8_lossy(printed);
    match serde_json::from_str(printed.trim_start_matches('\u{feff}')) {
        Ok(Answer::Reply { text }) if text.trim().is_empty() => {
            Err(HookError::Rubbish("the text is empty".into()))
        }
        Ok(answer) => Ok(answer),
        Err(error) => Err(HookError::Rubbish(excerpt(&error.to_string()))),
    }
}

#[cfg(test)]
mod tests {
    use resurgo_proto::Role;
    use serde_json::Value;

    use super::*;

    fn config(script: &str) -> HookConfig {
        let command = ["sh", "-c", script].map(String::from).into();
        HookConfig { command, version: Some("1".into()), ..HookConfig::default() }
    }

    async fn run(config: &HookConfig, text: &str) -> Result<HookResult, HookError> {
        let claim = Claim { role: Role::Guest.into(), ..Claim::default() };
        Hook::new(config).run("main", "t1", text, &claim).await
    }

    #[tokio::test]
    async fn each_answer_is_understood_even_from_a_hook_that_ignores_a_long_input() {
        for (answer, outcome, text) in [
            (r#"{"action":"pass"}"#, HookOutcome::Pass, ""),
            ("\u{feff}{\"action\":\"silence\"}\r", HookOutcome::Silence, ""),
            (r#"{"action":"reply","text":"hi"}"#, HookOutcome::Reply, "hi"),
        ] {
            let config = config(&format!("sleep 60 & echo '{answer}'"));
            let result = run(&config, &"x".repeat(200_000)).await.unwrap();
            assert_eq!((result.outcome(), result.text.as_str()), (outcome, text));
            assert_eq!(result.fingerprint, Hook::new(&config).fingerprint());
        }
    }

    #[tokio::test]
    async fn the_hook_reads_the_message_and_its_claim() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let script = format!(r#"cat > {}; echo '{{"action":"pass"}}'"#, file.path().display());
        run(&config(&script), "$(hi)\"\0").await.unwrap();
        let seen: Value = serde_json::from_reader(file).unwrap();
        assert_eq!([&seen["text"], &seen["role"], &seen["turn_id"]], ["$(hi)\"\0", "guest", "t1"]);
    }

    #[tokio::test]
    async fn a_broken_hook_gets_an_error_that_names_the_fault() {
        let missing = HookConfig { command: vec!["/no/such/hook".into()], ..config("") };
        let slow = HookConfig { timeout: Duration::from_millis(50), ..config("sleep 60") };
        for (config, cause) in [
            (missing, "could not start"),
            (slow, "was ended after 50ms"),
            (config("exit 3"), "exit status: 3"),
            (config("yes"), "more than 1 MiB"),
            (config("true"), "no valid answer"),
            (config("echo hello"), "no valid answer"),
            (config(r#"echo '{"action":"reply","text":" "}'"#), "text is empty"),
        ] {
            let error = run(&config, "hi").await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_fingerprint_needs_a_version_and_follows_every_setting() {
        let of = |config: HookConfig| Hook::new(&config).fingerprint;
        assert_eq!(of(HookConfig { version: None, ..config("a") }), "");
        assert_eq!(of(config("a")), of(config("a")));
        assert_ne!(of(config("a")), of(config("b")));
        assert_ne!(of(config("a")), of(HookConfig { version: Some("2".into()), ..config("a") }));
        assert_ne!(of(config("a")), of(HookConfig { timeout: Duration::ZERO, ..config("a") }));
    }
}
