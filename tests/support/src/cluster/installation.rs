//! The scratch folder and the environment that a cluster's processes share.

use std::{
    collections::BTreeMap,
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::Result;
use rand::random_range;
use tempfile::TempDir;

pub const ADMIN_TOKEN: &str = "the-admin-token-of-a-test";
pub const CHAT_TOKEN: &str = "the-chat-token-of-a-test";
pub const PEER_TOKEN: &str = "the-peer-token-of-a-test";

/// `RESURGO_BIN`, or else the binary that Cargo built for this test.
pub fn binary() -> PathBuf {
    let named = env::var_os("RESURGO_BIN").or_else(|| env::var_os("CARGO_BIN_EXE_resurgo"));
    let named = named.expect("run this with `cargo test`, or set RESURGO_BIN");
    // Its processes start in another folder.
    std::path::absolute(named).expect("RESURGO_BIN is a path")
}

/// A loopback address to listen on. Each is on its own IP and below the ephemeral ports, so
/// nothing else takes it while its process is down.
pub fn free_address() -> SocketAddr {
    let ip = [127, random_range(1..255), random_range(1..255), random_range(1..255)];
    (ip, random_range(10_000..30_000)).into()
}

pub(super) struct Installation {
    root: TempDir,
    env: Mutex<BTreeMap<String, String>>,
}

impl Installation {
    pub(super) fn new() -> Result<Self> {
        let installation = Self { root: TempDir::with_prefix("resurgo-")?, env: Mutex::default() };
        fs::create_dir_all(installation.home().join("workspace"))?;
        installation.set_env("PATH", env::var("PATH")?);
        installation.set_env("HOME", installation.root().display());
        installation.set_env("RESURGO_HOME", installation.home().display());
        installation.set_env("RESURGO_ADMIN_TOKEN", ADMIN_TOKEN);
        installation.set_env("RESURGO_CHAT_TOKEN", CHAT_TOKEN);
        installation.set_env("RESURGO_PEER_TOKEN", PEER_TOKEN);
        if let Ok(filter) = env::var("RUST_LOG") {
            installation.set_env("RUST_LOG", filter);
        }
        Ok(installation)
    }

    pub(super) fn root(&self) -> &Path {
        self.root.path()
    }

    pub(super) fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    pub(super) fn set_env(&self, name: &str, value: impl ToString) {
        self.env.lock().expect("not poisoned").insert(name.to_owned(), value.to_string());
    }

    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        self.command_under(&[], arguments)
    }

    pub(super) fn command_under(&self, wrapper: &[String], arguments: &[&str]) -> Command {
        let mut words = wrapper.iter().map(PathBuf::from).chain([binary()]);
        let mut command = Command::new(words.next().expect("the binary is there"));
        command.args(words);
        command.args(arguments).current_dir(self.root());
        command.env_clear().envs(self.env.lock().expect("not poisoned").iter());
        command
    }
}
