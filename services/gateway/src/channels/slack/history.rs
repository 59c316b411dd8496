//! Reads Slack's history: for messages that came while no socket was open, and for sends in doubt.

use resurgo_core::{ingress::Bot, time::Time};
use serde::Deserialize;

use super::{
    Slack,
    message::{self, Message, OVERLAP},
    position::Position,
};
use crate::channels::{
    adapter::{Cause, Failure, Outgoing},
    http::patiently,
    inbox::Inbox,
};

const PAGE_SIZE: &str = "200";
const MOST_PAGES: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    channels: Vec<Conversation>,
    messages: Vec<Message>,
    response_metadata: Continuation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Continuation {
    next_cursor: String,
}

#[derive(Deserialize)]
struct Conversation {
    id: String,
    #[serde(default)]
    is_im: bool,
}

impl Slack {
    /// Adds to `inbox` what was said after `position`, in order within each conversation.
    pub(super) async fn backfill(
        &self,
        inbox: &mut Inbox,
        bot: &Bot,
        position: &mut Position,
    ) -> Result<(), Failure> {
        let all =
            [("types", "public_channel,private_channel,mpim,im"), ("exclude_archived", "true")];
        for chat in self.pages("users.conversations", &all, |_| false).await?.channels {
            let missed = match self.missed(inbox, &chat.id, position.since()).await {
                Err(failure) if failure.is_refusal() => {
                    inbox.warn("cannot read a conversation's history", &failure);
                    continue;
                }
                missed => missed?,
            };
            for arrival in missed.into_iter().filter_map(|m| m.arrival(&chat.id, chat.is_im)) {
                position.add(inbox, bot, arrival).await?;
            }
        }
        Ok(())
    }

    async fn missed(
        &self,
        inbox: &Inbox,
        channel: &str,
        since: Time,
    ) -> Result<Vec<Message>, Failure> {
        let is_new = |ts: &str| message::time(ts) >= since;
        // Without `oldest`, so that the page also shows older threads that have new replies.
        let passed = |page: &Page| page.messages.last().is_none_or(|oldest| !is_new(&oldest.ts));
        let top = self.pages("conversations.history", &[("channel", channel)], passed).await?;
        let mut missed = Vec::new();
        for root in top.messages {
            if root.latest_reply.as_deref().is_some_and(is_new) {
                match self.replies(channel, &root.ts, since).await {
                    Err(failure) if failure.is_refusal() => {
                        inbox.warn("cannot read a thread's history", &failure);
                    }
                    replies => missed.extend(replies?),
                }
            }
            missed.push(root);
        }
        missed.retain(|message| is_new(&message.ts));
        missed.sort_by(|a, b| a.ts.cmp(&b.ts));
        missed.dedup_by(|a, b| a.ts == b.ts);
        Ok(missed)
    }

    pub(super) async fn find_in_history(&self, sent: &Outgoing<'_>) -> Result<bool, Failure> {
        let (id, since) = (sent.id.to_string(), sent.created - OVERLAP);
        let shows = |messages: &[Message]| messages.iter().any(|message| message.is_delivery(&id));
        if !sent.thread.is_empty() && shows(&self.replies(&sent.chat, sent.thread, since).await?) {
            return Ok(true);
        }
        // A reply to a thread that is gone lands in the channel.
        let oldest = message::ts(since);
        let range =
            [("channel", &*sent.chat), ("oldest", &oldest), ("include_all_metadata", "true")];
        let top = self.pages("conversations.history", &range, |page| shows(&page.messages)).await?;
        Ok(shows(&top.messages))
    }

    async fn replies(
        &self,
        channel: &str,
        root: &str,
        since: Time,
    ) -> Result<Vec<Message>, Failure> {
        let oldest = message::ts(since);
        let range = [
            ("channel", channel),
            ("ts", root),
            ("oldest", &oldest),
            ("include_all_metadata", "true"),
        ];
        match self.pages("conversations.replies", &range, |_| false).await {
            Err(failure) if failure.cause == Cause::Reference => Ok(Vec::new()),
            thread => Ok(thread?.messages),
        }
    }

    /// All pages as one, up to the first that is `enough`.
    async fn pages(
        &self,
        method: &str,
        arguments: &[(&str, &str)],
        enough: impl Fn(&Page) -> bool,
    ) -> Result<Page, Failure> {
        let (mut all, mut cursor) = (Page::default(), String::new());
        for _ in 0..MOST_PAGES {
            let arguments = [arguments, &[("limit", PAGE_SIZE), ("cursor", &cursor)]].concat();
            let page: Page = patiently(|| self.call(method, &arguments)).await?;
            let enough = enough(&page);
            all.channels.extend(page.channels);
            all.messages.extend(page.messages);
            cursor = page.response_metadata.next_cursor;
            if enough || cursor.is_empty() {
                return Ok(all);
            }
        }
        tracing::warn!(method, "Slack has more than {MOST_PAGES} pages; the rest is skipped");
        Ok(all)
    }
}
