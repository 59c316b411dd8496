//! One live connection to a server, with every retry of the client libraries turned off.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use resurgo_service::{
    config::McpConfig,
    secrets::{self, ExposeSecret},
};
use rmcp::{
    ClientHandler, Peer, RoleClient,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ClientCapabilities, ClientConfig,
        Implementation, ProtocolVersion,
    },
    service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService},
    transport::{
        IntoTransport, StreamableHttpClientTransport, common::client_side_sse::NeverRetry,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::{process::ChildStderr, sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{catalogue::Shelf, error::McpError};
use crate::{
    lock,
    tools::{
        capture::Capture,
        process::{self, Tethered},
    },
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const LIST_PAGES: usize = 100;
/// How long a failed server's last words may take to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How long a server has to act on a cancellation, before its connection is dropped and it is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    service: RunningService<RoleClient, Client>,
    child: Option<Child>,
}

struct Child {
    _process: Tethered,
    stderr: Arc<Mutex<Capture>>,
    stderr_closed: CancellationToken,
}

struct Client {
    shelf: Shelf,
    /// Keeps an older list from overwriting a newer one.
    listing: tokio::sync::Mutex<()>,
    /// One waiting refresh covers any number of change notices.
    next_in_line: Semaphore,
}

impl Connection {
    /// Starts or reaches the server, and learns its tools.
    pub(super) async fn open(config: &McpConfig, shelf: Shelf) -> Result<Self, McpError> {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let old_or_new = ClientLifecycleMode::Auto {
            preferred_versions: preferred_versions.clone(),
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        match Self::open_as(old_or_new, config, shelf.clone()).await {
            // The library takes 10 s of silence for an old server, so a new one that is slow to
            // start, as when it installs itself, gets a handshake that it refuses.
            Err(McpError::HandshakeRefused(_)) => {
                Self::open_as(ClientLifecycleMode::Discover { preferred_versions }, config, shelf)
                    .await
            }
            opened => opened,
        }
    }

    async fn open_as(
        lifecycle: ClientLifecycleMode,
        config: &McpConfig,
        shelf: Shelf,
    ) -> Result<Self, McpError> {
        if let Some(url) = &config.url {
            let service = handshake(http(url, config)?, lifecycle, shelf).await?;
            return Ok(Self { service, child: None });
        }
        let program = config.command.as_deref().unwrap_or_default();
        let mut command = process::command(program);
        command.args(&config.args);
        command.envs(config.env.iter().map(|(name, value)| (name, value.expose_secret())));
        let (process, pipes) = Tethered::spawn(command)
            .map_err(|error| McpError::Start(format!("{program}: {error}")))?;
        let child = Child::watch(process, pipes.stderr);
        match handshake((pipes.stdout, pipes.stdin), lifecycle, shelf).await {
            Ok(service) => Ok(Self { service, child: Some(child) }),
            Err(error) => Err(child.explain(error).await),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    /// A call that times out or is dropped is cancelled at the server, by the client library.
    pub(super) async fn call(
        &self,
        request: CallToolRequestParams,
        limit: Duration,
    ) -> Result<CallToolResult, McpError> {
        let answer = timeout(limit, self.service.call_tool_once(request)).await;
        let error = match answer {
            Ok(Ok(CallToolResponse::Complete(result))) => return Ok(result),
            Ok(Ok(_)) => McpError::Unfinished,
            Ok(Err(error)) => error.into(),
            Err(_) => {
                tokio::time::sleep(CANCEL_GRACE).await;
                McpError::TimedOut(limit)
            }
        };
        match (&self.child, &error) {
            (Some(child), McpError::Broke(_)) => Err(child.explain(error).await),
            (Some(_), _) => Err(error),
            (None, _) => Err(error.over_http()),
        }
    }
}

fn http(
    url: &str,
    config: &McpConfig,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, McpError> {
    let mut settings =
        StreamableHttpClientTransportConfig::with_uri(url).reinit_on_expired_session(false);
    settings.retry_config = Arc::new(NeverRetry::default());
    if let Some(variable) = &config.token_env {
        let token = secrets::from_env(variable);
        let token = token.map_err(|error| McpError::Start(error.to_string()))?;
        settings = settings.auth_header(token.expose_secret());
    }
    let client = crate::outbound::http_client()
        // A kept connection that the server has closed would turn "not sent" into "unknown".
        .pool_max_idle_per_host(0)
        .connect_timeout(Duration::from_secs(10))
        .build()
        .map_err(|error| McpError::Start(error.to_string()))?;
    Ok(StreamableHttpClientTransport::with_client(client, settings))
}

async fn handshake<E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    lifecycle: ClientLifecycleMode,
    shelf: Shelf,
) -> Result<RunningService<RoleClient, Client>, McpError> {
    let client = Client { shelf, listing: Default::default(), next_in_line: Semaphore::new(1) };
    let greeting = async {
        let service = client.serve_with_lifecycle(transport, lifecycle).await?;
        let listing = service.service().listing.lock().await;
        service.service().list_tools(service.peer()).await?;
        drop(listing);
        Ok(service)
    };
    let silent = |_| Err(McpError::Start(format!("no valid answer within {START_TIMEOUT:?}")));
    timeout(START_TIMEOUT, greeting).await.unwrap_or_else(silent)
}

impl Client {
    async fn list_tools(&self, peer: &Peer<RoleClient>) -> Result<(), McpError> {
        let tools = peer.list_all_tools_with_max_pages(LIST_PAGES).await;
        let tools = tools.map_err(McpError::unlisted)?;
        self.shelf.fill(&tools.items).await;
        Ok(())
    }
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new("resurgo", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), identity)
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        let Ok(place) = self.next_in_line.try_acquire() else { return };
        let _listing = self.listing.lock().await;
        drop(place);
        if !matches!(timeout(START_TIMEOUT, self.list_tools(&context.peer)).await, Ok(Ok(()))) {
            tracing::warn!(server = self.shelf.server, "cannot refresh an MCP server's tools");
        }
    }
}

impl Child {
    /// Keeps reading the error output, since a full pipe would stall the server.
    fn watch(process: Tethered, pipe: ChildStderr) -> Self {
        let stderr = Arc::new(Mutex::new(Capture::for_diagnosis()));
        let stderr_closed = CancellationToken::new();
        let (capture, closing) = (stderr.clone(), stderr_closed.clone());
        tokio::spawn(async move {
            Capture::drain(&capture, pipe).await;
            closing.cancel();
        });
        Self { _process: process, stderr, stderr_closed }
    }

    async fn explain(&self, error: McpError) -> McpError {
        let _ = timeout(LAST_WORDS, self.stderr_closed.cancelled()).await;
        error.with_stderr(lock(&self.stderr).text().trim())
    }
}
