//! Keeps a stream to some coordinator open, and passes on what comes down it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use resurgo_core::{PROTOCOL, limits::FRAME_BYTES};
use resurgo_proto::{
    Abilities, Hello, LinkRequest, LinkResponse, Rejection,
    coordinator_service_client::CoordinatorServiceClient, directive::Body,
};
use resurgo_service::{client, config::Config, readiness::Readiness};
use tokio::{
    task::coop::consume_budget,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Status, Streaming, transport::Endpoint};

use super::{Link, outstanding::Answered};
use crate::{lock, metrics, outbound::root_cause, work::Work};

/// Short enough to try every coordinator within one lease.
const SILENCE: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(2);
/// Well inside the time for which a boot may be without a stream.
const LONGEST_RETRY: Duration = Duration::from_millis(200);
/// Not worth a warning: both services have just started, or one is restarting.
const BRIEF_OUTAGE: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    link: Link,
    work: Arc<Work>,
    readiness: Readiness,
    endpoints: Vec<Endpoint>,
    heartbeat: Duration,
    /// Only its holdings and its drain flag are filled in afresh.
    hello: Hello,
    /// Since when there has been no stream, and the last problem that was logged.
    outage: Option<(Instant, String)>,
}

/// Why a stream has ended.
enum End {
    Broken(String),
    Rejected(Rejection),
}

impl Connection {
    pub(crate) fn new(
        config: &Config,
        name: String,
        abilities: Abilities,
        work: Arc<Work>,
        readiness: Readiness,
    ) -> Result<Self, client::EndpointError> {
        let urls = config.gateway.coordinator_url.iter();
        Ok(Self {
            link: work.link().clone(),
            work,
            readiness,
            endpoints: urls
                .map(|url| client::endpoint(url, &config.tls))
                .collect::<Result<_, _>>()?,
            heartbeat: Duration::from_secs(1).min(config.recovery.lease / 5).max(FIRST_RETRY),
            hello: Hello {
                protocol: PROTOCOL,
                name,
                boot: new_id(),
                process: new_id(),
                abilities: Some(abilities),
                ..Hello::default()
            },
            outage: Some((Instant::now(), String::new())),
        })
    }

    pub(crate) fn boot(&self) -> u64 {
        self.hello.boot
    }

    /// Returns once the coordinator has taken the gateway's goodbye.
    pub(crate) async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        for endpoint in self.endpoints.clone().iter().cycle() {
            let end = self.connect(endpoint).await.unwrap_or_else(End::Broken);
            self.link.change(|outstanding| outstanding.close_stream());
            self.work.set_connected(false);
            if self.outage.is_none() {
                self.outage = Some((Instant::now(), String::new()));
                self.link.0.channel.send_replace(None);
                pause = FIRST_RETRY;
            }
            match end {
                End::Rejected(Rejection { boot_over: true, .. }) if self.work.is_leaving() => {
                    return;
                }
                End::Rejected(Rejection { boot_over: true, reason }) => {
                    tracing::warn!(reason, "this boot is over; connecting as a new one");
                    self.work.abandon();
                    (self.hello.boot, self.hello.returning) = (new_id(), false);
                }
                End::Rejected(Rejection { reason, .. }) => {
                    self.report(format!("the coordinator refuses this gateway: {reason}"));
                }
                End::Broken(cause) => {
                    self.report(format!("no link to {}: {cause}", endpoint.uri()))
                }
            }
            sleep(pause).await;
            pause = pause.mul_f32(1.25).min(LONGEST_RETRY);
        }
    }

    fn report(&mut self, problem: String) {
        if let Some((since, logged)) = &mut self.outage
            && since.elapsed() > BRIEF_OUTAGE
            && (logged.is_empty() || self.endpoints.len() == 1 && *logged != problem)
        {
            tracing::warn!("{problem}");
            logged.clone_from(&problem);
        }
        self.readiness.set(Err(problem));
    }

    async fn connect(&mut self, endpoint: &Endpoint) -> Result<End, String> {
        let silent = || format!("it has been silent for {SILENCE:?}");
        let channel = timeout(SILENCE, endpoint.connect()).await.map_err(|_| silent())?;
        let channel = channel.map_err(|error| root_cause(&error));
        self.link.0.channel.send_replace(channel.clone().ok());

        // The last stream has been dropped, so nothing can start that these holdings leave out.
        self.hello.stream += 1;
        let (holdings, draining) = (Some(self.work.holdings()), self.work.is_draining());
        let hello = Hello { holdings, draining, ..self.hello.clone() };
        let (_abandon, frames) = frames(self.link.clone(), hello);
        let mut client =
            CoordinatorServiceClient::with_interceptor(channel?, self.link.0.bearer.clone())
                .max_decoding_message_size(FRAME_BYTES);
        let response = timeout(SILENCE, client.link(frames)).await.map_err(|_| silent())?;
        let frames = response.map_err(explain)?.into_inner();

        let heard = AtomicBool::new(false);
        let silence = beat(self.link.clone(), self.heartbeat, &heard);
        tokio::select! {
            biased;
            () = silence => Err(silent()),
            end = self.receive(frames, &heard) => end,
        }
    }

    async fn receive(
        &mut self,
        mut frames: Streaming<LinkResponse>,
        heard: &AtomicBool,
    ) -> Result<End, String> {
        while let Some(frame) = frames.message().await.map_err(explain)? {
            heard.store(true, Relaxed);
            for directive in frame.directives.into_iter().filter_map(|it| it.body) {
                if let Some(rejection) = self.obey(directive) {
                    return Ok(End::Rejected(rejection));
                }
                // Of thousands of dispatches, the first reach the model while the rest wait. All
                // at once, they would take more memory, and time that grows with their square.
                consume_budget().await;
                heard.store(true, Relaxed);
            }
            self.work.frame_done();
        }
        Err("it closed the stream".to_owned())
    }

    fn obey(&mut self, directive: Body) -> Option<Rejection> {
        match directive {
            Body::Rejection(rejection) => return Some(rejection),
            Body::Welcome(_) => self.on_welcome(),
            Body::Settled(report) => lock(&self.link.0.outstanding).settle(report),
            Body::Reply(reply) => {
                let answered = lock(&self.link.0.outstanding).answer(reply);
                let Answered { command, outcome, caller } = answered?;
                // In the order of the stream, so that a later dispatch finds the room that it frees.
                let released = self.work.on_reply(&command, &outcome);
                drop(caller.map(|caller| caller.send(outcome)));
                drop(released);
            }
            other => self.work.obey(other),
        }
        None
    }

    fn on_welcome(&mut self) {
        tracing::info!(name = self.hello.name, "linked to the coordinator");
        metrics::LINKS.inc();
        (self.hello.returning, self.outage) = (true, None);
        self.link.change(|outstanding| outstanding.open_stream(self.hello.stream));
        self.work.set_connected(true);
        self.readiness.set(if self.work.is_draining() {
            Err(crate::DRAINING.into())
        } else {
            Ok(())
        });
    }
}

/// Sends heartbeats, and returns when nothing has been `heard` for too long. That is counted in
/// beats and not in time, so that a pause of this process is not taken for silence.
async fn beat(link: Link, period: Duration, heard: &AtomicBool) {
    let mut heartbeats = interval(period);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut unanswered = 0;
    loop {
        heartbeats.tick().await;
        if heard.swap(false, Relaxed) {
            unanswered = 0;
        }
        if period * unanswered >= SILENCE {
            return;
        }
        unanswered += 1;
        link.change(|outstanding| outstanding.beat());
    }
}

/// The upward half of a stream. It ends when the guard is dropped.
fn frames(
    link: Link,
    hello: Hello,
) -> (DropGuard, impl Stream<Item = LinkRequest> + Send + 'static) {
    let number = hello.stream;
    let rest = stream::unfold(link, move |link| async move {
        let frame = loop {
            let woken = pin!(link.0.wake.notified());
            if let Some(frame) = lock(&link.0.outstanding).next_frame(number) {
                break frame;
            }
            woken.await;
        };
        Some((frame, link))
    });
    let first = LinkRequest { hello: Some(hello), ..LinkRequest::default() };
    let abandoned = CancellationToken::new();
    let frames = stream::iter([first]).chain(rest).take_until(abandoned.clone().cancelled_owned());
    (abandoned.drop_guard(), frames)
}

fn new_id() -> u64 {
    rand::random_range(1..=u64::MAX)
}

fn explain(status: Status) -> String {
    match (status.code(), std::error::Error::source(&status)) {
        (Code::Unauthenticated | Code::PermissionDenied, _) => {
            "it does not accept the peer token; give both services the same one".to_owned()
        }
        (_, Some(source)) => match root_cause(source) {
            // Under TLS 1.3 a client hears of this only after its own handshake has ended.
            alert if alert.contains("fatal alert") => {
                format!("it does not accept this gateway's certificate ({alert}); check [tls]")
            }
            cause => cause,
        },
        _ => status.message().to_owned(),
    }
}
