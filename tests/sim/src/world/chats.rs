//! Chat platforms, and a gateway's polls and sends. Each platform settles a send in its own way.

use std::sync::Arc;

use resurgo_core::{
    ids::DeliveryId,
    ingress::{Bot, Inbound, Policy},
};
use resurgo_proto::{
    Account, Admit, Cursor, Ingest, Lease, Platform, ReplyMode, Send, SendOutcome, SendReport,
    Settlement, command::Body,
};

use super::{Act, Fault, Millis, Pid, SECOND, World, gateway::Hold};
use crate::ledger::Accepted;

/// For how long a platform promises to know a key, or to have a message in its history.
const WINDOW: Millis = 300 * SECOND;
/// It keeps its promise with room for the pauses and clock jumps of a run.
const MEMORY: Millis = 2 * WINDOW;
const HISTORY_LAG: Millis = 400;

pub(crate) struct ChatPlatform {
    pub(super) account: Account,
    policy: Policy,
    /// All that people have written, as the gateway admits it. A cursor is a position in it.
    pub(super) messages: Vec<Admit>,
    pub(super) acknowledged: usize,
    pub(crate) posts: Vec<Post>,
}

pub(crate) struct Post {
    pub(super) delivery: DeliveryId,
    at: Millis,
    #[cfg_attr(not(test), expect(dead_code, reason = "scenarios read it"))]
    pub(crate) text: String,
}

pub(super) struct Poll {
    epoch: u64,
    position: usize,
    busy: bool,
}

impl World {
    /// Gateways that start from now on have its account.
    pub(crate) fn add_platform(&mut self, settlement: Settlement, reply_mode: ReplyMode) {
        let (platform, name) = match settlement {
            Settlement::ByKey => (Platform::Matrix, "matrix"),
            Settlement::ByHistory => (Platform::Slack, "slack"),
            _ => (Platform::Telegram, "telegram"),
        };
        let (settlement, window_ms) = (settlement.into(), WINDOW.cast_signed());
        let account = Account { name: name.to_owned(), settlement, window_ms };
        let (allow_from, owners) = (vec!["guest".to_owned()], vec!["owner".to_owned()]);
        let policy = Policy { platform, account: name.to_owned(), allow_from, owners, reply_mode };
        let (messages, posts) = Default::default();
        self.platforms.push(ChatPlatform { account, policy, messages, acknowledged: 0, posts });
    }

    /// `sender` is `owner`, `guest` or a stranger. Without a `command`, the text is the plan's tag.
    pub(crate) fn write_in_chat(
        &mut self,
        index: usize,
        sender: &str,
        command: Option<&str>,
        plan: Vec<Act>,
    ) {
        let text = command.map_or_else(|| self.next_tag(), str::to_owned);
        let platform = &mut self.platforms[index];
        let id = platform.messages.len().to_string();
        let (sender, chat, message_id) = (sender.to_owned(), sender.to_owned(), id.clone());
        let message =
            Inbound { id, sender, chat, message_id, direct: true, text, ..Default::default() };
        let Some(admit) = platform.policy.admit(&Bot::default(), message) else { return };
        platform.messages.push(admit.clone());
        self.new_errand(plan, Arc::new(admit.claim.unwrap_or_default()));
        for pid in self.gateways() {
            self.soon(pid, move |world| world.poll(pid, index));
        }
    }

    fn platform_of(&self, account: &str) -> usize {
        let index = self.platforms.iter().position(|platform| platform.account.name == account);
        index.expect("only the accounts that gateways have are leased")
    }

    pub(super) fn on_lease(&mut self, pid: Pid, Lease { account, epoch, held, cursor }: Lease) {
        let index = self.platform_of(&account);
        let polls = &mut self.gateway(pid).polls;
        if !held {
            polls.remove(&account);
        } else if polls.get(&account).is_none_or(|poll| poll.epoch != epoch) {
            let position = cursor.and_then(|cursor| cursor.position.parse().ok()).unwrap_or(0);
            polls.insert(account, Poll { epoch, position, busy: false });
            self.soon(pid, move |world| world.poll(pid, index));
        }
    }

    pub(super) fn on_breaker(&mut self, pid: Pid, tripped: bool) {
        if tripped {
            self.reach("the breaker tripped");
        }
        if std::mem::replace(&mut self.gateway(pid).breaker_tripped, tripped) {
            (0..self.platforms.len()).for_each(|index| self.poll(pid, index));
        }
    }

    fn poll(&mut self, pid: Pid, index: usize) {
        let platform = &self.platforms[index];
        let (account, end) = (platform.account.name.clone(), platform.messages.len());
        let gateway = self.gateway(pid);
        let poll = gateway.polls.get_mut(&account).filter(|_| !gateway.breaker_tripped);
        let Some(poll) = poll.filter(|poll| !poll.busy) else { return };
        let Poll { epoch, position, .. } = *poll;
        poll.busy = position < end;
        self.acknowledge(index, position);
        if position == end {
            return;
        }
        let start = if self.strikes(Fault::PlatformReplays, 4) { position / 2 } else { position };
        let messages = self.platforms[index].messages[start..].to_vec();
        let cursor = Some(Cursor { identity: String::new(), position: end.to_string() });
        let ingest = Ingest { account: account.clone(), epoch, messages, cursor };
        self.call(pid, Body::Ingest(ingest), move |world, outcome| {
            let poll = world.gateway(pid).polls.get_mut(&account);
            if let Some(poll) = poll.filter(|poll| poll.epoch == epoch && outcome.is_ok()) {
                (poll.position, poll.busy) = (end, false);
                world.poll(pid, index);
            }
        });
    }

    /// To poll from a position tells the platform that all before it has been taken.
    fn acknowledge(&mut self, index: usize, position: usize) {
        let platform = &mut self.platforms[index];
        let taken = platform.messages.get(platform.acknowledged..position).unwrap_or_default();
        self.ledger.accepted.extend(taken.iter().map(|admit| Accepted {
            session: admit.session.clone(),
            text: admit.input.as_ref().map(|input| input.text.clone()).unwrap_or_default(),
            ..Accepted::default()
        }));
        platform.acknowledged = platform.acknowledged.max(position);
    }

    pub(super) fn start_send(&mut self, pid: Pid, send: Send, hold: Hold) {
        self.tempt_fate(pid);
        self.soon(pid, move |world| {
            if hold.is_lost() {
                return;
            }
            let outcome = world.ask_platform(&send).into();
            let Send { delivery, epoch, .. } = send;
            let report = SendReport { delivery, epoch, outcome, ..SendReport::default() };
            world.tempt_fate(pid);
            let lasts = world.dice.pick([2, 2, 300]);
            world.after(lasts, pid, move |world| {
                if !hold.is_lost() {
                    world.tell(pid, Body::SendReport(report));
                }
            });
        });
    }

    fn ask_platform(&mut self, send: &Send) -> SendOutcome {
        let index = self.platform_of(send.route.as_ref().map_or("", |route| &route.account));
        let (delivery, now) = (DeliveryId(send.delivery), self.agenda.now());
        let platform = &self.platforms[index];
        let earlier = platform.posts.iter().rfind(|post| post.delivery == delivery);
        let age = earlier.map(|post| now - post.at).filter(|age| *age < MEMORY);
        let is_repeat = platform.account.settlement() == Settlement::ByKey && age.is_some();

        if self.strikes(Fault::PlatformDown, 4) {
            return SendOutcome::NotSent;
        }
        if send.verify {
            self.reach("a send was looked for in the history");
            let found = age.is_some_and(|age| age >= HISTORY_LAG);
            return if found { SendOutcome::Delivered } else { SendOutcome::InDoubt };
        }
        if self.strikes(Fault::SendRefused, 8) {
            return SendOutcome::Refused;
        }
        if self.strikes(Fault::SendLost, 5) {
            return SendOutcome::InDoubt;
        }
        if is_repeat {
            self.reach("a send was repeated under its key");
        } else {
            let text = send.chunk.as_ref().map(|chunk| chunk.plain.clone()).unwrap_or_default();
            note!(self, "the chat shows {delivery}: {text:?}");
            self.platforms[index].posts.push(Post { delivery, at: now, text });
        }
        let unanswered = self.strikes(Fault::SendUnanswered, 5);
        if unanswered { SendOutcome::InDoubt } else { SendOutcome::Delivered }
    }
}
