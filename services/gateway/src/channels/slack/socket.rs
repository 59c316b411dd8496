//! Socket Mode. Each new socket first reads from the history what the one before may have missed.

use std::ops::ControlFlow;

use futures::{SinkExt, StreamExt};
use resurgo_core::ingress::{Bot, HORIZON};
use resurgo_service::{clock, failpoint};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    sync::mpsc,
    time::{Instant, interval, timeout},
};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{self, Message as Frame},
};

use super::{
    Slack, answer,
    message::{Message, OVERLAP},
    position::Position,
};
use crate::channels::{adapter::Failure, inbox::Inbox};

/// Events wait here during a backfill, while the socket goes on answering pings.
const WAITING_EVENTS: usize = 1000;
const BATCH: usize = 100;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

#[derive(Deserialize, Serialize)]
struct Acknowledgement {
    envelope_id: String,
}

struct Envelope {
    acknowledgement: Acknowledgement,
    event: Value,
}

impl Slack {
    pub(super) async fn socket_url(&self) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Ticket {
            url: String,
        }

        Ok(answer::<Ticket>(self.request("apps.connections.open", &self.app_token)?).await?.url)
    }

    pub(super) async fn listen(&self, inbox: &mut Inbox) -> Result<(), Failure> {
        let bot = self.bot().await?;
        let mut position = match inbox.rewind(&bot).and_then(|it| serde_json::from_str(&it).ok()) {
            Some(position) => position,
            None => {
                let mut position = Position::at(clock::now());
                position.commit(inbox, &bot).await?;
                position
            }
        };
        position.advance(clock::now() - HORIZON);
        // The socket opens before the history is read, so that nothing falls between the two.
        let connecting = tokio_tungstenite::connect_async(self.socket_url().await?);
        let (socket, _) = timeout(self.http.timeout, connecting).await.map_err(|_| silent())??;
        let (events, waiting) = mpsc::channel(WAITING_EVENTS);
        // Bounded by the events that it answers.
        let (acknowledge, acknowledgements) = mpsc::unbounded_channel();
        tokio::select! {
            result = self.pump(socket, events, acknowledgements) => result,
            result = self.store(inbox, &bot, position, waiting, acknowledge) => result,
        }
    }

    /// Ends without an error when Slack asks for a new socket, as it does every few hours.
    async fn pump(
        &self,
        mut socket: Socket,
        events: mpsc::Sender<Envelope>,
        mut acknowledgements: mpsc::UnboundedReceiver<Acknowledgement>,
    ) -> Result<(), Failure> {
        let mut pings = interval(self.http.timeout / 3);
        let mut heard = Instant::now();
        loop {
            tokio::select! {
                biased;
                Some(acknowledgement) = acknowledgements.recv() => {
                    failpoint!("channel-before-ack");
                    self.write(&mut socket, Frame::text(json!(acknowledgement).to_string())).await?;
                    failpoint!("channel-after-ack");
                }
                frame = socket.next() => {
                    let frame = frame.ok_or(tungstenite::Error::ConnectionClosed)??;
                    if pass_on(frame, &events).await?.is_break() {
                        return Ok(());
                    }
                    heard = Instant::now();
                }
                _ = pings.tick() => {
                    if heard.elapsed() > self.http.timeout {
                        return Err(silent());
                    }
                    self.write(&mut socket, Frame::Ping(Default::default())).await?;
                }
            }
        }
    }

    async fn write(&self, socket: &mut Socket, frame: Frame) -> Result<(), Failure> {
        Ok(timeout(self.http.timeout, socket.send(frame)).await.map_err(|_| silent())??)
    }

    async fn store(
        &self,
        inbox: &mut Inbox,
        bot: &Bot,
        mut position: Position,
        mut waiting: mpsc::Receiver<Envelope>,
        acknowledge: mpsc::UnboundedSender<Acknowledgement>,
    ) -> Result<(), Failure> {
        let opened = clock::now();
        let problem = match self.backfill(inbox, bot, &mut position).await {
            // An app that may not read the history still gets its events.
            Err(failure) if failure.is_refusal() => {
                Some(format!("cannot fill gaps: {}", inbox.account.explain(&failure)))
            }
            result => result.map(|()| None)?,
        };
        position.advance(opened - OVERLAP);
        position.commit(inbox, bot).await?;
        inbox.account.health.receiving(problem);

        let mut batch = Vec::new();
        while waiting.recv_many(&mut batch, BATCH).await > 0 {
            for Envelope { event, .. } in &batch {
                if event["type"] == "message"
                    && let Some(channel) = event["channel"].as_str()
                    && let Ok(message) = Message::deserialize(event)
                    && let Some(arrival) = message.arrival(channel, event["channel_type"] == "im")
                {
                    position.advance(arrival.sent - OVERLAP);
                    position.add(inbox, bot, arrival).await?;
                }
            }
            position.commit(inbox, bot).await?;
            for envelope in batch.drain(..) {
                let _ = acknowledge.send(envelope.acknowledgement);
            }
        }
        Ok(())
    }
}

async fn pass_on(
    frame: Frame,
    events: &mpsc::Sender<Envelope>,
) -> Result<ControlFlow<()>, Failure> {
    let mut body: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
    if body["type"] == "disconnect" {
        return match body["reason"].as_str().unwrap_or_default() {
            "refresh_requested" | "warning" => Ok(ControlFlow::Break(())),
            reason => Err(Failure::not_sent(format!("Slack hung up: {reason}"))),
        };
    }
    if let Ok(acknowledgement) = Acknowledgement::deserialize(&body) {
        let event = body.pointer_mut("/payload/event").map(Value::take).unwrap_or_default();
        let _ = events.send(Envelope { acknowledgement, event }).await;
    }
    Ok(ControlFlow::Continue(()))
}

fn silent() -> Failure {
    Failure::not_sent("the socket does not answer")
}

impl From<tungstenite::Error> for Failure {
    fn from(error: tungstenite::Error) -> Self {
        match error {
            // Its text would hold the socket's address, which is a credential.
            tungstenite::Error::Url(_) => Self::not_sent("cannot connect to the socket"),
            error => Self::not_sent(format!("the socket broke: {error}")),
        }
    }
}
