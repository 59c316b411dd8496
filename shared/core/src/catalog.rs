//! The built-in tools: their names, what the model is told of them, and their arguments.

use resurgo_proto::ToolSpec;
use serde::{Deserialize, de::DeserializeOwned};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    ReadFile,
    ListDir,
    SearchFiles,
    WriteFile,
    EditFile,
    Exec,
    CodeExec,
    CodeWait,
    SendMessage,
    SpawnSubagent,
    Schedule,
    ListSchedules,
    CancelSchedule,
    RestartGateway,
}

/// An argument's name and JSON type. A name that ends in `?` is optional.
type Argument = (&'static str, &'static str);

impl Builtin {
    pub const ALL: [Self; 14] = [
        Self::ReadFile,
        Self::ListDir,
        Self::SearchFiles,
        Self::WriteFile,
        Self::EditFile,
        Self::Exec,
        Self::CodeExec,
        Self::CodeWait,
        Self::SendMessage,
        Self::SpawnSubagent,
        Self::Schedule,
        Self::ListSchedules,
        Self::CancelSchedule,
        Self::RestartGateway,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.definition().0
    }

    pub fn spec(self) -> ToolSpec {
        let (name, description, arguments) = self.definition();
        let properties: serde_json::Map<_, _> = arguments
            .iter()
            .map(|(name, kind)| (name.replace('?', ""), serde_json::json!({ "type": kind })))
            .collect();
        let required: Vec<_> =
            arguments.iter().map(|(name, _)| name).filter(|name| !name.ends_with('?')).collect();
        let parameters =
            serde_json::json!({ "type": "object", "properties": properties, "required": required });
        ToolSpec {
            name: name.to_owned(),
            description: description.to_owned(),
            parameters: parameters.to_string(),
        }
    }

    fn definition(self) -> (&'static str, &'static str, &'static [Argument]) {
        match self {
            Self::ReadFile => (
                "read_file",
                "Read a text file in the workspace. `offset` and `limit` count lines.",
                &[("path", "string"), ("offset?", "integer"), ("limit?", "integer")],
            ),
            Self::ListDir => ("list_dir", "List a folder in the workspace.", &[("path", "string")]),
            Self::SearchFiles => (
                "search_files",
                "Find the lines under `path` that match a regular expression.",
                &[("path", "string"), ("pattern", "string")],
            ),
            Self::WriteFile => (
                "write_file",
                "Create or replace a file in the workspace.",
                &[("path", "string"), ("content", "string")],
            ),
            Self::EditFile => (
                "edit_file",
                "Replace `old`, which must occur once in the file, with `new`.",
                &[("path", "string"), ("old", "string"), ("new", "string")],
            ),
            Self::Exec => (
                "exec",
                "Run a shell command in the workspace. In the background, its result arrives \
                 later as a message.",
                &[
                    ("command", "string"),
                    ("background?", "boolean"),
                    ("timeout_seconds?", "integer"),
                ],
            ),
            Self::CodeExec => (
                "code_exec",
                "Run JavaScript that calls file and MCP tools as `await tools.NAME(arguments)` and \
                 returns a value. Set `restart_safe` if it only reads.",
                &[("code", "string"), ("restart_safe?", "boolean")],
            ),
            Self::CodeWait => {
                ("code_wait", "Wait for a script that is still running.", &[("run_id", "string")])
            }
            Self::SendMessage => (
                "send_message",
                "Send Markdown to this chat. With `final` it is your reply and ends your turn.",
                &[("text", "string"), ("final?", "boolean")],
            ),
            Self::SpawnSubagent => (
                "spawn_subagent",
                "Give a self-contained task to a subagent. Its result arrives later as a message.",
                &[("task", "string")],
            ),
            Self::Schedule => (
                "schedule",
                "Have `message` sent to you later. Give one of `at` (2030-01-31 09:00, or in 2h), \
                 `every` (30m) and `cron`. `timezone` is an IANA name.",
                &[
                    ("message", "string"),
                    ("at?", "string"),
                    ("every?", "string"),
                    ("cron?", "string"),
                    ("timezone?", "string"),
                ],
            ),
            Self::ListSchedules => ("list_schedules", "List this chat's schedules.", &[]),
            Self::CancelSchedule => ("cancel_schedule", "Remove a schedule.", &[("id", "string")]),
            Self::RestartGateway => (
                "restart_gateway",
                "End your turn and restart the gateway, after a `config_patch` such as \
                 {\"model.name\": \"…\"} or an `update`. You then get `continuation` as a message.",
                &[
                    ("reason", "string"),
                    ("continuation?", "string"),
                    ("config_patch?", "object"),
                    ("update?", "boolean"),
                ],
            ),
        }
    }
}

/// Parses a call's arguments. The error is written for the model.
pub fn arguments<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    let json = if json.trim().is_empty() { "{}" } else { json };
    // Serde would also fill a struct from an array.
    let parsed = match json.trim_start().starts_with('{') {
        true => serde_json::from_str(json),
        false => Err(serde::de::Error::custom("they must be a JSON object")),
    };
    parsed.map_err(|error| {
        format!("The arguments are not valid: {error}. Correct them and call the tool again.")
    })
}

#[derive(Debug, Deserialize)]
pub struct ExecArguments {
    pub command: String,
    pub background: Option<bool>,
    pub timeout_seconds: Option<u32>,
}

#[derive(Debug, Deserialize)]
pub struct CodeArguments {
    pub code: String,
    pub restart_safe: Option<bool>,
}

#[derive(Debug, Deserialize)]
pub struct CodeWaitArguments {
    pub run_id: String,
}

#[derive(Debug, Deserialize)]
pub struct SendArguments {
    pub text: String,
    #[serde(rename = "final")]
    pub terminal: Option<bool>,
}

#[derive(Debug, Deserialize)]
pub struct SpawnArguments {
    pub task: String,
}

#[derive(Debug, Deserialize)]
pub struct ScheduleArguments {
    pub message: String,
    pub at: Option<String>,
    pub every: Option<String>,
    pub cron: Option<String>,
    pub timezone: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct CancelArguments {
    pub id: String,
}

#[derive(Debug, Deserialize)]
pub struct RestartArguments {
    pub reason: String,
    pub continuation: Option<String>,
    config_patch: Option<serde_json::Map<String, serde_json::Value>>,
    pub update: Option<bool>,
}

impl RestartArguments {
    /// The patch as JSON, if it changes anything.
    pub fn patch(&self) -> Option<String> {
        let patch = self.config_patch.clone().filter(|patch| !patch.is_empty())?;
        Some(serde_json::Value::Object(patch).to_string())
    }
}
