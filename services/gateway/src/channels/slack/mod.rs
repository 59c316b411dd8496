//! Slack: events over Socket Mode, and the Web API for the rest. Each send carries its id as
//! metadata, so a send in doubt can be found in the history.

mod history;
mod message;
mod position;
mod socket;

use std::{sync::Arc, time::Duration};

use reqwest::{RequestBuilder, Response, Url};
use resurgo_core::{
    ingress::Bot,
    notices::{SLACK_COMMAND_HINT, names_a_command},
};
use resurgo_proto::{Route, Settlement};
use resurgo_service::secrets::{ExposeSecret, SecretString};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::{
    adapter::{Adapter, Cause, Failure, Outgoing},
    http::{self, Http},
    inbox::Inbox,
};

/// Bots have no typing indicator, so this reaction stands on the message that is being answered.
const AT_WORK: &str = "eyes";

pub(super) struct Slack {
    http: Arc<Http>,
    url: String,
    token: SecretString,
    app_token: SecretString,
}

impl Slack {
    pub(super) fn new(
        http: Arc<Http>,
        url: &str,
        token: SecretString,
        app_token: SecretString,
    ) -> Self {
        Self { http, url: url.trim_end_matches('/').to_owned(), token, app_token }
    }

    fn request(&self, method: &str, token: &SecretString) -> Result<RequestBuilder, Failure> {
        let url = format!("{}/{method}", self.url);
        Ok(self.http.client()?.post(url).bearer_auth(token.expose_secret()))
    }

    /// Every method takes a form; only some take JSON.
    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let given: Vec<_> = arguments.iter().filter(|(_, value)| !value.is_empty()).collect();
        answer(self.request(method, &self.token)?.form(&given)).await
    }

    async fn bot(&self) -> Result<Bot, Failure> {
        #[derive(Deserialize)]
        struct Identity {
            team_id: String,
            user_id: String,
        }

        let me: Identity = self.call("auth.test", &[]).await?;
        let identity = format!("{}:{}", me.team_id, me.user_id);
        Ok(Bot { identity, handle: format!("<@{}>", me.user_id), display_name: String::new() })
    }

    /// Anyone in a chat can share a link as a file, and the token must not follow it elsewhere.
    fn is_own(&self, url: &Url) -> bool {
        let at_slack = url.scheme() == "https"
            && url.host_str().is_some_and(|host| host.ends_with(".slack.com"));
        at_slack || Url::parse(&self.url).is_ok_and(|api| api.origin() == url.origin())
    }
}

async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Verdict {
        ok: bool,
        #[serde(default)]
        error: String,
        needed: Option<String>,
    }

    let body = http::body(http::successful(http::send(request).await?)?).await?;
    match http::parse(&body)? {
        Verdict { ok: true, .. } => http::parse(&body),
        Verdict { error, needed: Some(scope), .. } => {
            Err(Failure::refused(format!("{error}; give the app the scope {scope}")))
        }
        Verdict { error, .. } => Err(classify(error)),
    }
}

/// Slack reports most errors with HTTP 200.
fn classify(error: String) -> Failure {
    match error.as_str() {
        // These may follow a partial success.
        "fatal_error" | "internal_error" => Failure::in_doubt(error),
        "ratelimited" | "rate_limited" => Failure::not_sent(error).because(Cause::RateLimit),
        "service_unavailable" | "request_timeout" | "team_added_to_org" => Failure::not_sent(error),
        "invalid_auth"
        | "not_authed"
        | "token_revoked"
        | "token_expired"
        | "account_inactive"
        | "not_allowed_token_type" => {
            Failure::not_sent(format!("{error}; check the bot token and the app token"))
        }
        "thread_not_found"
        | "cannot_reply_to_message"
        | "invalid_thread_ts"
        | "restricted_action_non_threadable_channel"
        | "restricted_action_thread_locked" => Failure::refused(error).because(Cause::Reference),
        "invalid_blocks" | "no_text" => Failure::refused(error).because(Cause::Markup),
        _ => Failure::refused(error),
    }
}

#[tonic::async_trait]
impl Adapter for Slack {
    fn settlement(&self) -> Settlement {
        Settlement::ByHistory
    }

    async fn check(&self) -> Result<String, Failure> {
        let (bot, _) = tokio::try_join!(self.bot(), self.socket_url())?;
        Ok(bot.handle)
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<(), Failure> {
        let payload = json!({ "delivery": message.id.to_string() });
        let metadata =
            json!({ "event_type": "resurgo_reply", "event_payload": payload }).to_string();
        let mut text = message.text().to_owned();
        if names_a_command(&message.chunk.plain) {
            text.extend(["\n\n", SLACK_COMMAND_HINT]);
        }
        let arguments = [
            ("channel", message.chat.as_str()),
            ("thread_ts", message.thread),
            ("text", &text),
            ("mrkdwn", if message.plain { "false" } else { "true" }),
            // A preview would fetch any address that the agent was tricked into writing.
            ("unfurl_links", "false"),
            ("unfurl_media", "false"),
            ("metadata", &metadata),
        ];
        self.call::<IgnoredAny>("chat.postMessage", &arguments).await.map(drop)
    }

    async fn find(&self, message: &Outgoing<'_>) -> Result<bool, Failure> {
        self.find_in_history(message).await
    }

    async fn receive(&self, inbox: &mut Inbox) -> Result<(), Failure> {
        self.listen(inbox).await
    }

    async fn download(&self, file: &str) -> Result<Response, Failure> {
        let url = (Url::parse(file).ok().filter(|url| self.is_own(url)))
            .ok_or_else(|| Failure::refused("the file is not kept at Slack"))?;
        http::send(self.http.client()?.get(url).bearer_auth(self.token.expose_secret())).await
    }

    /// A reaction stays until it is removed.
    fn typing_interval(&self) -> Option<Duration> {
        Some(Duration::from_hours(24))
    }

    async fn typing(&self, route: &Route, on: bool) -> Result<(), Failure> {
        if !route.message_id.is_empty() {
            let method = if on { "reactions.add" } else { "reactions.remove" };
            let arguments =
                [("channel", &*route.chat), ("timestamp", &route.message_id), ("name", AT_WORK)];
            self.call::<IgnoredAny>(method, &arguments).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_no_thread_can_take_goes_to_the_channel() {
        let cause = |error: &str| classify(format!("restricted_action_{error}")).cause;
        assert_eq!(cause("non_threadable_channel"), Cause::Reference);
        assert_eq!(cause("thread_locked"), Cause::Reference);
        assert_eq!(cause("read_only_channel"), Cause::Other);
    }
}
