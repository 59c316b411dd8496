//! The agent's tools: what they may do, and what a crash in the middle of one comes to.

mod access;
mod approvals;
mod bad_calls;
mod code_mode;
mod commands;
mod compaction;
mod hooks;
mod long_histories;
mod mcp;
mod real_servers;
mod rig;
mod secrets;
mod tasks;
