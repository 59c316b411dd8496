//! The executors: everything that acts on the agent's behalf.
//!
//! Nothing here decides whether a call may run, and nothing here repeats one. Policy, approvals
//! and intents come first, in the turn runner.

mod capture;
mod code;
mod hook;
mod identity;
mod keeper;
mod mcp;
mod output;
mod privacy;
pub(crate) mod process;
pub mod sandbox;
mod workspace;

use sha2::{Digest, Sha256};

pub use self::{
    code::{Bridge, CodeRun},
    hook::{Hook, HookError},
    keeper::{Keepers, KeepersError, keeper_main},
    mcp::{McpServers, public_name as mcp_tool_name},
    output::Output,
    privacy::{Exposed, check_private},
    workspace::{Workspace, WorkspaceError},
};

/// 32 hexadecimal digits that stand for `text`, the same in every version.
fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
