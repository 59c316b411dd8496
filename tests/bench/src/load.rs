//! Closed-loop load: each client sends its next turn when it has checked the last reply.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use resurgo_proto::{SendMessageRequest, TurnStatus};
use resurgo_test_support::cluster::{ADMIN_TOKEN, ChatClient, Client, request};
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio::task::JoinSet;

use crate::{http::Connection, stand_in::StandIn, workload::Turn};

pub(crate) const WEBHOOK_SECRET: &str = "YSBzZWNyZXQgZm9yIHRoZSBiZW5jaG1hcmsgb25seQ==";
const GRPC_CONNECTIONS: usize = 4;

#[derive(Clone)]
pub(crate) enum Interface {
    Grpc(SocketAddr),
    OpenAi { address: SocketAddr, stream: bool },
    Webhook(SocketAddr, Arc<StandIn>),
    Restate(SocketAddr),
}

pub(crate) enum Sender {
    Grpc(ChatClient),
    OpenAi { connection: Connection, stream: bool },
    Webhook(Connection, Arc<StandIn>),
    Restate(Connection),
}

/// When a client stops. Turns that have started are waited for.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    Seconds(u64),
    Turns(usize),
}

pub(crate) struct Timings {
    sorted: Vec<Duration>,
    took: Duration,
}

impl Interface {
    pub(crate) async fn connect(&self) -> Result<Sender> {
        Ok(match self {
            Self::Grpc(address) => {
                Sender::Grpc(Client::new(&format!("http://{address}"), ADMIN_TOKEN).chat())
            }
            &Self::OpenAi { address, stream } => {
                Sender::OpenAi { connection: Connection::to(address).await?, stream }
            }
            Self::Webhook(address, stand_in) => {
                Sender::Webhook(Connection::to(*address).await?, stand_in.clone())
            }
            Self::Restate(address) => Sender::Restate(Connection::to(*address).await?),
        })
    }

    /// The standard load. The same `prefix` replays the same turns.
    pub(crate) async fn load(&self, prefix: &str, clients: usize, until: Until) -> Result<Timings> {
        let prefix = prefix.to_owned();
        self.drive(clients, until, move |client, index| Turn::nth(&prefix, client, index)).await
    }

    /// `turn` makes a client's turn with a given index. The first that fails ends the run.
    pub(crate) async fn drive(
        &self,
        clients: usize,
        until: Until,
        turn: impl Fn(usize, usize) -> Turn + Clone + Send + 'static,
    ) -> Result<Timings> {
        let mut senders: Vec<Sender> = Vec::new();
        for client in 0..clients {
            senders.push(match senders.get(client % GRPC_CONNECTIONS) {
                Some(Sender::Grpc(shared)) => Sender::Grpc(shared.clone()),
                _ => self.connect().await?,
            });
        }
        let (start, mut running) = (Instant::now(), JoinSet::new());
        for (client, mut sender) in senders.into_iter().enumerate() {
            let turn = turn.clone();
            running.spawn(async move {
                let mut latencies = Vec::new();
                while match until {
                    Until::Seconds(seconds) => start.elapsed().as_secs() < seconds,
                    Until::Turns(turns) => latencies.len() < turns,
                } {
                    latencies.push(sender.time(&turn(client, latencies.len())).await?);
                }
                anyhow::Ok(latencies)
            });
        }
        let mut sorted = Vec::new();
        while let Some(finished) = running.join_next().await {
            sorted.extend(finished??);
        }
        let took = start.elapsed();
        sorted.sort();
        Ok(Timings { sorted, took })
    }
}

impl Sender {
    /// Sends a turn, and checks its reply.
    pub(crate) async fn time(&mut self, turn: &Turn) -> Result<Duration> {
        let sent = Instant::now();
        let reply = self.send(turn).await.with_context(|| format!("turn {}", turn.id))?;
        ensure!(turn.is_answered_by(&reply), "expected {:.70}, got {reply:.70}", turn.expected);
        Ok(sent.elapsed())
    }

    async fn send(&mut self, turn: &Turn) -> Result<String> {
        let Turn { session, id, text, .. } = turn;
        match self {
            Self::Grpc(chat) => {
                let request = SendMessageRequest { wait: true, ..request(session, text, id) };
                let response = chat.send_message(request).await?.into_inner();
                ensure!(response.status() == TurnStatus::Completed, "{response:?}");
                Ok(response.reply)
            }
            Self::OpenAi { connection, stream } => {
                let headers = format!(
                    "authorization: Bearer {ADMIN_TOKEN}\r\nidempotency-key: {id}\r\n\
                     x-resurgo-session: {session}\r\n"
                );
                let messages = [json!({ "role": "user", "content": text })];
                let body = json!({ "model": "mock", "stream": stream, "messages": messages });
                completion(
                    connection.post("/v1/chat/completions", &headers, &body.to_string()).await?,
                )
            }
            Self::Webhook(connection, stand_in) => {
                let reply = stand_in.receiver.expect(id);
                post_webhook(connection, turn).await?;
                Ok(reply.await?)
            }
            Self::Restate(connection) => {
                let (path, key) =
                    (format!("/Session/{session}/turn"), format!("idempotency-key: {id}\r\n"));
                let body = json!({ "text": text }).to_string();
                Ok(serde_json::from_slice(connection.post(&path, &key, &body).await?)?)
            }
        }
    }
}

pub(crate) async fn post_webhook(connection: &mut Connection, turn: &Turn) -> Result<()> {
    let Turn { session, id, text, .. } = turn;
    let body = json!({ "type": "message", "data": { "chat": session, "text": text } }).to_string();
    let now = Timestamp::now().as_second();
    let signature = Webhook::new(WEBHOOK_SECRET)?.sign(id, now, body.as_bytes())?;
    let headers = format!(
        "webhook-id: {id}\r\nwebhook-timestamp: {now}\r\nwebhook-signature: {signature}\r\n"
    );
    connection.post("/webhooks/bench", &headers, &body).await.map(drop)
}

/// The text of a chat completion, whole or streamed.
fn completion(body: &[u8]) -> Result<String> {
    let lines = str::from_utf8(body)?.lines().map(|line| line.trim_start_matches("data: "));
    let mut text = String::new();
    for object in lines.filter(|line| line.starts_with('{')) {
        let object: Value = serde_json::from_str(object)?;
        let choice = &object["choices"][0];
        text.extend(["message", "delta"].iter().filter_map(|key| choice[key]["content"].as_str()));
    }
    Ok(text)
}

impl Timings {
    pub(crate) fn turns(&self) -> usize {
        self.sorted.len()
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.turns() as f64 / self.took.as_secs_f64()
    }

    pub(crate) fn percentile_ms(&self, percent: usize) -> f64 {
        millis(self.sorted[(self.turns() * percent).div_ceil(100) - 1])
    }
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
