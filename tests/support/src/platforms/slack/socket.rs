//! The fake's Socket Mode connections.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_tungstenite::tungstenite::{self, Message as Frame};

use super::{CHATS, Call, Chat, Stage, message};

pub(super) async fn accept(listener: TcpListener, stage: Arc<Stage>, url: String) {
    let mut sockets = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        sockets.spawn(serve_socket(stream, stage.clone(), url.clone()));
    }
}

async fn serve_socket(
    stream: TcpStream,
    stage: Arc<Stage>,
    url: String,
) -> tungstenite::Result<()> {
    let mut next = stage.read(|ledger| ledger.inbound.len());
    let mut socket = tokio_tungstenite::accept_async(stream).await?;
    socket.send(Frame::text(json!({ "type": "hello" }).to_string())).await?;
    // Only what an earlier socket was given, and did not acknowledge, is tried again.
    let unanswered = |index: &usize| {
        stage.read(|it| it.inbound[*index].served && !it.inbound[*index].acknowledged)
    };
    for index in (0..next).filter(unanswered) {
        socket.send(envelope(&stage, index, &url)).await?;
    }
    let _listener = stage.listener();
    loop {
        tokio::select! {
            () = stage.when(move |ledger| ledger.inbound.len() > next) => {
                socket.send(envelope(&stage, next, &url)).await?;
                next += 1;
            }
            () = stage.when(|ledger| Stage::is_due(ledger, Call::Receive)) => {
                let farewell = json!({ "type": "disconnect", "reason": "refresh_requested" });
                return socket.send(Frame::text(farewell.to_string())).await;
            }
            frame = socket.next() => match frame.transpose()? {
                Some(Frame::Text(text)) => acknowledge(&stage, &text),
                Some(_) => {}
                None => return Ok(()),
            },
        }
    }
}

fn envelope(stage: &Stage, index: usize, url: &str) -> Frame {
    stage.change(|ledger| {
        ledger.inbound[index].served = true;
        let record = &ledger.inbound[index];
        let mut event = message(ledger, record, url);
        let direct = matches!(record.said.chat, Chat::Direct(_));
        event["channel"] = json!(record.said.chat.id(CHATS));
        event["channel_type"] = json!(if direct { "im" } else { "channel" });
        let payload = json!({ "type": "event_callback", "event": event });
        let id = index.to_string();
        Frame::text(
            json!({ "type": "events_api", "envelope_id": id, "payload": payload }).to_string(),
        )
    })
}

fn acknowledge(stage: &Stage, frame: &str) {
    let frame: Value = serde_json::from_str(frame).unwrap_or_default();
    match frame["envelope_id"].as_str().and_then(|id| id.parse::<usize>().ok()) {
        Some(index) => stage.change(|ledger| ledger.inbound[index].acknowledged = true),
        None => stage.violation(format!("a frame that acknowledges nothing: {frame}")),
    }
}
