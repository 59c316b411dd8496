//! Tools on MCP servers, over stdio or streamable HTTP. A request is never sent twice.

mod catalogue;
mod connection;
mod error;
mod server;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::future::join_all;
use resurgo_core::catalog;
use resurgo_proto::ToolSpec;
use resurgo_service::{config::McpConfig, secrets::Redactor};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, ResourceContents,
};
use serde_json::json;

pub use self::catalogue::public_name;
use self::{catalogue::Catalogue, server::Server};
use super::Output;

const CALL_ID_KEY: &str = "resurgo/callId";
const CONTEXT_KEY: &str = "resurgo/context";

/// Every configured server. Cheap to clone; the last clone takes the child processes with it.
#[derive(Clone)]
pub struct McpServers(Arc<Shared>);

struct Shared {
    servers: BTreeMap<String, Server>,
    /// Until then only a call starts a server.
    started: AtomicBool,
    catalogue: Arc<Catalogue>,
    redactor: Redactor,
}

impl McpServers {
    /// Starts nothing. `cache` is a folder for the servers' last known tool lists.
    pub fn new(configs: &BTreeMap<String, McpConfig>, cache: &Path, redactor: Redactor) -> Self {
        let catalogue = Arc::new(Catalogue::default());
        let servers = configs.iter().map(|(name, config)| {
            let shelf = catalogue.shelf(name, config, cache, redactor.clone());
            (name.clone(), Server::new(config.clone(), shelf, redactor.clone()))
        });
        let (servers, started) = (servers.collect(), AtomicBool::new(false));
        Self(Arc::new(Shared { servers, started, catalogue, redactor }))
    }

    /// Starts every server in the background. Without this, each starts on its first call.
    pub fn start(&self) {
        self.0.started.store(true, Ordering::Relaxed);
        self.0.servers.values().for_each(Server::start);
    }

    /// The known tools, in order of name. This waits, once and briefly, only for a started server
    /// whose tools have never been seen.
    pub async fn tools(&self) -> Arc<[ToolSpec]> {
        if self.0.started.load(Ordering::Relaxed) {
            let unknown = self.0.servers.values().filter(|server| !server.shelf.is_filled());
            join_all(unknown.map(Server::discover)).await;
        }
        self.0.catalogue.specs()
    }

    pub async fn call(
        &self,
        name: &str,
        arguments: &str,
        call_id: &str,
        context: &BTreeMap<String, String>,
    ) -> Output {
        let Some(server) = self.server_of(name) else {
            return Output::Failed(format!("no MCP server has a tool named {name:?}"));
        };
        let arguments: JsonObject = match catalog::arguments(arguments) {
            Ok(arguments) => arguments,
            Err(reason) => return Output::Failed(reason),
        };
        let mut request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        let meta = &mut request.meta.get_or_insert_default().0.0;
        meta.insert(CALL_ID_KEY.into(), call_id.into());
        meta.insert(CONTEXT_KEY.into(), json!(context));

        match server.call(request).await {
            Ok(result) if result.is_error == Some(true) => Output::Failed(render(result)),
            Ok(result) => Output::Done(render(result)),
            Err(error) => {
                let text = format!("the MCP server {} {error}", server.shelf.server);
                let text = self.0.redactor.redact(text);
                if error.may_have_run() { Output::MayHaveRun(text) } else { Output::Failed(text) }
            }
        }
    }

    /// Connects to every server. For each: its number of tools, or a sentence on what is wrong.
    pub async fn check(&self) -> Vec<(String, Result<usize, String>)> {
        let checks = self.0.servers.iter().map(|(name, server)| async move {
            let explain = |error| self.0.redactor.redact(format!("the MCP server {name} {error}"));
            (name.clone(), server.check().await.map_err(explain))
        });
        join_all(checks).await
    }

    fn server_of(&self, name: &str) -> Option<&Server> {
        self.0.servers.get(name.split_once(catalogue::SEPARATOR)?.0)
    }
}

fn render(result: CallToolResult) -> String {
    if result.content.is_empty() {
        return result.structured_content.map(|value| value.to_string()).unwrap_or_default();
    }
    let parts = result.content.into_iter().map(|block| match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::ResourceLink(link) => format!("[A link to {}]", link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[A binary resource, which cannot be shown.]".into(),
        },
        _ => "[An image or other media, which cannot be shown.]".into(),
    });
    parts.collect::<Vec<_>>().join("\n")
}
