//! The pages' files, and the JSON API behind them.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use reqwest::Method;
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, CHAT_TOKEN, Cluster, PEER_TOKEN},
    model::FakeModel,
    program::in_repository,
};
use serde_json::json;

use super::{Events, answer, post, refusal, scripted_model};

const SEND: &str = "/api/chat/SendMessage";
const LIST: &str = "/api/chat/ListEntries";
const WATCH: &str = "/api/chat/WatchSession";

/// The paths of the files in `folder` and below, as the pages name them.
fn asset_paths(folder: &Path, prefix: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        let path = format!("{prefix}/{}", file.file_name().display());
        if file.path().is_dir() {
            paths.extend(asset_paths(&file.path(), &path)?);
        } else if path != "/index.html" && path != "/types.d.ts" {
            paths.push(path);
        }
    }
    Ok(paths)
}

#[tokio::test]
async fn every_file_of_the_pages_is_in_the_binary_and_cannot_be_framed() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let get = |path: &str| cluster.gateway.request(Method::GET, path).send();
    let index = get("/").await?;
    let policy = index.headers()["content-security-policy"].to_str()?;
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert_eq!(index.headers()["cache-control"], "no-cache");

    let index = index.text().await?;
    let version =
        index.split("assets/").nth(1).and_then(|url| url.split('/').next()).context("no files")?;
    for path in asset_paths(&in_repository("services/gateway/src/web/assets"), "")? {
        let file = get(&format!("/assets/{version}{path}")).await?.error_for_status()?;
        assert!(file.headers()["cache-control"].to_str()?.contains("immutable"));
    }
    assert_eq!(get("/assets/another/main.js").await?.headers()["cache-control"], "no-cache");
    Ok(())
}

#[tokio::test]
async fn a_watch_shows_a_rendered_draft_and_after_a_kill_one_whole_answer() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let call = |path, body| post(&cluster, path, CHAT_TOKEN).json(&body);
    let message = json!({ "session": "s", "text": "a story", "idempotency_key": "key" });
    let mut events = Events::open(call(WATCH, json!({ "session": "s" }))).await?;
    answer(call(SEND, message.clone())).await?;
    events.through(|event| event["draft"] == "<p>Once upon a time,</p>\n").await?;

    cluster.gateway.restart().await?;
    let mut events = Events::open(call(WATCH, json!({ "session": "s", "after": 1 }))).await?;
    assert_eq!(answer(call(SEND, message)).await?.1["duplicate"], true);
    model.release();
    let rest = events.through(|event| event["entry"]["response"].is_object()).await?;
    assert_eq!(rest[rest.len() - 1]["entry"]["html"], "<p>Once upon a time, the end.</p>\n");

    let (_, page) =
        answer(call(LIST, json!({ "session": "s", "newest": true, "page_size": 1 }))).await?;
    assert_eq!(page["entries"], json!([rest[rest.len() - 1]["entry"]]));
    assert_eq!((&page["more"], model.count("story")), (&json!(true), 2));
    Ok(())
}

#[tokio::test]
async fn each_token_reaches_only_what_its_role_may() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().ask("private", "a secret", "").await?;
    let private = json!({ "session": "private" });
    for path in [LIST, WATCH, "/api/admin/GetSession", "/api/admin/DeleteSession"] {
        for token in [CHAT_TOKEN, PEER_TOKEN] {
            assert_eq!(refusal(post(&cluster, path, token).json(&private)).await?, "403 FORBIDDEN");
        }
    }
    let intrusion = json!({ "session": "private", "text": "/last" });
    assert_eq!(refusal(post(&cluster, SEND, CHAT_TOKEN).json(&intrusion)).await?, "403 FORBIDDEN");

    let admin =
        |method| post(&cluster, &format!("/api/admin/{method}"), ADMIN_TOKEN).json(&private);
    let (_, report) = answer(admin("GetSession")).await?;
    assert_eq!(report["turns"][0]["status"], "TURN_STATUS_COMPLETED");
    assert_eq!(answer(admin("DeleteSession")).await?, (200, json!({})));
    assert_eq!(refusal(admin("GetSession")).await?, "404 NOT_FOUND");
    Ok(())
}

#[tokio::test]
async fn nothing_that_another_site_can_make_a_browser_send_is_obeyed() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let foreign = |method, path: &str| {
        cluster.gateway.request(method, path).header("origin", "https://elsewhere.example")
    };
    let signed_in = foreign(Method::GET, "/api/me").bearer_auth(ADMIN_TOKEN).send().await?;
    assert!(signed_in.status() == 200 && !signed_in.headers().contains_key("set-cookie"));

    for path in [SEND, "/api/admin/RestartGateway", "/v1/chat/completions"] {
        let preflight =
            foreign(Method::OPTIONS, path).header("access-control-request-method", "POST");
        assert!(!preflight.send().await?.headers().contains_key("access-control-allow-origin"));
        let form = foreign(Method::POST, path).header("content-type", "text/plain").body("{}");
        assert_eq!(refusal(form).await?, "401 UNAUTHENTICATED");
    }
    Ok(())
}

#[tokio::test]
async fn bad_calls_get_a_reason() -> Result<()> {
    let cluster = Cluster::start("").await?;
    for (path, body, expected) in [
        (SEND, r#"{"session": "#, "400 INVALID_INPUT"),
        (SEND, r#"{"session": "s", "text": "hi"} more"#, "400 INVALID_INPUT"),
        (SEND, r#"{"session": "s", "txt": "hi"}"#, "400 INVALID_INPUT"),
        (
            SEND,
            r#"{"session": "s", "images": [{"media_type": "image/svg+xml", "data": "AQI="}]}"#,
            "400 INVALID_INPUT",
        ),
        (LIST, "{}", "400 INVALID_INPUT"),
        (WATCH, r#"{"session": "s", "after": -1}"#, "400 INVALID_INPUT"),
        ("/api/admin/ListSessions", r#"{"page_token": "nonsense"}"#, "400 INVALID_INPUT"),
        ("/api/admin/Backup", "{}", "400 INVALID_INPUT"),
        ("/api/admin/Link", "{}", "404 NOT_FOUND"),
        ("/api/other", "{}", "404 NOT_FOUND"),
    ] {
        let request = post(&cluster, path, ADMIN_TOKEN).body(body);
        assert_eq!(refusal(request).await?, expected, "{path} {body}");
    }
    Ok(())
}

#[tokio::test]
async fn the_control_api_asks_for_a_retry_while_the_coordinator_is_down() -> Result<()> {
    let cluster = Cluster::start("[gateway]\ncoordinator_wait = \"100ms\"").await?;
    cluster.coordinator.kill().await?;
    let status = post(&cluster, "/api/admin/GetStatus", ADMIN_TOKEN).body("{}");
    assert_eq!(refusal(status).await?, "503 COORDINATOR_UNAVAILABLE");
    Ok(())
}
