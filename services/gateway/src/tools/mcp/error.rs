//! What goes wrong with an MCP server, and whether the call may have run all the same.

use std::{error::Error, iter, time::Duration};

use resurgo_core::limits::{KIB, clip};
use rmcp::{
    ServiceError, model::ErrorCode, service::ClientInitializeError,
    transport::streamable_http_client::StreamableHttpError,
};

/// Each message continues "the MCP server NAME …".
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum McpError {
    #[error("could not be started or reached: {0}")]
    Start(String),
    #[error("refused the protocol version: {0}")]
    HandshakeRefused(String),
    #[error("has no tool {0:?}")]
    NoSuchTool(String),
    #[error("has no tool {0:?}, which the config lists under `allow` or `replay_safe`")]
    Misconfigured(String),
    #[error("answered with an error: {1}")]
    Refused(ErrorCode, String),
    #[error("answered with an error, so the next call opens a new session: {0}")]
    SessionInDoubt(String),
    #[error("did not take the call, which can be made again: {0}")]
    NotTaken(String),
    #[error("asked for more input or made a task of the call, which is not supported")]
    Unfinished,
    #[error("gave no valid answer within {0:?}, so the call may have run")]
    TimedOut(Duration),
    #[error("broke off before it answered, so the call may have run: {0}")]
    Broke(String),
}

impl McpError {
    pub(super) fn unlisted(error: ServiceError) -> Self {
        Self::Start(format!("it did not list its tools: {}", root_cause(&error)))
    }

    pub(super) fn may_have_run(&self) -> bool {
        matches!(self, Self::Unfinished | Self::TimedOut(_) | Self::Broke(_))
    }

    pub(super) fn spoils_connection(&self) -> bool {
        matches!(
            self,
            Self::SessionInDoubt(_) | Self::NotTaken(_) | Self::TimedOut(_) | Self::Broke(_)
        )
    }

    /// The client library drops the HTTP status of an answer whose body is a JSON-RPC error, so
    /// only the error's code tells a 500, or the 400 of a server that has forgotten the session.
    pub(super) fn over_http(self) -> Self {
        const SERVER_ERROR: ErrorCode = ErrorCode(-32000);
        match self {
            Self::Refused(ErrorCode::INTERNAL_ERROR, message) => Self::Broke(message),
            Self::Refused(ErrorCode::INVALID_REQUEST | SERVER_ERROR, message) => {
                Self::SessionInDoubt(message)
            }
            other => other,
        }
    }

    /// Adds what a child process has printed, where that may explain the failure.
    pub(super) fn with_stderr(mut self, stderr: &str) -> Self {
        if let (Self::Start(cause) | Self::Broke(cause), false) = (&mut self, stderr.is_empty()) {
            *cause += &format!("; it printed {stderr:?}");
        }
        self
    }
}

impl From<ServiceError> for McpError {
    fn from(error: ServiceError) -> Self {
        match &error {
            ServiceError::McpError(answer) => {
                Self::Refused(answer.code, answer.message.to_string())
            }
            ServiceError::TransportSend(send) if never_arrived(&*send.error) => {
                Self::NotTaken(root_cause(&*send.error))
            }
            _ => Self::Broke(root_cause(&error)),
        }
    }
}

impl From<ClientInitializeError> for McpError {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => Self::from(*fallback),
            ClientInitializeError::TransportError { error, .. } => Self::Start(root_cause(&error)),
            ClientInitializeError::JsonRpcError(ref answer)
                if answer.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION =>
            {
                Self::HandshakeRefused(root_cause(&error))
            }
            _ => Self::Start(root_cause(&error)),
        }
    }
}

type HttpError = StreamableHttpError<reqwest::Error>;

fn never_arrived(error: &(dyn Error + 'static)) -> bool {
    match error.downcast_ref::<HttpError>() {
        Some(HttpError::Client(error)) => error.is_connect(),
        Some(HttpError::HttpStatus(error)) => matches!(error.status, 429 | 503),
        Some(
            HttpError::SessionExpired
            | HttpError::AuthRequired(_)
            | HttpError::InsufficientScope(_),
        ) => true,
        _ => false,
    }
}

/// The innermost error. The outer ones repeat it, and add the URL, which may hold a secret.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| match error.downcast_ref::<HttpError>() {
        Some(HttpError::Client(inner)) => Some(inner as &(dyn Error + 'static)),
        _ => error.source(),
    });
    let root = chain.last().unwrap_or(error);
    let text = match root.downcast_ref::<reqwest::Error>() {
        Some(error) => error.status().map_or("the request failed".into(), |code| code.to_string()),
        None => root.to_string(),
    };
    clip(&text, KIB).to_owned()
}
