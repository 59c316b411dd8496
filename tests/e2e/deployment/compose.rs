//! `deploy/compose.yaml`, as Docker Compose reads it.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use resurgo_test_support::program::{in_repository, run};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::{container::Container, items, pairs, text};

fn container(service: &Value, volumes: &Path) -> Result<Container> {
    let mut container = Container::new()?;
    container.args.extend(items(&service["command"]).iter().map(text));
    container.env.extend(pairs(&service["environment"]));
    for volume in items(&service["volumes"]) {
        container.mount(text(&volume["target"]), volumes.join(text(&volume["source"])), [])?;
    }
    Ok(container)
}

#[tokio::test]
#[ignore = "needs Docker Compose"]
async fn the_pair_starts_as_the_compose_file_describes_it() -> Result<()> {
    // Away from the repository, whose `deploy/.env` may name a real model.
    let folder = TempDir::new()?;
    let mut compose = Command::new("docker-compose");
    compose.arg("--file").arg(in_repository("deploy/compose.yaml"));
    compose.arg("--project-directory").arg(folder.path());
    compose.args(["--profile", "*", "config", "--format", "json"]);
    let project: Value = serde_json::from_str(&run(&mut compose).await?)?;
    let services = project["services"].as_object().context("no services")?;

    let volumes = services.values().flat_map(|service| items(&service["volumes"]));
    for bound in volumes.filter(|volume| volume["type"] == "bind") {
        let source = text(&bound["source"]);
        let file = in_repository("deploy").join(Path::new(&source).strip_prefix(&folder)?);
        assert!(file.is_file(), "{} is mounted, but missing", file.display());
    }

    let coordinator = container(&services["coordinator"], folder.path())?;
    let mut gateway = container(&services["gateway"], folder.path())?;
    gateway.resolve("coordinator", coordinator.ip);
    let _processes = [coordinator.start()?, gateway.start()?];
    let published = |at: usize| services["gateway"]["ports"][at]["target"].as_u64().context("port");
    gateway.probe(published(1)?, "/readyz").await?;
    let token = fs::read_to_string(folder.path().join("home/tokens/admin"))?;
    gateway.answers_a_message(published(0)?, token.trim()).await
}
