//! A PostgreSQL server of a test's own, which it may stop and crash.

use std::{
    fs,
    net::SocketAddr,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use tempfile::TempDir;

use crate::cluster::free_address;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub address: SocketAddr,
    programs: PathBuf,
    data: TempDir,
    databases: AtomicU32,
}

impl Postgres {
    /// Finds the server's programs through `pg_config`. It has PostgreSQL's default settings.
    pub fn start() -> Result<Self> {
        let programs = output(Command::new("pg_config").arg("--bindir"))
            .context("this test needs PostgreSQL's server programs")?;
        let server = Self {
            address: free_address(),
            programs: programs.trim().into(),
            data: TempDir::with_prefix("resurgo-postgres-")?,
            databases: AtomicU32::new(0),
        };
        if rustix::process::geteuid().is_root() {
            chown(server.data.path(), Some(NOBODY), Some(NOBODY))?;
        }
        server.run(
            "initdb",
            &["--no-sync", "--auth=trust", "--encoding=UTF8", "--no-locale", "-U", "postgres"],
        )?;
        server.resume()?;
        Ok(server)
    }

    /// Creates an empty database, and returns its URL.
    pub fn database(&self) -> Result<String> {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql(&self.url("postgres"), &format!("CREATE DATABASE {name}"))?;
        Ok(self.url(&name))
    }

    /// Runs `statement` in the database at `url`, and returns its rows, unaligned.
    pub fn sql(&self, url: &str, statement: &str) -> Result<String> {
        self.run("psql", &["--no-psqlrc", "--tuples-only", "--no-align", "-c", statement, url])
    }

    /// Stops with no checkpoint, as a crash would.
    pub fn crash(&self) -> Result<()> {
        self.run("pg_ctl", &["stop", "--mode=immediate"]).map(drop)
    }

    /// Starts the server again, and waits until it takes connections.
    pub fn resume(&self) -> Result<()> {
        let (host, port) = (self.address.ip(), self.address.port());
        let options = format!("-h {host} -p {port} -k ''");
        self.run("pg_ctl", &["start", "--log=server.log", "-o", &options]).map(drop)
    }

    /// The process that all of the server's others descend from.
    pub fn pid(&self) -> Result<Pid> {
        let record = fs::read_to_string(self.data.path().join("postmaster.pid"))?;
        record.lines().next().and_then(|pid| Pid::from_raw(pid.parse().ok()?)).context("no pid")
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://postgres@{}/{database}", self.address)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).env("PGDATA", self.data.path()).current_dir(self.data.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        output(&mut command)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        drop(self.crash());
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
