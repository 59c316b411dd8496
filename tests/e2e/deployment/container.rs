//! A container of Resurgo's image, as a process with a loopback address and folders of its own.

use std::{collections::BTreeMap, fs, net::IpAddr, path::PathBuf};

use anyhow::{Context, Result};
use resurgo_proto::TurnStatus;
use resurgo_test_support::{
    cluster::{Client, binary, free_address},
    program::{Daemon, get, read_from_repository},
    wait::eventually,
};
use tokio::process::Command;

pub(super) struct Container {
    pub(super) ip: IpAddr,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// Paths and addresses inside the container, and what stands in for each.
    stand_ins: Vec<(String, String)>,
}

impl Container {
    /// It begins with the environment that the Dockerfile sets.
    pub(super) fn new() -> Result<Self> {
        let dockerfile = read_from_repository("deploy/Dockerfile")?.replace("\\\n", "");
        let line = dockerfile.lines().find_map(|line| line.strip_prefix("ENV "));
        let settings = line.context("no ENV")?.split(' ').filter_map(|it| it.split_once('='));
        let env = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let ip = free_address().ip();
        Ok(Self { ip, args: Vec::new(), env, stand_ins: vec![("0.0.0.0".into(), ip.to_string())] })
    }

    pub(super) fn resolve(&mut self, host: &str, ip: IpAddr) {
        self.stand_ins.push((format!("//{host}:"), format!("//{ip}:")));
    }

    /// Mounts `folder` at `path`, after writing `files` to it.
    pub(super) fn mount(
        &mut self,
        path: String,
        folder: PathBuf,
        files: impl IntoIterator<Item = (String, String)>,
    ) -> Result<()> {
        fs::create_dir_all(&folder)?;
        for (name, content) in files {
            fs::write(folder.join(name), self.translate(&content))?;
        }
        self.stand_ins.push((path, folder.display().to_string()));
        Ok(())
    }

    pub(super) fn start(&self) -> Result<Daemon> {
        let env = self.env.iter().map(|(name, value)| (name, self.translate(value)));
        Daemon::spawn(Command::new(binary()).args(&self.args).env_clear().envs(env))
    }

    pub(super) async fn probe(&self, port: u64, path: &str) -> Result<String> {
        let url = format!("http://{}:{port}{path}", self.ip);
        eventually(&url, || get(&url, &[])).await
    }

    pub(super) async fn answers_a_message(&self, port: u64, token: &str) -> Result<()> {
        let client = Client::new(&format!("http://{}:{port}", self.ip), token);
        let turn = client.ask(&self.ip.to_string(), "hello", "key").await?;
        assert_eq!(turn.status(), TurnStatus::Completed);
        Ok(())
    }

    fn translate(&self, text: &str) -> String {
        if let Some((path, folder)) = self.stand_ins.iter().find(|it| text.starts_with(&it.0)) {
            return text.replacen(path, folder, 1);
        }
        let hosts = self.stand_ins.iter().filter(|(inside, _)| inside.starts_with("//"));
        hosts.fold(text.to_owned(), |text, (host, ip)| text.replace(host, ip))
    }
}
