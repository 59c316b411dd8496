//! The MCP client against a stdio server and an HTTP server that misbehave on request.

use std::{sync::Mutex, time::Duration};

use axum::{
    Json, Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use resurgo_test_support::{mcp::FakeMcp, wait::until};
use serde_json::Value;
use tokio::net::TcpListener;

use super::*;

fn servers(config: McpConfig, fake: &FakeMcp) -> McpServers {
    let configs = [("shop".to_owned(), config)].into();
    McpServers::new(&configs, &fake.folder().join("cache"), Redactor::new([FakeMcp::SECRET.into()]))
}

fn stdio(fake: &FakeMcp) -> McpConfig {
    McpConfig {
        command: Some("sh".into()),
        args: vec![fake.script().display().to_string()],
        env: [("KEY".into(), FakeMcp::SECRET.into())].into(),
        timeout: Duration::from_secs(2),
        ..McpConfig::default()
    }
}

async fn call(servers: &McpServers, name: &str) -> Output {
    servers.call(name, r#"{"order":1}"#, "c1", &[("user".into(), "u7".into())].into()).await
}

#[tokio::test]
async fn a_call_carries_its_id_and_context_beside_the_arguments() {
    let fake = FakeMcp::new().unwrap();
    let servers = servers(stdio(&fake), &fake);
    assert_eq!(call(&servers, "shop__ok").await, Output::Done("fine".into()));
    let call = &fake.calls()[0];
    assert_eq!(call["arguments"], json!({"order": 1}));
    assert_eq!(call["_meta"]["resurgo/callId"], "c1");
    assert_eq!(call["_meta"]["resurgo/context"], json!({"user": "u7"}));
}

#[tokio::test]
async fn a_later_process_knows_the_tools_and_starts_the_server_on_the_first_call() {
    let fake = FakeMcp::new().unwrap();
    let first = servers(stdio(&fake), &fake);
    first.start();
    let tools = first.tools().await;
    let refuse = public_name("shop", "re.fuse");
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    assert_eq!(
        names,
        ["shop__babble", "shop__die", "shop__flood", "shop__ok", &refuse, "shop__slow"]
    );

    let later = servers(stdio(&fake), &fake);
    assert_eq!(later.tools().await, tools);
    assert_eq!(fake.starts(), 1);
    assert_eq!(call(&later, &refuse).await, Output::Failed("no".into()));
}

#[tokio::test]
async fn a_server_that_dies_or_babbles_leaves_the_call_unknown_and_is_started_afresh() {
    for (tool, cause) in [("shop__die", "out of order, [redacted]"), ("shop__babble", "within 2s")]
    {
        let fake = FakeMcp::new().unwrap();
        let servers = servers(stdio(&fake), &fake);
        let output = call(&servers, tool).await;
        assert!(matches!(&output, Output::MayHaveRun(text) if text.contains(cause)), "{output:?}");
        assert_eq!(call(&servers, "shop__ok").await, Output::Done("fine".into()));
        assert_eq!((fake.starts(), fake.calls().len()), (2, 2));
    }
}

#[tokio::test]
async fn a_server_hears_of_a_call_that_is_dropped_or_times_out() {
    let fake = FakeMcp::new().unwrap();
    let servers = servers(stdio(&fake), &fake);
    tokio::select! {
        output = call(&servers, "shop__babble") => panic!("{output:?}"),
        arrived = fake.wait_for_calls(1) => arrived.unwrap(),
    }
    until("a cancellation", || fake.cancellations() == 1).await.unwrap();
    assert!(matches!(call(&servers, "shop__babble").await, Output::MayHaveRun(_)));
    assert_eq!((fake.starts(), fake.cancellations()), (1, 2));
}

#[tokio::test]
async fn a_server_that_cannot_start_offers_no_tools_and_says_why() {
    let fake = FakeMcp::new().unwrap();
    let args = vec!["-c".into(), "echo no licence >&2".into()];
    let servers = servers(McpConfig { args, ..stdio(&fake) }, &fake);
    servers.start();
    assert!(servers.tools().await.is_empty());
    let output = call(&servers, "shop__ok").await;
    assert!(matches!(&output, Output::Failed(text) if text.contains("no licence")), "{output:?}");
    assert!(servers.check().await[0].1.as_ref().unwrap_err().contains("no licence"));
}

/// Speaks only the protocol without `initialize`, and starts later than the library waits for it.
const SLOW_STARTER: &str = r#"
if [ -e "$1/started" ]; then sleep 11; else touch "$1/started"; read -r unanswered; fi
fresh='"resultType":"complete","ttlMs":0,"cacheScope":"private"'
while read -r request; do
  case $request in
  *'"server/discover"'*) body='"result":{'$fresh',"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}' ;;
  *'"tools/list"'*) body='"result":{'$fresh',"tools":[{"name":"ok","inputSchema":{}}]}' ;;
  *) body='"error":{"code":-32022,"message":"unsupported version"}' ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$(printf %s "$request" | sed 's/.*"id":\([0-9]*\).*/\1/')" "$body"
done"#;

#[tokio::test]
async fn a_new_server_that_is_slow_to_start_is_not_taken_for_an_old_one() {
    let fake = FakeMcp::new().unwrap();
    let folder = fake.folder().display().to_string();
    let args = vec!["-c".into(), SLOW_STARTER.into(), "sh".into(), folder];
    let servers = servers(McpConfig { args, ..stdio(&fake) }, &fake);
    assert_eq!(servers.check().await[0].1, Ok(1));
}

#[tokio::test]
async fn bad_calls_fail_without_reaching_the_server() {
    let fake = FakeMcp::new().unwrap();
    let servers = servers(stdio(&fake), &fake);
    for (name, arguments) in [("shop__ok", "[1]"), ("shop__other", "{}"), ("bank__ok", "{}")] {
        let output = servers.call(name, arguments, "c1", &BTreeMap::new()).await;
        assert!(matches!(output, Output::Failed(_)), "{output:?}");
    }
    assert!(fake.calls().is_empty());
}

#[tokio::test]
async fn the_check_finds_a_misspelt_tool_in_the_config() {
    let fake = FakeMcp::new().unwrap();
    let (allow, replay_safe) = (vec!["ok".into()], vec!["re.fuse".into(), "okk".into()]);
    let servers = servers(McpConfig { allow, replay_safe, ..stdio(&fake) }, &fake);
    assert!(servers.check().await[0].1.as_ref().unwrap_err().contains("\"okk\""));
}

#[test]
fn names_are_valid_for_every_provider_and_stay_distinct() {
    let long = "x".repeat(100);
    let tools = ["a.b", "a/b", "a_b", "ä", &long, &format!("{long}y")];
    let names = BTreeMap::from(tools.map(|tool| (public_name("shop", tool), tool)));
    assert_eq!(names.len(), tools.len());
    let valid = regex::Regex::new("^shop__[a-zA-Z0-9_-]{1,58}$").unwrap();
    assert!(names.keys().all(|name| valid.is_match(name)), "{names:?}");
}

/// Each tool is named after the way in which a call to it is answered.
fn answer_over_http(request: &Value, calls: &Mutex<Vec<String>>) -> Response {
    let reply = |key: &str, value: Value| {
        let body = json!({"jsonrpc": "2.0", "id": request["id"], key: value});
        ([("mcp-session-id", "s1")], Json(body)).into_response()
    };
    let error = |status: StatusCode, code: i32| {
        (status, reply("error", json!({"code": code, "message": "no"}))).into_response()
    };
    let tools = ["ok", "cut", "crash", "forget", "invalid", "hang", "404", "500", "503"];
    let tools = tools.map(|name| json!({"name": name, "inputSchema": {}}));
    let info = json!({"name": "fake", "version": "1"});
    match request["method"].as_str().unwrap() {
        "initialize" => reply(
            "result",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info}),
        ),
        "tools/list" => {
            calls.lock().unwrap().push("list".into());
            reply("result", json!({"tools": tools}))
        }
        "tools/call" => {
            let name = request["params"]["name"].as_str().unwrap();
            calls.lock().unwrap().push(name.into());
            match name {
                "ok" => reply("result", json!({"content": [{"type": "text", "text": "fine"}]})),
                "cut" => ([(CONTENT_TYPE, "text/event-stream")], "id: 1\n\n").into_response(),
                "hang" => {
                    let silence = futures::stream::pending::<std::io::Result<String>>();
                    let body = axum::body::Body::from_stream(silence);
                    ([(CONTENT_TYPE, "text/event-stream")], body).into_response()
                }
                "crash" => error(StatusCode::INTERNAL_SERVER_ERROR, -32603),
                "forget" => error(StatusCode::BAD_REQUEST, -32000),
                "invalid" => error(StatusCode::OK, -32602),
                status => status.parse::<StatusCode>().unwrap().into_response(),
            }
        }
        "notifications/cancelled" => {
            calls.lock().unwrap().push("cancelled".into());
            StatusCode::ACCEPTED.into_response()
        }
        method if method.starts_with("notifications/") => StatusCode::ACCEPTED.into_response(),
        _ => reply("error", json!({"code": -32601, "message": "no such method"})),
    }
}

#[tokio::test]
async fn over_http_no_call_is_sent_twice_and_only_a_certain_refusal_counts_as_failed() {
    let _ = resurgo_service::tls::provider().install_default();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let answer = async move |Json(request): Json<Value>| answer_over_http(&request, &seen);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = Some(format!("http://{}/mcp?key=canary", listener.local_addr().unwrap()));
    let serve = axum::serve(listener, Router::new().route("/mcp", post(answer)));
    let serving = tokio::spawn(serve.into_future());

    let fake = FakeMcp::new().unwrap();
    let timeout = Duration::from_secs(3);
    let servers = servers(McpConfig { url, timeout, ..McpConfig::default() }, &fake);
    for (tool, unknown) in [
        ("hang", true),
        ("cut", true),
        ("404", false),
        ("500", true),
        ("503", false),
        ("crash", true),
        ("forget", false),
        ("invalid", false),
    ] {
        let output = call(&servers, &format!("shop__{tool}")).await;
        let expected = matches!(
            (&output, unknown),
            (Output::MayHaveRun(_), true) | (Output::Failed(_), false)
        );
        assert!(expected, "{tool}: {output:?}");
    }
    assert_eq!(call(&servers, "shop__ok").await, Output::Done("fine".into()));
    // Each new session begins with a list.
    let expected = "list hang cancelled list cut list 404 list 500 list 503 list crash list forget \
        list invalid ok";
    assert_eq!(calls.lock().unwrap().join(" "), expected);

    serving.abort();
    serving.await.unwrap_err();
    for _ in ["on the old connection", "on a new one"] {
        let output = call(&servers, "shop__ok").await;
        let Output::Failed(text) = &output else { panic!("{output:?}") };
        assert!(text.contains("refused") && !text.contains("canary"), "{text}");
    }
}
