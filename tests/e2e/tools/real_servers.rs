//! Other people's MCP servers: the reference server, and the manual's example on the Python SDK.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use resurgo_proto::SendMessageRequest;
use resurgo_test_support::{
    mcp::calls_in,
    program::{Daemon, read_from_repository, run},
    wait::until,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, UnixStream},
    process::Command,
};
use tokio_util::{io::InspectReader, task::AbortOnDropHandle};

use super::rig::{Rig, assert_says, plan};

const EVERYTHING: &str = "mcp-server-everything";
const LIST_REFUNDS: &str =
    "import sqlite3; print(*sqlite3.connect('shop.db').execute('SELECT cents FROM refunds'))";
const LISTS: &str = "allow = [\"echo\", \"get-env\", \"trigger-long-running-operation\"]\n";
const REPLAY_SAFE: &str = "replay_safe = [\"trigger-long-running-operation\"]\n";

/// `server` is the `[mcp.all]` table, and `traffic` gives all that has been sent to it.
async fn works_and_replays_only_what_is_listed(
    server: &str,
    traffic: impl Fn() -> String,
) -> Result<()> {
    let rig = Rig::start(&format!("{server}{LISTS}{REPLAY_SAFE}")).await?;
    let calls = || calls_in(&traffic());
    let echo = |arguments| ("all__echo", arguments);
    let quick = [echo(json!({ "message": "héllo" })), echo(json!({})), ("all__get-env", json!({}))];
    let results = rig.results(&plan(&quick)).await?;
    assert_eq!(results[0], "Echo: héllo");
    assert_says(&results[1], "message");
    assert!(results[2].contains("PATH") && !results[2].contains("RESURGO_ADMIN_TOKEN"));
    assert!(rig.model.ledger().requests[0].offers("all__get-sum"));

    let long = [("all__trigger-long-running-operation", json!({ "duration": 3, "steps": 1 }))];
    let turn = rig.begin(plan(&long)).await?;
    until("the long call", || calls().len() == 4).await?;
    rig.cluster.gateway.restart().await?;
    assert_says(&rig.results(&turn).await?[0], "operation completed");
    let ids = Vec::from_iter(
        calls().split_off(3).into_iter().map(|mut it| it["_meta"]["resurgo/callId"].take()),
    );
    assert!(ids.len() == 2 && ids[0].is_string() && ids[0] == ids[1], "{ids:?}");

    rig.configure(&format!("{server}{LISTS}"))?;
    rig.cluster.gateway.stop().await?;
    rig.cluster.gateway.start().await?;
    let turn = rig.begin(plan(&long)).await?;
    until("the unsafe call", || calls().len() == 6).await?;
    rig.cluster.gateway.restart().await?;
    assert_says(&rig.resend_notice(&turn).await?, "trigger-long-running-operation");
    assert_eq!(calls().len(), 6);
    Ok(())
}

#[tokio::test]
#[ignore = "needs mcp-server-everything"]
async fn the_reference_server_works_over_stdio() -> Result<()> {
    let folder = TempDir::new()?;
    let log = folder.path().join("traffic");
    let command = format!("tee -a {} | {EVERYTHING} stdio", log.display());
    let server = format!("[mcp.all]\ncommand = \"sh\"\nargs = [\"-c\", {command:?}]\n");
    works_and_replays_only_what_is_listed(&server, || fs::read_to_string(&log).unwrap_or_default())
        .await
}

#[tokio::test]
#[ignore = "needs mcp-server-everything"]
async fn the_reference_server_works_over_streamable_http() -> Result<()> {
    // Given a port, it would listen on every interface.
    let folder = TempDir::new()?;
    let socket = folder.path().join("socket");
    let _daemon =
        Daemon::spawn(Command::new(EVERYTHING).arg("streamableHttp").env("PORT", &socket))?;
    until("the server to listen", || socket.exists()).await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = format!("[mcp.all]\nurl = \"http://{}/mcp\"\n", listener.local_addr()?);
    let traffic = Arc::<Mutex<Vec<u8>>>::default();
    let _tap = AbortOnDropHandle::new(tokio::spawn(tap(listener, socket.into(), traffic.clone())));
    let sent = || String::from_utf8_lossy(&traffic.lock().unwrap()).into_owned();
    works_and_replays_only_what_is_listed(&server, sent).await
}

/// Passes connections on to `socket`, and keeps what the clients send.
async fn tap(listener: TcpListener, socket: Arc<Path>, traffic: Arc<Mutex<Vec<u8>>>) {
    while let Ok((client, _)) = listener.accept().await {
        let (socket, traffic) = (socket.clone(), traffic.clone());
        tokio::spawn(async move {
            let keep = |bytes: &[u8]| traffic.lock().expect("not poisoned").extend(bytes);
            let mut server = UnixStream::connect(socket).await?;
            copy_bidirectional(&mut InspectReader::new(client, keep), &mut server).await
        });
    }
}

#[tokio::test]
#[ignore = "needs Python with the mcp package"]
async fn the_refund_example_of_the_manual_pays_once_across_a_crash() -> Result<()> {
    let manual = read_from_repository("docs/tools.md")?;
    let block = |start: &str| {
        let block = manual.split_once(start).and_then(|(_, rest)| rest.split_once("```"));
        block.map(|(block, _)| block).context("the example is missing")
    };
    let shop = TempDir::new()?;
    fs::write(shop.path().join("refund.py"), block("```python\n")?)?;
    let table = block("```toml\n[mcp.shop]")?.replace("/srv/shop", &shop.path().to_string_lossy());
    let (table, _other_servers) = table.split_once("\n\n").context("no blank line")?;
    let rig = Rig::new(&format!("[mcp.shop]{table}")).await?;

    // The gateway dies when the refund has been made, but before it has stored the result.
    let context = [("customer".to_owned(), "c-7".to_owned())].into();
    let refund = [("shop__refund", json!({ "cents": 500 }))];
    let turn = SendMessageRequest { context, ..plan(&refund) };
    let approve = async || {
        let id = rig.approval().await?.approval_id;
        rig.cluster.cli(&["approvals", "approve", &id]).await
    };
    tokio::try_join!(rig.crash_at("gateway.after_safe_tool", &turn), approve())?;
    let refunds =
        async || run(Command::new("python3").args(["-c", LIST_REFUNDS]).current_dir(&shop)).await;
    assert_eq!(refunds().await?, "(500,)\n");
    rig.cluster.gateway.start().await?;
    assert_eq!(rig.results(&turn).await?, ["Refund 1: 500 cents to c-7."]);
    assert_eq!(refunds().await?, "(500,)\n");

    let text = plan(&refund).text;
    let send = ["send", "--context", "customer=c-8", &text];
    let (reply, _) = tokio::try_join!(rig.cluster.cli(&send), approve())?;
    assert_says(&reply, "Refund 2: 500 cents to c-8.");
    Ok(())
}
