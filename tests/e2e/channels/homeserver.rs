//! A Synapse homeserver of a test's own, on loopback and without federation, and its users.

use std::{
    fs::{self, File},
    net::SocketAddr,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Method, RequestBuilder};
use resurgo_test_support::{cluster::free_address, wait::eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(super) struct Synapse {
    address: SocketAddr,
    process: Child,
    http: Client,
    folder: TempDir,
}

pub(super) struct User {
    pub(super) id: String,
    pub(super) token: String,
    url: String,
    http: Client,
}

impl Synapse {
    pub(super) async fn start() -> Result<Self> {
        let (address, folder) = (free_address(), TempDir::with_prefix("resurgo-synapse-")?);
        fs::write(folder.path().join("homeserver.yaml"), config(address).to_string())?;
        let log = File::create(folder.path().join("log"))?;
        drop(resurgo_service::tls::provider().install_default());
        let http = Client::builder().no_proxy().tls_certs_only([]).build()?;
        let process = Command::new("synapse_homeserver")
            .args(["--config-path", "homeserver.yaml"])
            .current_dir(folder.path())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("this test needs `synapse_homeserver`, from the package matrix-synapse")?;
        let server = Self { address, process, http, folder };

        let versions = || answer(server.http.get(server.url() + "/_matrix/client/versions"));
        let log = || fs::read_to_string(server.folder.path().join("log")).unwrap_or_default();
        eventually("Synapse to start", versions).await.with_context(log)?;
        Ok(server)
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(super) async fn register(&self, name: &str) -> Result<User> {
        let form =
            json!({ "username": name, "password": name, "auth": { "type": "m.login.dummy" } });
        let request = self.http.post(self.url() + "/_matrix/client/v3/register").json(&form);
        let account = answer(request).await?;
        let (id, token) = (text(&account["user_id"])?, text(&account["access_token"])?);
        Ok(User { id, token, url: self.url(), http: self.http.clone() })
    }
}

impl Drop for Synapse {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
    }
}

/// JSON is YAML too.
fn config(address: SocketAddr) -> Value {
    let unlimited = json!({ "per_second": 10_000, "burst_count": 10_000 });
    json!({
        "server_name": "matrix.test",
        "listeners": [{
            "type": "http",
            "bind_addresses": [address.ip()],
            "port": address.port(),
            "resources": [{ "names": ["client", "media"] }],
        }],
        "database": { "name": "sqlite3", "args": { "database": ":memory:" } },
        "media_store_path": "media",
        "signing_key": format!("ed25519 a_test {}", "A".repeat(43)),
        "macaroon_secret_key": "a test",
        "report_stats": false,
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "enable_registration": true,
        "enable_registration_without_verification": true,
        "bcrypt_rounds": 4,
        "rc_message": unlimited,
        "rc_room_creation": unlimited,
    })
}

impl User {
    /// Returns the id of a new room, to which `guest` is invited.
    pub(super) async fn create_room(&self, guest: &User) -> Result<String> {
        let request = self.request(Method::POST, "client/v3/createRoom");
        text(&answer(request.json(&json!({ "invite": [guest.id] }))).await?["room_id"])
    }

    pub(super) async fn members(&self, room: &str) -> Result<Vec<String>> {
        let path = format!("client/v3/rooms/{room}/joined_members");
        let members = answer(self.request(Method::GET, &path)).await?;
        Ok(members["joined"].as_object().context("no members")?.keys().cloned().collect())
    }

    /// Returns the event's id.
    pub(super) async fn send(&self, room: &str, content: Value) -> Result<String> {
        let path = format!("client/v3/rooms/{room}/send/m.room.message/{}", rand::random::<u64>());
        text(&answer(self.request(Method::PUT, &path).json(&content)).await?["event_id"])
    }

    /// Returns the file's `mxc:` address.
    pub(super) async fn upload(&self, file: &'static [u8]) -> Result<String> {
        text(
            &answer(self.request(Method::POST, "media/v3/upload").body(file)).await?["content_uri"],
        )
    }

    /// The contents of `sender`'s messages among the room's first 1,000 events, oldest first.
    pub(super) async fn messages_from(&self, sender: &User, room: &str) -> Result<Vec<Value>> {
        let path = format!("client/v3/rooms/{room}/messages?dir=f&limit=1000");
        let page = answer(self.request(Method::GET, &path)).await?;
        let events = page["chunk"].as_array().context("no events")?.iter();
        let theirs =
            events.filter(|it| it["sender"] == sender.id && it["type"] == "m.room.message");
        Ok(theirs.map(|event| event["content"].clone()).collect())
    }

    pub(super) async fn sees_typing(&self, other: &User, room: &str) -> Result<bool> {
        // A first sync returns at once. Another timeout each time keeps Synapse's cache out of it.
        let path = format!("client/v3/sync?timeout={}", rand::random::<u16>());
        let sync = answer(self.request(Method::GET, &path)).await?;
        let mut events =
            sync["rooms"]["join"][room]["ephemeral"]["events"].as_array().into_iter().flatten();
        Ok(events.any(|event| event["content"]["user_ids"] == json!([other.id])))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/_matrix/{path}", self.url)).bearer_auth(&self.token)
    }
}

async fn answer(request: RequestBuilder) -> Result<Value> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.json::<Value>().await?);
    ensure!(status.is_success(), "Synapse answered {status}: {body}");
    Ok(body)
}

fn text(value: &Value) -> Result<String> {
    Ok(value.as_str().context("a field is missing")?.to_owned())
}
