//! The demo's installation: a temporary home, and real processes that end with it.

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    process::Child,
};

use anyhow::Context;
use resurgo_proto::admin_service_client::AdminServiceClient;
use resurgo_service::{
    auth::{Bearer, TokenRole},
    client::endpoint,
    config::{Config, Home},
};
use tempfile::TempDir;

use crate::{
    client::{Admin, Gateway},
    process,
};

/// A child that is killed when it is dropped.
pub(super) struct Process(Child);

impl Process {
    pub(super) fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(super) struct Stage {
    pub(super) config: Config,
    pub(super) gateway: Gateway,
    pub(super) admin: Admin,
    folder: TempDir,
}

impl Stage {
    pub(super) fn new(model: SocketAddr) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("resurgo-demo-")?;
        let home = Home::new(Some(folder.path().to_owned()));
        let [coordinator, coordinator_http, gateway, gateway_http] = free_addresses()?;
        let text = format!(
            "[coordinator]\nlisten = '{coordinator}'\nhttp_listen = '{coordinator_http}'\n\
             [gateway]\nname = 'demo'\nlisten = '{gateway}'\nhttp_listen = '{gateway_http}'\n\
             [model]\nname = 'scripted'\nbase_url = 'http://{model}/v1'\n"
        );
        fs::write(home.config_file(), &text)?;
        let config = Config::from_toml(&home, &text)?;
        fs::create_dir(&config.tools.workspace)?;

        let bearer = Bearer::load(&home, TokenRole::Admin)?;
        let connect = |url: &str| endpoint(url, &config.tls).map(|it| it.connect_lazy());
        let admin = connect(&config.local_url(coordinator))?;
        let url = config.local_url(gateway);
        Ok(Self {
            admin: AdminServiceClient::with_interceptor(admin, bearer.clone()),
            gateway: Gateway::new(connect(&url)?, bearer, url),
            config,
            folder,
        })
    }

    pub(super) fn start(&self, service: &str) -> anyhow::Result<Process> {
        let log = File::options().create(true).append(true).open(self.log_file())?;
        let mut command = process::child(service, self.folder.path());
        // The user's own settings could point the demo at their real database or channels. The
        // tokens may stay, as this process reads them too.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text == "RESURGO_CONFIG" || text.starts_with("RESURGO_") && text.contains("__") {
                command.env_remove(name);
            }
        }
        command.env("NO_PROXY", Ipv4Addr::LOCALHOST.to_string());
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        child.map(Process).with_context(|| format!("cannot start the {service}"))
    }

    pub(super) fn workspace_file(&self, name: &str) -> PathBuf {
        self.config.tools.workspace.join(name)
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.log_file()).unwrap_or_default()
    }

    fn log_file(&self) -> PathBuf {
        self.folder.path().join("services.log")
    }
}

/// All four are held at once, so that they differ.
fn free_addresses() -> std::io::Result<[SocketAddr; 4]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let held = [bind()?, bind()?, bind()?, bind()?];
    let [a, b, c, d] = held.each_ref().map(TcpListener::local_addr);
    Ok([a?, b?, c?, d?])
}
