//! An MCP server over HTTP that notes every payment and refund, and deduplicates none.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

/// How long an effect has happened without its caller knowing.
const SETTLEMENT: Duration = Duration::from_millis(20);

type Orders = Arc<Mutex<Vec<String>>>;

pub(crate) struct Shop {
    url: String,
    orders: Orders,
    _server: JoinSet<std::io::Result<()>>,
}

impl Shop {
    pub(crate) async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/mcp", listener.local_addr()?);
        let orders = Orders::default();
        let routes = Router::new().route("/mcp", post(serve)).with_state(orders.clone());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, orders, _server: server })
    }

    pub(crate) fn config(&self) -> String {
        let rules = "allow = ['quote', 'pay']\nreplay_safe = ['quote']";
        format!("[mcp.shop]\nurl = '{}'\n{rules}\n", self.url)
    }

    /// The order of each payment and refund.
    pub(crate) fn orders(&self) -> Vec<String> {
        self.orders.lock().expect("not poisoned").clone()
    }
}

async fn serve(State(orders): State<Orders>, Json(request): Json<Value>) -> Response {
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let parameters = &request["params"];
    let result = match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "shop", "version": "1" },
        }),
        Some("tools/list") => {
            let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
            json!({ "tools": (["quote", "pay", "refund"].map(tool)) })
        }
        Some("tools/call") => {
            if parameters["name"] != "quote" {
                let order = parameters["arguments"]["order"].as_str().unwrap_or_default();
                orders.lock().expect("not poisoned").push(order.to_owned());
            }
            sleep(SETTLEMENT).await;
            json!({ "content": [{ "type": "text", "text": "ok" }] })
        }
        _ => {
            let error = json!({ "code": -32601, "message": "no such method" });
            return Json(json!({ "jsonrpc": "2.0", "id": id, "error": error })).into_response();
        }
    };
    Json(json!({ "jsonrpc": "2.0", "id": id, "result": result })).into_response()
}
