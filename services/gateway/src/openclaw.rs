//! Hands a `restart-sentinel.json` that OpenClaw left in the home folder to the coordinator.

use std::{
    fs::{self, File},
    io::{self, Read},
};

use resurgo_core::{
    openclaw::{SENTINEL_BYTES, SENTINEL_FILE, parse_sentinel},
    refusal::Refused,
};
use resurgo_proto::{ErrorReason, ImportSentinelRequest, admin_service_client::AdminServiceClient};
use resurgo_service::{
    auth::{Bearer, TokenRole},
    client,
    config::Config,
    status::from_status,
};
use tonic::transport::Channel;

use crate::Error;

/// Imports the file and then removes it. `None` if there is none, and `false` if its row existed.
/// A malformed file is left alone.
pub async fn import_sentinel(config: &Config) -> Result<Option<bool>, Error> {
    let path = config.home.dir().join(SENTINEL_FILE);
    let unusable =
        |cause: io::Error| Refused::invalid(format!("cannot use {}: {cause}", path.display()));
    if !path.is_file() {
        return Ok(None);
    }
    let mut content = Vec::new();
    let read = File::open(&path)
        .and_then(|file| file.take(SENTINEL_BYTES as u64 + 1).read_to_end(&mut content));
    read.map_err(unusable)?;
    parse_sentinel(&content)?;

    let bearer = Bearer::load(&config.home, TokenRole::Admin)?;
    let mut admin = AdminServiceClient::with_interceptor(connect(config).await?, bearer);
    let response = admin.import_sentinel(ImportSentinelRequest { content: content.into() }).await;
    let imported = response.map_err(|status| from_status(&status))?.into_inner().imported;
    fs::remove_file(&path).map_err(unusable)?;
    Ok(Some(imported))
}

async fn connect(config: &Config) -> Result<Channel, Error> {
    for url in &config.gateway.coordinator_url {
        if let Ok(channel) = client::endpoint(url, &config.tls)?.connect().await {
            return Ok(channel);
        }
    }
    Err(Refused::new(ErrorReason::CoordinatorUnavailable, "no coordinator answers; start one")
        .into())
}
