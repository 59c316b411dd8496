//! The overlays, applied to a real kube-apiserver. With no kubelet, the test plays that part.

use std::{fs, net::IpAddr, path::Path};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use resurgo_service::config::{Config, Home};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, CHAT_TOKEN, PEER_TOKEN, free_address},
    postgres::Postgres,
    program::{Daemon, in_repository, run},
    wait::eventually,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::{container::Container, items, pairs, text};

const OVERLAYS: &str = "deploy/kubernetes/overlays";
const OPERATOR_TOKEN: &str = "the-token-of-a-cluster-admin";

struct ApiServer {
    url: String,
    _servers: [Daemon; 2],
    folder: TempDir,
}

impl ApiServer {
    async fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let key = rcgen::KeyPair::generate()?;
        fs::write(folder.path().join("accounts.key"), key.serialize_pem())?;
        fs::write(folder.path().join("accounts.pub"), key.public_key_pem())?;
        fs::write(folder.path().join("tokens"), format!("{OPERATOR_TOKEN},me,1,system:masters"))?;

        let (store, peer, address) = (free_address(), free_address(), free_address());
        let etcd = format!(
            "--listen-client-urls=http://{store} --advertise-client-urls=http://{store} \
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer} \
             --initial-cluster=default=http://{peer}"
        );
        let (ip, port) = (address.ip(), address.port());
        let api = format!(
            "--etcd-servers=http://{store} --bind-address={ip} --advertise-address={ip} \
             --secure-port={port} --endpoint-reconciler-type=none --cert-dir=. \
             --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens \
             --service-account-issuer=test --service-account-key-file=accounts.pub \
             --service-account-signing-key-file=accounts.key"
        );
        let spawn = |program, flags: &str| {
            Daemon::spawn(Command::new(program).args(flags.split(' ')).current_dir(&folder))
        };
        let _servers = [spawn("etcd", &etcd)?, spawn("kube-apiserver", &api)?];
        let server = Self { url: format!("https://{address}"), _servers, folder };
        let ready = format!("{}/readyz", server.url);
        let roots = server.folder.path().join("apiserver.crt");
        eventually("the API server", async || {
            drop(resurgo_service::tls::provider().install_default());
            let roots = reqwest::Certificate::from_pem_bundle(&fs::read(&roots)?)?;
            let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build()?;
            Ok(client.get(&ready).bearer_auth(OPERATOR_TOKEN).send().await?.error_for_status()?)
        })
        .await?;
        Ok(server)
    }

    /// Warnings fail too, since that is how pod security answers a workload that breaks it.
    async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("kubectl");
        command.env("HOME", self.folder.path()).env_remove("KUBECONFIG").current_dir(&self.folder);
        command.args(["--server", &self.url, "--certificate-authority=apiserver.crt"]);
        command.args(["--token", OPERATOR_TOKEN, "--namespace=resurgo", "--warnings-as-errors"]);
        run(command.args(arguments)).await
    }

    async fn get(&self, kind: &str, name: &Value) -> Result<Value> {
        let found =
            self.kubectl(&["get", kind, &text(name), "-ojson", "--ignore-not-found"]).await?;
        Ok(if found.is_empty() { Value::Null } else { serde_json::from_str(&found)? })
    }

    async fn create(&self, object: &Value) -> Result<Value> {
        fs::write(self.folder.path().join("object.json"), object.to_string())?;
        Ok(serde_json::from_str(&self.kubectl(&["create", "-f", "object.json", "-ojson"]).await?)?)
    }

    async fn create_secret(&self, name: &str, data: Value) -> Result<Value> {
        let metadata = json!({ "name": name });
        self.create(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data,
        }))
        .await
    }

    /// Applies an overlay, and makes the tokens' secret as the manual says to.
    async fn install(&self, overlay: &str) -> Result<()> {
        let folder = in_repository(OVERLAYS).join(overlay).display().to_string();
        self.kubectl(&["apply", "--server-side", "--validate=strict", "-k", &folder]).await?;
        let tokens = json!({
            "RESURGO_ADMIN_TOKEN": ADMIN_TOKEN,
            "RESURGO_CHAT_TOKEN": CHAT_TOKEN,
            "RESURGO_PEER_TOKEN": PEER_TOKEN,
        });
        self.create_secret("resurgo-tokens", tokens).await.map(drop)
    }

    /// Creates a workload's pods, as its controller would. Here pod security is enforced.
    async fn create_pods(&self, kind: &str, name: &str) -> Result<Vec<Value>> {
        let workload = self.get(kind, &name.into()).await?;
        let mut pod = workload["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        let mut pods = Vec::new();
        for number in 0..workload["spec"]["replicas"].as_u64().context("no such workload")? {
            pod["metadata"]["name"] = format!("{name}-{number}").into();
            pods.push(self.create(&pod).await?);
        }
        pod["metadata"]["name"] = "as-root".into();
        pod["spec"]["securityContext"]["runAsNonRoot"] = false.into();
        let refusal = self.create(&pod).await.expect_err("pod security is not enforced");
        assert!(refusal.to_string().contains("violates PodSecurity \"restricted"), "{refusal}");
        Ok(pods)
    }

    /// What a kubelet would run for `pod`, with the coordinators' Service at `coordinator`.
    async fn container(&self, pod: &Value, coordinator: Option<IpAddr>) -> Result<Container> {
        let spec = &pod["spec"]["containers"][0];
        assert_eq!(spec["securityContext"]["readOnlyRootFilesystem"], true);
        let mut container = Container::new()?;
        container.resolve("resurgo-coordinator", coordinator.unwrap_or(container.ip));
        container.args.extend(items(&spec["args"]).iter().map(text));

        for source in items(&spec["envFrom"]).iter().map(|source| &source["secretRef"]) {
            let secret = self.get("secret", &source["name"]).await?;
            assert!(!secret.is_null() || source["optional"] == true, "{source} is missing");
            for (name, value) in pairs(&secret["data"]) {
                container.env.insert(name, decode(&value)?);
            }
        }
        for variable in items(&spec["env"]) {
            let value = self.value_of(variable, pod, &container).await?;
            container.env.insert(text(&variable["name"]), value);
        }
        for mount in items(&spec["volumeMounts"]) {
            let volume = named(&pod["spec"]["volumes"], &mount["name"]);
            let folder = match volume["persistentVolumeClaim"]["claimName"].as_str() {
                Some(claim) => Path::new(claim).to_owned(),
                None => Path::new(&text(&pod["metadata"]["name"])).join(text(&mount["name"])),
            };
            let files = match &volume["configMap"]["name"] {
                Value::Null => Value::Null,
                name => self.get("configmap", name).await?["data"].take(),
            };
            let folder = self.folder.path().join(folder);
            container.mount(text(&mount["mountPath"]), folder, pairs(&files))?;
        }
        Ok(container)
    }

    async fn value_of(&self, variable: &Value, pod: &Value, so_far: &Container) -> Result<String> {
        let source = &variable["valueFrom"];
        if let Some(key) = source["secretKeyRef"]["key"].as_str() {
            let secret = self.get("secret", &source["secretKeyRef"]["name"]).await?;
            return decode(&text(&secret["data"][key]));
        }
        match source["fieldRef"]["fieldPath"].as_str() {
            Some("metadata.name") => Ok(text(&pod["metadata"]["name"])),
            Some("status.podIP") => Ok(so_far.ip.to_string()),
            Some(path) => bail!("this test does not know the field {path}"),
            None => Ok(so_far.env.iter().fold(text(&variable["value"]), |text, (name, value)| {
                text.replace(&format!("$({name})"), value)
            })),
        }
    }

    /// Starts every pod, sees its probes pass, and has each gateway answer a message.
    async fn run_pods(&self, coordinators: usize, gateways: usize) -> Result<()> {
        let mut pods = self.create_pods("deployment", "resurgo-coordinator").await?;
        pods.extend(self.create_pods("statefulset", "resurgo-gateway").await?);
        assert_eq!(pods.len(), coordinators + gateways);

        let (mut service, mut processes) = (None, Vec::new());
        for (number, pod) in pods.iter().enumerate() {
            let container = self.container(pod, service).await?;
            processes.push(container.start()?);
            let spec = &pod["spec"]["containers"][0];
            let port = |name: &Value| named(&spec["ports"], name)["containerPort"].as_u64();
            for probe in ["livenessProbe", "readinessProbe"].map(|it| &spec[it]["httpGet"]) {
                let port = port(&probe["port"]).context("no port")?;
                container.probe(port, &text(&probe["path"])).await?;
            }
            if number < coordinators {
                // The last to start, so a standby if there is one.
                service = Some(container.ip);
            } else {
                let grpc = port(&"grpc".into()).context("no port")?;
                container.answers_a_message(grpc, CHAT_TOKEN).await?;
                self.check_grace_period(pod)?;
            }
        }
        Ok(())
    }

    fn check_grace_period(&self, pod: &Value) -> Result<()> {
        let folder = self.folder.path().join(text(&pod["metadata"]["name"])).join("config");
        let gateway = Config::load(&Home::new(Some(folder)), None)?.gateway;
        let leaving = (gateway.drain_timeout + gateway.coordinator_wait).as_secs();
        let pause = &pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
        let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64();
        assert!(grace > Some(pause.as_u64().context("no preStop")? + leaving));
        Ok(())
    }
}

fn named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    items(list).iter().find(|item| item["name"] == *name).unwrap_or(&Value::Null)
}

fn decode(base64: &str) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(base64)?)?)
}

/// Enough of the Prometheus Operator's definition for the server to know the kind.
fn service_monitor_definition() -> Value {
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let version = json!({
        "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema },
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "servicemonitors.monitoring.coreos.com" },
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": { "kind": "ServiceMonitor", "plural": "servicemonitors" },
            "versions": [version],
        },
    })
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl"]
async fn the_sqlite_overlay_is_admitted_as_restricted_and_its_pods_serve() -> Result<()> {
    let server = ApiServer::start().await?;
    server.install("sqlite").await?;
    server.run_pods(1, 1).await?;
    assert!(server.folder.path().join("resurgo-database/resurgo.db").exists());
    Ok(())
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd, kubectl and PostgreSQL"]
async fn the_postgres_overlay_is_admitted_as_restricted_and_its_pods_serve() -> Result<()> {
    let (server, postgres) = (ApiServer::start().await?, Postgres::start()?);
    server.create(&service_monitor_definition()).await?;
    eventually("the new kind", || server.kubectl(&["get", "servicemonitors"])).await?;
    server.install("postgres").await?;
    let url = postgres.database()?;
    server.create_secret("resurgo-database", json!({ "url": url })).await?;
    server.run_pods(2, 3).await?;
    assert_eq!(postgres.sql(&url, "SELECT count(*) FROM sessions")?.trim(), "3");
    Ok(())
}
