//! A cluster, the witnesses around it, and the users who send it on errands.

use std::{
    convert::Infallible,
    fs,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use resurgo_proto::{
    DecideApprovalRequest, DeleteSessionRequest, ListApprovalsRequest, ListEntriesRequest,
    ScheduleInfo, SendMessageResponse, entry::Body,
};
use resurgo_sim::ledger::{Accepted, Transcript};
use resurgo_test_support::{
    cluster::{CHAT_TOKEN, Client, Cluster, Node},
    model::FakeModel,
    platforms::{Chat, FakePlatform, Kind, Said},
    wait::{eventually, until},
};
use tokio::{sync::OnceCell, time::sleep};
use tonic::Code;

use crate::{
    Errand,
    errand::{self, order},
    shop::Shop,
};

/// The hook adds each of its inputs to this file in the scratch folder.
pub(crate) const HOOK_LOG: &str = "hook-calls";
/// The update command adds a line to this file in the scratch folder.
pub(crate) const UPDATE_LOG: &str = "updates";
pub(crate) const JOB_INTERVAL_MS: i64 = 1000;
const APPROVAL_POLL: Duration = Duration::from_millis(50);

/// What a world has besides a model, a shop and a workspace.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// A PostgreSQL database, in place of SQLite.
    pub database_url: Option<String>,
    pub platforms: Vec<Kind>,
    pub hook: bool,
    pub update_fails: bool,
    /// The longest that the model takes over an answer.
    pub slowest_answer: Duration,
}

pub struct World {
    pub cluster: Cluster,
    pub model: FakeModel,
    pub(crate) shop: Shop,
    pub(crate) platforms: Vec<Platform>,
    orders: AtomicU32,
    memory: Mutex<Memory>,
}

pub(crate) struct Platform {
    kind: Kind,
    pub(crate) fake: Box<dyn FakePlatform>,
    /// What is said before a bot's first connection is only history.
    connected: OnceCell<()>,
}

/// What the users know.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub(crate) accepted: Vec<Accepted>,
    pub(crate) deleted: Vec<Transcript>,
    /// As each was when it was added. They run every [`JOB_INTERVAL_MS`].
    pub(crate) recurring_jobs: Vec<ScheduleInfo>,
}

impl Platform {
    pub(crate) fn session(&self, chat: Chat) -> String {
        format!("{}:{}", self.fake.account(), self.fake.chat_id(chat))
    }
}

impl World {
    /// Starts the witnesses, and no process of the cluster.
    pub async fn new(setting: Setting) -> Result<Self> {
        let slowest = setting.slowest_answer;
        let model = FakeModel::start(move |request| errand::answer(request, slowest)).await?;
        let (shop, cluster) = (Shop::start().await?, Cluster::new("")?);
        let mut config = model.config() + &shop.config() + &own_config(&cluster, &setting);
        let mut platforms = Vec::new();
        for kind in setting.platforms {
            let fake = kind.start().await;
            config += &fake.config();
            fake.env().into_iter().for_each(|(name, value)| cluster.set_env(name, value));
            fake.attach(&cluster.gateway.http_url());
            platforms.push(Platform { kind, fake, connected: OnceCell::new() });
        }
        if let Some(url) = setting.database_url {
            cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", url);
        }
        cluster.configure(config)?;
        fs::create_dir(cluster.workspace().join("empty"))?;
        let (orders, memory) = Default::default();
        Ok(Self { cluster, model, shop, platforms, orders, memory })
    }

    /// Sends an errand through `gateway`, and returns its text once it is acknowledged.
    pub async fn send(&self, gateway: &Node, session: &str, errand: Errand) -> Result<String> {
        let text = self.compose(errand)?;
        let (client, session) = sender(gateway, session, errand);
        self.accept(&session, &text, &client.send(&session, &text, &text).await?);
        Ok(text)
    }

    /// Sends an errand, approves what it asks to do, and repeats its key until its turn settles.
    pub async fn run(&self, gateway: &Node, session: &str, errand: Errand) -> Result<()> {
        let text = self.send(gateway, session, errand).await?;
        let (client, session) = sender(gateway, session, errand);
        let turn = tokio::select! {
            turn = client.ask(&session, &text, &text) => turn?,
            never = self.keep_approving(), if errand.may_need_approval() => match never {},
        };
        self.accept(&session, &text, &turn);
        Ok(())
    }

    /// Says an errand in a chat, and returns the chat's session once its turn has settled.
    pub async fn say(&self, kind: Kind, errand: Errand) -> Result<String> {
        let (platform, chat, text) = (self.platform(kind), Chat::Direct(1), self.compose(errand)?);
        let stage = platform.fake.stage();
        platform.connected.get_or_init(|| stage.listening()).await;
        stage.say(Said::new(chat, &text));
        let session = platform.session(chat);
        let said = Accepted { session: session.clone(), text: text.clone(), ..Accepted::default() };
        self.memory().accepted.push(said);

        let client = self.cluster.client();
        let latest = ListEntriesRequest { session, newest: true, ..ListEntriesRequest::default() };
        let settled = async || {
            let page = client.chat().list_entries(latest.clone()).await?.into_inner();
            let mut bodies = page.entries.iter().map(|entry| &entry.body);
            let stored = bodies.any(|it| matches!(it, Some(Body::Input(it)) if it.text == text));
            ensure!(stored && page.unsettled.is_empty(), "stored: {stored}, {:?}", page.unsettled);
            Ok(())
        };
        eventually(&format!("the end of {text} on {kind:?}"), settled).await?;
        Ok(latest.session)
    }

    /// Waits until the model has been asked about the errand with this text.
    pub async fn asked(&self, text: &str) -> Result<()> {
        until(&format!("the model to hear of {text}"), || self.model.count(text) > 0).await
    }

    pub async fn delete(&self, session: &str) -> Result<()> {
        let client = self.cluster.client();
        let entries = eventually("a transcript", || client.entries(session)).await?;
        let request = DeleteSessionRequest { session: session.to_owned() };
        let delete = async || match self.cluster.admin().delete_session(request.clone()).await {
            Err(status) if status.code() != Code::NotFound => Err(status.into()),
            _ => Ok(()),
        };
        eventually("a deletion", delete).await?;
        let session = request.session;
        self.memory().deleted.push(Transcript { session, entries, resets: vec![], deleted: true });
        Ok(())
    }

    pub fn fake(&self, kind: Kind) -> &dyn FakePlatform {
        &*self.platform(kind).fake
    }

    fn platform(&self, kind: Kind) -> &Platform {
        self.platforms.iter().find(|it| it.kind == kind).expect("the setting names the platform")
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("not poisoned")
    }

    fn compose(&self, errand: Errand) -> Result<String> {
        let order = order(self.orders.fetch_add(1, Ordering::Relaxed));
        if errand == Errand::Edit {
            fs::write(self.cluster.workspace().join(&order), "|").context("an order's file")?;
        }
        Ok(errand.message(&order))
    }

    fn accept(&self, session: &str, text: &str, turn: &SendMessageResponse) {
        self.memory().accepted.push(Accepted {
            session: session.to_owned(),
            text: text.to_owned(),
            key: text.to_owned(),
            turn_id: Some(turn.turn_id.clone()),
        });
    }

    /// Whatever fails here is tried again in the next round.
    async fn keep_approving(&self) -> Infallible {
        let mut admin = self.cluster.admin();
        loop {
            sleep(APPROVAL_POLL).await;
            let Ok(open) = admin.list_approvals(ListApprovalsRequest::default()).await else {
                continue;
            };
            for request in open.into_inner().approvals.into_iter().filter_map(|it| it.request) {
                let yes = DecideApprovalRequest { approval_id: request.approval_id, approve: true };
                drop(admin.decide_approval(yes).await);
            }
        }
    }
}

/// A trespasser has only the `chat` role, and so needs a session of their own.
fn sender(gateway: &Node, session: &str, errand: Errand) -> (Client, String) {
    match errand {
        Errand::Trespass => (gateway.client_with(CHAT_TOKEN), format!("guest-of-{session}")),
        _ => (gateway.client(), session.to_owned()),
    }
}

fn own_config(cluster: &Cluster, setting: &Setting) -> String {
    let (scratch, status) = (cluster.scratch().display(), u8::from(setting.update_fails));
    let mut config = format!(
        r#"
        [gateway]
        drain_timeout = "200ms"
        update_command = ["sh", "-c", 'echo >> "$0"; exit {status}', "{scratch}/{UPDATE_LOG}"]
        [tools]
        exec = "allow"
        [recovery]
        # A tripped breaker would keep the channels and the schedules out of the test.
        breaker_boots = 1000
        breaker_window = "1s"
        "#
    );
    if setting.hook {
        let script = r#"read -r call && echo "$call" >> "$0" && echo '{"action": "pass"}'"#;
        let command = format!("['sh', '-c', {script:?}, '{scratch}/{HOOK_LOG}']");
        config += &format!("[hooks.before_agent_reply]\nversion = '1'\ncommand = {command}\n");
    }
    config
}
