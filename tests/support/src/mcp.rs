//! A stdio MCP server whose ledger outlives its processes. Each tool is named after what it does:
//! `ok`, `slow` (answers once released), `die`, `babble`, `flood` and `re.fuse`. All claim to be
//! read-only.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::wait::until;

pub struct FakeMcp(TempDir);

impl FakeMcp {
    /// Its variable `KEY`, which `die` prints.
    pub const SECRET: &str = "the-key-of-a-fake-shop";

    pub fn new() -> Result<Self> {
        let fake = Self(TempDir::with_prefix("resurgo-mcp-")?);
        fs::write(fake.script(), include_str!("mcp.sh"))?;
        Ok(fake)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn script(&self) -> PathBuf {
        self.folder().join("server.sh")
    }

    /// An `[mcp.shop]` table. More keys may be appended.
    pub fn config(&self) -> String {
        let (script, key) = (self.script(), Self::SECRET);
        format!("[mcp.shop]\ncommand = \"sh\"\nargs = [{script:?}]\nenv = {{ KEY = {key:?} }}\n")
    }

    /// Lets `slow` answer, from now on.
    pub fn release(&self) -> Result<()> {
        Ok(fs::write(self.folder().join("released"), "")?)
    }

    pub fn starts(&self) -> usize {
        self.read("starts").lines().count()
    }

    pub fn cancellations(&self) -> usize {
        self.read("cancellations").lines().count()
    }

    /// The `params` of every `tools/call`, oldest first.
    pub fn calls(&self) -> Vec<Value> {
        calls_in(&self.read("calls"))
    }

    pub async fn wait_for_calls(&self, count: usize) -> Result<()> {
        until(&format!("{count} MCP calls"), || self.calls().len() >= count).await
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder().join(name)).unwrap_or_default()
    }
}

/// The `params` of every `tools/call` in what a client has sent, over either transport.
pub fn calls_in(traffic: &str) -> Vec<Value> {
    let starts = traffic.match_indices(r#"{"jsonrpc""#).map(|(start, _)| &traffic[start..]);
    let requests = starts.filter_map(|rest| {
        serde_json::Deserializer::from_str(rest).into_iter::<Value>().next()?.ok()
    });
    requests.filter(|it| it["method"] == "tools/call").map(|mut it| it["params"].take()).collect()
}
