//! One server over time: started when needed, and started afresh after any breakdown.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use resurgo_service::{config::McpConfig, secrets::Redactor};
use rmcp::model::{CallToolRequestParams, CallToolResult};
use tokio::time::{Instant, timeout_at};

use super::{
    catalogue::{Shelf, public_name},
    connection::Connection,
    error::McpError,
};
use crate::lock;

/// How long, in all, turns wait for the tools of a server that has never listed any.
const FIRST_LIST_WAIT: Duration = Duration::from_secs(15);
/// How often such a server is tried again in the background.
const RETRY_EVERY: Duration = Duration::from_secs(30);

/// One try at connecting, which everybody who needs the server meanwhile shares.
type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, McpError>>>;

pub(super) struct Server {
    pub(super) shelf: Shelf,
    config: McpConfig,
    redactor: Redactor,
    latest: Mutex<Option<(Instant, Attempt)>>,
    first_list_deadline: OnceLock<Instant>,
}

impl Server {
    pub(super) fn new(config: McpConfig, shelf: Shelf, redactor: Redactor) -> Self {
        let (latest, first_list_deadline) = Default::default();
        Self { shelf, config, redactor, latest, first_list_deadline }
    }

    pub(super) fn start(&self) {
        drop(self.attempt(Duration::ZERO));
    }

    pub(super) async fn discover(&self) {
        let deadline = *self.first_list_deadline.get_or_init(|| Instant::now() + FIRST_LIST_WAIT);
        // A failure is logged where it happens, and only leaves the server's tools out.
        let _ = timeout_at(deadline, self.attempt(RETRY_EVERY)).await;
    }

    /// `request` names the tool as the model does.
    pub(super) async fn call(
        &self,
        mut request: CallToolRequestParams,
    ) -> Result<CallToolResult, McpError> {
        let connection = self.attempt(Duration::ZERO).await?;
        let name = self.shelf.find(&request.name);
        request.name = name.ok_or_else(|| McpError::NoSuchTool(request.name.to_string()))?.into();
        let result = connection.call(request, self.config.timeout).await;
        if let Some(error) = result.as_ref().err().filter(|error| error.spoils_connection()) {
            warn(&self.shelf.server, error, &self.redactor);
            // Other calls in flight keep the old connection until they end.
            lock(&self.latest).take_if(|(_, latest)| match latest.peek() {
                Some(Ok(current)) => Arc::ptr_eq(current, &connection),
                _ => false,
            });
        }
        result
    }

    pub(super) async fn check(&self) -> Result<usize, McpError> {
        self.attempt(Duration::ZERO).await?;
        let mut listed = self.config.allow.iter().chain(&self.config.replay_safe);
        let exists = |tool| self.shelf.find(&public_name(&self.shelf.server, tool)).is_some();
        match listed.find(|tool| !exists(tool)) {
            Some(tool) => Err(McpError::Misconfigured(tool.clone())),
            None => Ok(self.shelf.len().unwrap_or_default()),
        }
    }

    /// The attempt that is under way or has a live connection, else a new one. A failed attempt
    /// stands until it is `patience` old.
    fn attempt(&self, patience: Duration) -> Attempt {
        let mut latest = lock(&self.latest);
        latest.take_if(|(began, attempt)| match attempt.peek() {
            None => false,
            Some(Ok(connection)) => !connection.is_open(),
            Some(Err(_)) => began.elapsed() >= patience,
        });
        latest.get_or_insert_with(|| (Instant::now(), self.connect())).1.clone()
    }

    fn connect(&self) -> Attempt {
        let (config, shelf) = (self.config.clone(), self.shelf.clone());
        let redactor = self.redactor.clone();
        let connecting = async move {
            let opened = Connection::open(&config, shelf.clone()).await;
            opened.map(Arc::new).inspect_err(|error| warn(&shelf.server, error, &redactor))
        };
        let attempt = connecting.boxed().shared();
        // It goes on even if the caller gives up.
        tokio::spawn(attempt.clone().map(drop));
        attempt
    }
}

fn warn(server: &str, error: &McpError, redactor: &Redactor) {
    tracing::warn!(server, error = ?redactor.redact(error.to_string()), "an MCP server failed");
}
