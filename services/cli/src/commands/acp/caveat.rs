//! An editor asks for its own folder and MCP servers. Granting either would let a client choose what
//! a gateway reads and runs, so the user is told what holds instead.

use std::path::Path;

use agent_client_protocol::v1::schema::McpServer;

use crate::client::Client;

/// `None` if the editor gets all that it asked for.
pub(super) fn caveat(client: &Client, folder: &Path, servers: &[McpServer]) -> Option<String> {
    let sentences = [about_folder(client, folder), about_servers(servers)];
    sentences.into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
}

fn about_folder(client: &Client, folder: &Path) -> Option<String> {
    let (workspace, asked) = (&client.config.tools.workspace, folder.display());
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let place = match &client.reach.url {
        // This host's config says nothing about that gateway.
        Some(_) => format!("its gateway's workspace, which may not be `{asked}`"),
        None if real(workspace) == real(folder) => return None,
        None => format!("`{}`, not in `{asked}`", workspace.display()),
    };
    Some(format!(
        "The agent works in {place}. To change that, set `tools.workspace` in the gateway's config."
    ))
}

fn about_servers(servers: &[McpServer]) -> Option<String> {
    let names = Vec::from_iter(servers.iter().map(|server| match server {
        McpServer::Stdio(server) => &server.name,
        McpServer::Http(server) => &server.name,
        McpServer::Sse(server) => &server.name,
        _ => "another",
    }));
    (!names.is_empty()).then(|| {
        format!(
            "The editor's MCP servers ({}) are not used. To give the agent one, add an `[mcp.NAME]` \
             table to the gateway's config.",
            names.join(", ")
        )
    })
}
