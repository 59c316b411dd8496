//! Strict fakes of the chat platforms on loopback, behind one trait, so that one suite can test
//! every channel.
//!
//! A test speaks through [`Stage::say`], injects a [`Fault`], and waits on the [`Ledger`].

mod markup;
mod matrix;
mod slack;
mod stage;
mod telegram;
mod webhook;

use std::{sync::Arc, time::Duration};

use axum::Router;
use tokio::{net::TcpListener, task::JoinSet};

pub use self::{
    matrix::Matrix,
    slack::Slack,
    stage::{Call, Fault, Ledger, Record, Stage, Visible},
    telegram::Telegram,
    webhook::Webhook,
};

/// Part of every fake's secrets, to search logs and errors for. It is valid base64.
pub const CANARY: &str = "ChannelSecretCanary0123456789abc";

/// The content of [`Media::Photo`].
pub const PHOTO: &[u8] = b"\x89PNG\r\n\x1a\n a photo";

pub trait FakePlatform: Send + Sync {
    fn stage(&self) -> &Arc<Stage>;

    /// The channel account's name.
    fn account(&self) -> &'static str;

    /// The account's TOML table, with an owner and a guest. More keys can be appended.
    fn config(&self) -> String;

    /// The variables that hold its secrets.
    fn env(&self) -> Vec<(&'static str, String)>;

    fn sender_id(&self, sender: Sender) -> String;

    fn chat_id(&self, chat: Chat) -> String;

    /// Gives a platform that calls in the gateway's HTTP address, such as `http://127.0.0.1:80`.
    fn attach(&self, _gateway_url: &str) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Telegram,
    Slack,
    Matrix,
    Webhook,
    /// A webhook whose receiver drops repeated ids.
    DedupingWebhook,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Telegram, Self::Slack, Self::Matrix, Self::Webhook, Self::DedupingWebhook];
    /// Those that a gateway connects to under a lease, and that have groups and threads.
    pub const CHATS: [Self; 3] = [Self::Telegram, Self::Slack, Self::Matrix];

    pub async fn start(self) -> Box<dyn FakePlatform> {
        match self {
            Self::Telegram => Box::new(Telegram::start().await),
            Self::Slack => Box::new(Slack::start().await),
            Self::Matrix => Box::new(Matrix::start().await),
            Self::Webhook => Box::new(Webhook::start(false).await),
            Self::DedupingWebhook => Box::new(Webhook::start(true).await),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chat {
    Direct(u32),
    Group(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Owner = 1,
    Guest = 2,
    Stranger = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Media {
    Photo,
    Video,
    /// Not a message at all, but an event of a type that no gateway knows.
    UnknownEvent,
    /// Only on Matrix.
    Encrypted,
}

/// What a person says to the bot.
#[derive(Clone, Debug)]
pub struct Said {
    pub chat: Chat,
    pub sender: Sender,
    pub text: String,
    /// The text is preceded by a mention of the bot.
    pub mention: bool,
    /// The message, as [`Stage::say`] numbered it, that began the thread.
    pub thread: Option<usize>,
    pub media: Option<Media>,
    /// How long ago the platform claims that it was said.
    pub age: Duration,
}

impl Said {
    /// From the owner, with a mention if it is said in a group.
    pub fn new(chat: Chat, text: impl Into<String>) -> Self {
        let (sender, mention) = (Sender::Owner, matches!(chat, Chat::Group(_)));
        let (thread, media, age) = (None, None, Duration::ZERO);
        Self { chat, sender, text: text.into(), mention, thread, media, age }
    }

    fn text_mentioning(&self, handle: &str) -> String {
        if self.mention { format!("{handle} {}", self.text) } else { self.text.clone() }
    }
}

impl Chat {
    /// The platform's id: a number behind one of two prefixes, for direct chats and for groups.
    fn id(self, [direct, group]: [&str; 2]) -> String {
        match self {
            Self::Direct(number) => format!("{direct}{number}"),
            Self::Group(number) => format!("{group}{number}"),
        }
    }

    fn parse(id: &str, [direct, group]: [&str; 2]) -> Option<Self> {
        let number = |prefix| id.strip_prefix(prefix)?.parse().ok();
        number(group).map(Self::Group).or_else(|| number(direct).map(Self::Direct))
    }
}

/// A fake's HTTP server and other tasks, which end with it.
struct Server {
    url: String,
    stage: Arc<Stage>,
    tasks: JoinSet<()>,
}

impl Server {
    async fn start(routes: Router<Arc<Stage>>) -> Self {
        let (listener, address) = listen().await;
        let stage = Arc::new(Stage::default());
        let routes = routes.with_state(stage.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(async { axum::serve(listener, routes).await.expect("the fake serves") });
        Self { url: format!("http://{address}"), stage, tasks }
    }
}

async fn listen() -> (TcpListener, std::net::SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let address = listener.local_addr().expect("a bound address");
    (listener, address)
}

fn access(platform: &dyn FakePlatform) -> String {
    let [owner, guest] = [Sender::Owner, Sender::Guest].map(|sender| platform.sender_id(sender));
    format!("owners = [{owner:?}]\nallow_from = [{guest:?}]\n")
}
