//! The executors: everything that acts on the agent's behalf.
//!
//! Nothing here decides whether a call may run, and nothing here repeats one. Policy, approvals
//! and intents come first, in the turn runner.

mod identity;
mod output;
mod privacy;
mod workspace;

pub use output::Output;
pub use privacy::{Exposed, check_private};
pub use workspace::{Workspace, WorkspaceError};
