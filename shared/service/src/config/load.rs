//! Loading a config, and the defaults that depend on other keys.

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::{self, Path, PathBuf},
};

use super::{
    Config, ConfigError, Home, ModelConfig, Provider, ToolsConfig,
    services::host_name,
    source::{Override, Source},
};

impl Config {
    /// Reads `file`, or `resurgo.toml` in the home folder if there is one, then the environment.
    pub fn load(home: &Home, file: Option<&Path>) -> Result<Self, ConfigError> {
        Self::read(home, locate(home, file), Override::from_env())
    }

    /// The config that `text` describes, whatever the disk and the environment hold.
    pub fn from_toml(home: &Home, text: &str) -> Result<Self, ConfigError> {
        Self::build(home, Source::new(home.config_file(), text, Vec::new()))
    }

    /// What a restart would load now.
    pub fn reload(&self) -> Result<Self, ConfigError> {
        Self::read(&self.home, self.file().to_owned(), self.source.overrides.clone())
    }

    /// The file that this was read from, or would have been if it existed.
    pub fn file(&self) -> &Path {
        &self.source.file
    }

    /// The URL at which standbys reach a coordinator that is bound to `bound`.
    pub fn advertise_url(&self, bound: SocketAddr) -> String {
        let scheme = self.tls.scheme();
        match &self.coordinator.advertise_url {
            Some(url) => url.clone(),
            None if bound.ip().is_unspecified() => format!("{scheme}://{}", own_address(bound)),
            None => format!("{scheme}://{bound}"),
        }
    }

    /// The URL at which this host reaches its own listener on `address`.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        format!("{}://{address}", self.tls.scheme())
    }

    pub(super) fn read(
        home: &Home,
        file: PathBuf,
        overrides: Vec<Override>,
    ) -> Result<Self, ConfigError> {
        let text = Source::read(&file, file == home.config_file())?;
        Self::build(home, Source::new(file, &text, overrides))
    }

    pub(super) fn build(home: &Home, source: Source) -> Result<Self, ConfigError> {
        let mut config = Self { home: home.clone(), ..source.deserialize()? };
        config.source = source;
        config.fill_in();
        config.validate()?;
        Ok(config)
    }

    fn fill_in(&mut self) {
        if self.gateway.coordinator_url.is_empty() {
            self.gateway.coordinator_url.push(self.local_url(self.coordinator.listen));
        }

        assume_provider(&mut self.model);
        self.model.fallbacks.iter_mut().for_each(assume_provider);

        let paths = [&mut self.tools.workspace, &mut self.tools.keeper_dir]
            .into_iter()
            .chain(&mut self.tools.read_paths)
            .chain(&mut self.coordinator.database_url_file)
            .chain([&mut self.tls.cert, &mut self.tls.key, &mut self.tls.ca].into_iter().flatten());
        for path in paths {
            *path = self.home.resolve(path);
        }
        if self.tools.read_paths == ToolsConfig::default().read_paths {
            self.spare_private_paths();
        }
    }

    /// `/etc/resurgo` is a natural place for the config, and must not clash with a default. So a
    /// default folder that holds private state gives way to those of its entries that do not.
    fn spare_private_paths(&mut self) {
        let private = self.private_paths();
        let exposes = |folder: &PathBuf| private.iter().any(|(_, path)| path.starts_with(folder));
        let narrowed: Vec<_> = self.tools.read_paths.extract_if(.., |path| exposes(path)).collect();
        let entries = narrowed.iter().flat_map(fs::read_dir).flatten().flatten();
        let harmless = entries.map(|entry| entry.path()).filter(|path| !exposes(path));
        self.tools.read_paths.extend(harmless);
    }
}

/// The config file, as a path that survives a change of the working folder.
pub(super) fn locate(home: &Home, file: Option<&Path>) -> PathBuf {
    match file {
        Some(file) => path::absolute(file).unwrap_or_else(|_| file.to_owned()),
        None => home.config_file(),
    }
}

fn assume_provider(model: &mut ModelConfig) {
    if !model.name.is_empty() || model.base_url.is_some() {
        model.provider.get_or_insert(Provider::OpenAi);
    }
}

/// Only a pod or a container can resolve its own name, so it must give out the address. A host
/// whose name resolves to loopback must give out the name.
fn own_address(bound: SocketAddr) -> String {
    let (host, port) = (host_name(), bound.port());
    let mut addresses = (host.as_str(), port).to_socket_addrs().into_iter().flatten();
    addresses
        .find(|address| !address.ip().is_loopback() && (address.is_ipv4() || bound.is_ipv6()))
        .map_or_else(|| format!("{host}:{port}"), |address| address.to_string())
}
