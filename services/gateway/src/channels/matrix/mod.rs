//! Matrix, in unencrypted rooms. A delivery's id is its transaction id, so a send in doubt can be
//! repeated.

mod event;
mod sync;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::Response;
use resurgo_proto::{Route, Settlement};
use resurgo_service::secrets::{ExposeSecret, SecretString};
use ruma::{
    OwnedRoomId, OwnedUserId,
    api::{
        IncomingResponseExt, OutgoingRequest, OutgoingRequestExt, SupportedVersions,
        auth_scheme::{AccessToken, SendAccessToken},
        client::{
            account::whoami,
            authenticated_media::get_content,
            message::send_message_event,
            typing::create_typing_event::{
                self,
                v3::{Typing, TypingInfo},
            },
        },
        path_builder::VersionHistory,
    },
    events::{
        Mentions,
        relation::Thread,
        room::message::{Relation, RoomMessageEventContent},
    },
};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{
    adapter::{Adapter, Cause, Failure, Outgoing},
    http::{self, Http},
    inbox::Inbox,
};

/// The first version with authenticated media.
const VERSION: &str = "v1.11";
const TYPING_LASTS: Duration = Duration::from_secs(15);

pub(super) struct Matrix {
    http: Arc<Http>,
    url: String,
    token: SecretString,
    versions: SupportedVersions,
    user: OnceCell<OwnedUserId>,
}

trait Endpoint: OutgoingRequest<Authentication = AccessToken, PathBuilder = VersionHistory> {}

impl<R: OutgoingRequest<Authentication = AccessToken, PathBuilder = VersionHistory>> Endpoint
    for R
{
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    errcode: String,
    error: String,
    retry_after_ms: u64,
}

impl Matrix {
    pub(super) fn new(http: Arc<Http>, url: &str, token: SecretString) -> Self {
        let versions = SupportedVersions::from_parts(&[VERSION.to_owned()], &BTreeMap::new());
        let url = url.trim_end_matches('/').to_owned();
        Self { http, url, token, versions, user: OnceCell::new() }
    }

    async fn start(&self, request: impl Endpoint) -> Result<Response, Failure> {
        let token = SendAccessToken::IfRequired(self.token.expose_secret());
        let request = request
            .try_into_http_request::<Vec<u8>>(&self.url, token, Cow::Borrowed(&self.versions))
            .map_err(|error| {
                Failure::not_sent(format!("{error}; check the token and `api_url`"))
            })?;
        Ok(self.http.client()?.execute(request.try_into()?).await?)
    }

    async fn call<R: Endpoint>(&self, request: R) -> Result<R::IncomingResponse, Failure> {
        let response = self.start(request).await?;
        let (status, wait) = (response.status(), http::retry_after(&response));
        let body = http::body(response).await;
        if status.is_success() {
            let body = body?;
            let response = ::http::Response::new(body.as_slice());
            return R::IncomingResponse::try_from_http_response(response).map_err(http::unreadable);
        }
        let Complaint { errcode, error, retry_after_ms } =
            body.and_then(|body| http::parse(&body)).unwrap_or_default();
        let wait = wait.max(Duration::from_millis(retry_after_ms));
        Err(Failure::from_status(status, format!("{errcode} {error}").trim(), wait))
    }

    async fn user(&self) -> Result<&OwnedUserId, Failure> {
        let ask = || async { Ok(self.call(whoami::v3::Request::new()).await?.user_id) };
        self.user.get_or_try_init(ask).await
    }
}

fn room(chat: &str) -> Result<OwnedRoomId, Failure> {
    chat.parse().map_err(|_| Failure::refused(format!("{chat:?} is no Matrix room id")))
}

#[tonic::async_trait]
impl Adapter for Matrix {
    fn settlement(&self) -> Settlement {
        Settlement::ByKey
    }

    async fn check(&self) -> Result<String, Failure> {
        Ok(self.call(whoami::v3::Request::new()).await?.user_id.to_string())
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<(), Failure> {
        let mut content = match message.plain {
            true => RoomMessageEventContent::text_plain(&message.chunk.plain),
            false => {
                RoomMessageEventContent::text_html(&message.chunk.plain, &message.chunk.markup)
            }
        };
        // With this present, servers look for no mention in the text.
        content.mentions = Some(Mentions::new());
        content.relates_to = message.thread.parse().ok().map(|root: ruma::OwnedEventId| {
            let latest = message.reply_to.parse().unwrap_or_else(|_| root.clone());
            Relation::Thread(Thread::plain(root, latest))
        });
        let key = message.id.to_string().into();
        let request = send_message_event::v3::Request::new(room(&message.chat)?, key, &content)
            .map_err(|error| Failure::refused(error.to_string()))?;
        match self.call(request).await {
            // Servers do not say what they dislike. A thread is likelier than the markup.
            Err(failure) if failure.cause == Cause::BadRequest => {
                let threaded = content.relates_to.is_some();
                Err(failure.because(if threaded { Cause::Reference } else { Cause::Markup }))
            }
            result => result.map(drop),
        }
    }

    async fn receive(&self, inbox: &mut Inbox) -> Result<(), Failure> {
        self.follow(inbox).await
    }

    async fn download(&self, file: &str) -> Result<Response, Failure> {
        let request = get_content::v1::Request::from_uri(file.into())
            .map_err(|_| Failure::refused("the image has no mxc: address"))?;
        self.start(request).await
    }

    fn typing_interval(&self) -> Option<Duration> {
        Some(TYPING_LASTS * 2 / 3)
    }

    async fn typing(&self, route: &Route, on: bool) -> Result<(), Failure> {
        let state = if on { Typing::Yes(TypingInfo::new(TYPING_LASTS)) } else { Typing::No };
        let user = self.user().await?.clone();
        self.call(create_typing_event::v3::Request::new(user, room(&route.chat)?, state)).await?;
        Ok(())
    }
}
