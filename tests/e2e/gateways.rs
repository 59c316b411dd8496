//! Several gateways: rolling restarts, takeover and fencing.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use resurgo_proto::{
    GatewayState, GetStatusRequest, SendMessageRequest, SendMessageResponse, TurnStatus,
};
use resurgo_test_support::{
    cluster::{Client, Node, Signal, request},
    model::{Answer, FakeModel, Ledger},
    postgres::Postgres,
    wait::eventually,
};
use serde_json::json;
use tonic::Code;

use crate::databases::{on_both_databases, start_on};

on_both_databases!(
    a_rolling_restart_under_load_interrupts_nothing,
    a_draining_gateway_hands_its_turns_over_after_one_step,
    the_turns_of_a_killed_gateway_run_elsewhere,
    a_gateway_that_wakes_past_its_lease_writes_nothing_and_doubles_no_effect,
);

const STEPS: usize = 3;

/// Lists a folder until the turn's last step, and then echoes.
pub(crate) async fn stepping_model() -> Result<FakeModel> {
    FakeModel::start(|request| match request.results().len() + 1 {
        STEPS => Answer::echo(request).held(),
        _ => Answer::call("list_dir", json!({ "path": "." })).held(),
    })
    .await
}

/// Sessions that talk without pause, each turning to the next gateway when one is unavailable.
pub(crate) struct Load {
    clients: Vec<Client>,
    stopping: AtomicBool,
}

impl Load {
    const SESSIONS: usize = 12;
    const MOST_TURNS: usize = 500;

    pub(crate) fn on(gateways: &[&Node]) -> Self {
        Self { clients: gateways.iter().map(|it| it.client()).collect(), stopping: false.into() }
    }

    /// Talks for as long as `trouble` lasts, and checks that no turn noticed any.
    pub(crate) async fn goes_on_through(
        &self,
        model: &FakeModel,
        trouble: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        model.release();
        let trouble = async {
            Self::progress(model).await?;
            trouble.await?;
            Self::progress(model).await?;
            self.stopping.store(true, Ordering::Relaxed);
            Ok(())
        };
        let sessions = try_join_all((0..Self::SESSIONS).map(|session| self.talk(session)));
        let (turns, ()) = tokio::try_join!(sessions, trouble)?;
        for (session, turns) in turns.into_iter().enumerate() {
            self.check(session, turns, &model.ledger()).await?;
        }
        Ok(())
    }

    /// Waits until the model has had about one more call for each session.
    pub(crate) async fn progress(model: &FakeModel) -> Result<()> {
        let goal = model.ledger().requests.len() + Self::SESSIONS;
        model.wait_for("the load to go on", |ledger| ledger.requests.len() >= goal).await.map(drop)
    }

    /// Returns how many turns were acknowledged.
    async fn talk(&self, session: usize) -> Result<usize> {
        for turn in 0..Self::MOST_TURNS {
            if self.stopping.load(Ordering::Relaxed) {
                return Ok(turn);
            }
            let answer = self.ask(session, &format!("<{session}.{turn}>")).await?;
            ensure!(answer.status() == TurnStatus::Completed, "{answer:?}");
        }
        bail!("the trouble outlasted the load")
    }

    async fn ask(&self, session: usize, text: &str) -> Result<SendMessageResponse> {
        let message =
            SendMessageRequest { wait: true, ..request(&format!("s{session}"), text, text) };
        let mut clients = self.clients.iter().cycle().skip(session);
        let attempt = || {
            let call = clients.next().expect("it cycles").call(message.clone());
            async {
                match call.await {
                    Err(status) if status.code() != Code::AlreadyExists => Err(status.into()),
                    answer => Ok(answer),
                }
            }
        };
        Ok(eventually(text, attempt).await??)
    }

    async fn check(&self, session: usize, turns: usize, ledger: &Ledger) -> Result<()> {
        let name = format!("s{session}");
        let explained = self.clients[0].explain(&name).await?;
        assert_eq!(explained.events, [], "a turn was interrupted");
        assert!(explained.turns.iter().all(|turn| turn.attempts == 0), "{explained:?}");
        assert_eq!(self.clients[0].entries(&name).await?.len(), turns * 2 * STEPS);
        for turn in 0..turns {
            let calls = ledger.about(&format!("<{session}.{turn}>"));
            assert_eq!(calls.len(), STEPS, "a model call was repeated");
            assert!(calls.windows(2).all(|pair| pair[1].extends(pair[0])));
        }
        Ok(())
    }
}

async fn a_rolling_restart_under_load_interrupts_nothing(
    postgres: Option<&Postgres>,
) -> Result<()> {
    let model = stepping_model().await?;
    let cluster = start_on(postgres, model.config()).await?;
    let (b, c) = (cluster.another_gateway("b"), cluster.another_gateway("c"));
    tokio::try_join!(b.start(), c.start())?;
    let gateways = [&cluster.gateway, &b, &c];

    let roll = async {
        for gateway in gateways {
            gateway.stop().await?;
            gateway.start().await?;
            Load::progress(&model).await?;
        }
        cluster.cli(&["restart"]).await.map(drop)
    };
    Load::on(&gateways).goes_on_through(&model, roll).await
}

async fn a_draining_gateway_hands_its_turns_over_after_one_step(
    postgres: Option<&Postgres>,
) -> Result<()> {
    // The gateway cannot end by finishing the turn, because the second step's model never answers.
    let first_step = FakeModel::start(|request| match request.results().len() {
        0 => Answer::call("list_dir", json!({ "path": "." })).held(),
        _ => Answer::default().then_keep_alives(),
    })
    .await?;
    let (cluster, rest) =
        (start_on(postgres, first_step.config()).await?, FakeModel::echo().await?);
    let successor = cluster.another_gateway("b");
    successor.set_env("RESURGO_MODEL__BASE_URL", rest.base_url());
    successor.start().await?;
    cluster.client().send("s", "hello", "key").await?;
    first_step.wait_for_count("hello", 1).await?;

    cluster.gateway.signal(Signal::TERM)?;
    let known_to_drain = async || {
        let status = cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
        ensure!(status.gateways[0].state() == GatewayState::Draining);
        Ok(())
    };
    eventually("the coordinator to know of the drain", known_to_drain).await?;
    first_step.release();
    assert!(cluster.gateway.exited().await?.success());

    let client = successor.client();
    assert_eq!(client.ask("s", "hello", "key").await?.status(), TurnStatus::Completed);
    let explained = client.explain("s").await?;
    assert_eq!((explained.turns[0].attempts, explained.events.len()), (0, 0));
    assert_eq!((first_step.count("hello"), rest.count("hello")), (1, 1));
    assert!(!rest.ledger().requests[0].has_restart_note());
    Ok(())
}

async fn the_turns_of_a_killed_gateway_run_elsewhere(postgres: Option<&Postgres>) -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    // With so long a lease, only the closed stream can start the takeover.
    let cluster = start_on(postgres, model.config() + "[recovery]\nlease = '10m'").await?;
    let survivor = cluster.another_gateway("b");
    survivor.start().await?;
    let (doomed, client) = (cluster.client(), survivor.client());
    let names = Vec::from_iter((0..50).map(|number| format!("<{number}>")));
    try_join_all(names.iter().map(|name| doomed.send(name, name, "key"))).await?;
    model.wait_for("50 open calls", |ledger| ledger.open == 50).await?;

    let takeover = async {
        cluster.gateway.kill().await?;
        let killed = std::time::Instant::now();
        model.wait_for("50 more calls", |ledger| ledger.requests.len() == 100).await?;
        eprintln!("All turns were back at the model {:?} after the kill.", killed.elapsed());
        model.release();
        Ok(())
    };
    let waiting = try_join_all(names.iter().map(|name| client.ask(name, name, "key")));
    for (name, turn) in names.iter().zip(tokio::try_join!(waiting, takeover)?.0) {
        assert!(turn.reply.ends_with(name) && model.count(name) == 2, "{turn:?}");
        assert_eq!(client.explain(name).await?.events[0].gateway, "b");
    }
    Ok(())
}

async fn a_gateway_that_wakes_past_its_lease_writes_nothing_and_doubles_no_effect(
    postgres: Option<&Postgres>,
) -> Result<()> {
    let write = |content| Answer::call("write_file", json!({ "path": "note", "content": content }));
    let stale = FakeModel::start(move |request| match request.asks("write") {
        true => write("stale").held(),
        false => Answer::text("stale").held(),
    })
    .await?;
    let fresh = FakeModel::start(move |request| match request.results().len() {
        0 if request.asks("write") => write("fresh"),
        _ => Answer::text("fresh"),
    })
    .await?;
    let cluster = start_on(postgres, stale.config() + "[recovery]\nlease = '3s'").await?;
    let successor = cluster.another_gateway("b");
    successor.set_env("RESURGO_MODEL__BASE_URL", fresh.base_url());
    successor.start().await?;
    let (client, sessions) = (successor.client(), ["write", "talk"]);
    for session in sessions {
        cluster.client().send(session, session, "key").await?;
        stale.wait_for_count(session, 1).await?;
    }

    cluster.gateway.signal(Signal::STOP)?;
    stale.release();
    let mut transcripts = Vec::new();
    for session in sessions {
        assert_eq!(client.ask(session, session, "key").await?.reply, "fresh");
        transcripts.push(client.entries(session).await?);
    }
    cluster.gateway.signal(Signal::CONT)?;
    cluster.gateway.wait_for_log("this boot is over").await?;
    assert_eq!(cluster.client().ask("later", "hello", "").await?.reply, "stale");

    for (session, transcript) in sessions.into_iter().zip(transcripts) {
        assert_eq!((client.entries(session).await?, stale.count(session)), (transcript, 1));
    }
    assert_eq!(fs::read_to_string(cluster.workspace().join("note"))?, "fresh");
    let status = cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
    assert_eq!(status.gateways[0].unclean_boots, 0, "a fenced boot counted as a crash");
    Ok(())
}
