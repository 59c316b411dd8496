//! Telegram's Bot API, by long polling. It has no idempotency key and shows bots no history, so a
//! send in doubt cannot be settled.

mod update;

use std::{sync::Arc, time::Duration};

use frankenstein::{
    ParseMode,
    methods::{GetFileParams, GetUpdatesParams, SendChatActionParams, SendMessageParams},
    response::MethodResponse,
    types::{AllowedUpdate, ChatAction, ChatId, File, LinkPreviewOptions, ReplyParameters, User},
};
use reqwest::{Response, StatusCode};
use resurgo_core::ingress::Bot;
use resurgo_proto::{Route, Settlement};
use resurgo_service::{
    failpoint,
    secrets::{ExposeSecret, SecretString},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use self::update::Update;
use super::{
    adapter::{Adapter, Cause, Failure, Outgoing},
    http::{self, Http},
    inbox::Inbox,
};

pub(super) struct Telegram {
    http: Arc<Http>,
    url: String,
    token: SecretString,
}

/// Frankenstein's own type cannot hold a wait of more than 18 hours.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    description: String,
    parameters: Advice,
}

#[derive(Default, Deserialize)]
struct Advice {
    retry_after: Option<u64>,
    migrate_to_chat_id: Option<i64>,
}

impl Telegram {
    pub(super) fn new(http: Arc<Http>, url: &str, token: SecretString) -> Self {
        Self { http, url: url.trim_end_matches('/').to_owned(), token }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        parameters: &(impl Serialize + Sync),
    ) -> Result<T, Failure> {
        let url = format!("{}/bot{}/{method}", self.url, self.token.expose_secret());
        let response = http::send(self.http.client()?.post(url).json(parameters)).await?;
        let (status, wait) = (response.status(), http::retry_after(&response));
        let body = http::body(response).await;
        if status.is_success() {
            return Ok(http::parse::<MethodResponse<T>>(&body?)?.result);
        }
        Err(classify(status, wait, body.and_then(|body| http::parse(&body)).unwrap_or_default()))
    }

    async fn bot(&self) -> Result<Bot, Failure> {
        let me: User = self.call("getMe", &serde_json::Map::new()).await?;
        let handle = me.username.map(|name| format!("@{name}")).unwrap_or_default();
        Ok(Bot { identity: me.id.to_string(), handle, display_name: String::new() })
    }

    async fn poll(&self, offset: Option<i64>, wait: Duration) -> Result<Vec<Update>, Failure> {
        let parameters = GetUpdatesParams::builder()
            .maybe_offset(offset)
            .timeout(wait.as_secs().try_into().unwrap_or(u32::MAX))
            .allowed_updates(vec![AllowedUpdate::Message]);
        self.call("getUpdates", &parameters.build()).await
    }
}

fn classify(status: StatusCode, wait: Duration, complaint: Complaint) -> Failure {
    let Complaint { description, parameters } = complaint;
    let wait = parameters.retry_after.map_or(wait, Duration::from_secs);
    let failure = Failure::from_status(status, &description, wait);
    let lowercase = description.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| lowercase.contains(word));
    match (status.as_u16(), parameters.migrate_to_chat_id) {
        (400, Some(chat)) => failure.because(Cause::Moved(chat.to_string())),
        (400, _)
            if says(&["thread not found", "topic_deleted", "topic_id", "replied not found"]) =>
        {
            failure.because(Cause::Reference)
        }
        (400, _) if says(&["entit", "url", "text is empty", "non-empty"]) => {
            failure.because(Cause::Markup)
        }
        // The token is part of the path, so a malformed one is "not found".
        (404, _) => Failure::not_sent(format!("{failure}; check the bot's token and `api_url`")),
        (409, _) => Failure::not_sent(format!("{failure}; another program is using this bot")),
        _ => failure,
    }
}

fn chat_id(chat: &str) -> ChatId {
    chat.parse().map_or_else(|_| ChatId::String(chat.to_owned()), ChatId::Integer)
}

#[tonic::async_trait]
impl Adapter for Telegram {
    fn settlement(&self) -> Settlement {
        Settlement::None
    }

    async fn check(&self) -> Result<String, Failure> {
        Ok(self.bot().await?.handle)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<(), Failure> {
        // Only groups, whose ids are negative, need to see which message is being answered.
        let quoted = message.reply_to.parse().ok().filter(|_| message.chat.starts_with('-'));
        let reply = quoted.map(|id| {
            ReplyParameters::builder().message_id(id).allow_sending_without_reply(true).build()
        });
        let parameters = SendMessageParams::builder()
            .chat_id(chat_id(&message.chat))
            .maybe_message_thread_id(message.thread.parse().ok())
            .text(message.text())
            .maybe_parse_mode((!message.plain).then_some(ParseMode::Html))
            // A preview would fetch any address that the agent was tricked into writing.
            .link_preview_options(LinkPreviewOptions::builder().is_disabled(true).build())
            .maybe_reply_parameters(reply);
        self.call::<IgnoredAny>("sendMessage", &parameters.build()).await.map(drop)
    }

    /// An offset is sent only to acknowledge the batch that has just been stored. After a quiet
    /// week Telegram numbers its updates afresh, and an older offset could discard new ones.
    async fn receive(&self, inbox: &mut Inbox) -> Result<(), Failure> {
        let bot = self.bot().await?;
        if inbox.rewind(&bot).is_none() {
            inbox.commit(&bot, String::new()).await?;
        }
        // The first poll returns at once, so that the account's health is known.
        let (mut offset, mut wait) = (None, Duration::ZERO);
        loop {
            let updates = self.poll(offset, wait).await?;
            if offset.is_some() {
                failpoint!("channel-after-ack");
            }
            offset = updates.last().map(|update| update.update_id + 1);
            for arrival in updates.into_iter().filter_map(|update| update.arrival(&bot)) {
                inbox.add(&bot, arrival).await?;
            }
            if let Some(offset) = offset {
                inbox.commit(&bot, offset.to_string()).await?;
                failpoint!("channel-before-ack");
            }
            inbox.account.health.receiving(None);
            wait = self.http.poll_time();
        }
    }

    async fn download(&self, file: &str) -> Result<Response, Failure> {
        let file: File =
            self.call("getFile", &GetFileParams::builder().file_id(file).build()).await?;
        let path = file.file_path.ok_or_else(|| Failure::refused("the file has no path"))?;
        let url = format!("{}/file/bot{}/{path}", self.url, self.token.expose_secret());
        http::send(self.http.client()?.get(url)).await
    }

    fn typing_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(4))
    }

    /// The indicator ends by itself, after five seconds or with the next message.
    async fn typing(&self, route: &Route, on: bool) -> Result<(), Failure> {
        if on {
            let parameters = SendChatActionParams::builder()
                .chat_id(chat_id(&route.chat))
                .maybe_message_thread_id(route.thread.parse().ok())
                .action(ChatAction::Typing);
            self.call::<IgnoredAny>("sendChatAction", &parameters.build()).await?;
        }
        Ok(())
    }
}
