//! What all fake platforms share: the ledger of what happened, and the faults that are due.

use std::{collections::BTreeSet, future::pending, time::Duration};

use axum::{
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use resurgo_service::clock;
use tokio::{sync::watch, time::timeout};

use super::{Chat, Said};

const PATIENCE: Duration = Duration::from_secs(45);

/// The requests that a fault can strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Send,
    SendTo(Chat),
    /// A poll, or the opening of a socket.
    Receive,
    History,
    /// Only on Slack: the history of one thread.
    Thread,
    Download,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// 429, with a wait in seconds.
    RateLimit(u64),
    /// 503.
    Unavailable,
    /// 403, or the platform's own way to say that the bot may not write there.
    Refuse,
    /// Refuses a message with markup, and takes it as plain text.
    RefuseMarkup,
    /// Only on Telegram: the group has become this one.
    MovedTo(Chat),
    /// 409.
    Conflict,
    /// Does nothing, and never answers.
    Hang,
    /// Takes the message only at [`Stage::heal`].
    Delay,
    /// Shows the message, then closes the connection.
    AcceptThenReset,
    /// Shows the message, and never answers.
    AcceptAndWithhold,
}

#[derive(Clone, Debug)]
pub struct Record {
    /// Counts from 1. A redelivery has the number of the original.
    pub number: usize,
    pub said: Said,
    pub time_ms: i64,
    pub redelivery: bool,
    pub served: bool,
    /// Slack takes no acknowledgement for what is read from its history.
    pub acknowledged: bool,
}

/// A message from the bot, as a person sees it.
#[derive(Clone, Debug)]
pub struct Visible {
    pub chat: Chat,
    pub thread: Option<usize>,
    /// Without HTML tags and entities.
    pub text: String,
    pub formatted: bool,
    /// The idempotency key or the metadata that came with it.
    pub key: String,
    pub time_ms: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub inbound: Vec<Record>,
    pub visible: Vec<Visible>,
    /// Requests to send, whatever became of them.
    pub send_requests: usize,
    /// Where the indicator is on. On Telegram it stays until the bot's next message.
    pub typing: BTreeSet<Chat>,
    /// The polls that wait, or the sockets that are open.
    pub listeners: usize,
    /// Polls that began while another was waiting.
    pub overlaps: usize,
    /// Requests that the real platform would refuse, or that a careful client would not make.
    pub violations: Vec<String>,
    pub(super) deleted: BTreeSet<usize>,
    /// Only on Matrix: each token starts with this, and those of an earlier era are refused.
    pub(super) era: usize,
    keys: BTreeSet<String>,
    faults: Vec<(Call, Fault, usize)>,
}

impl Ledger {
    pub fn texts(&self, chat: Chat) -> Vec<&str> {
        self.visible.iter().filter(|seen| seen.chat == chat).map(|seen| &*seen.text).collect()
    }

    pub fn all_acknowledged(&self) -> bool {
        self.inbound.iter().all(|record| record.acknowledged)
    }

    pub(super) fn original(&self, number: usize) -> Option<&Record> {
        self.inbound.get(number.checked_sub(1)?).filter(|_| !self.deleted.contains(&number))
    }
}

#[derive(Default)]
pub struct Stage {
    ledger: watch::Sender<Ledger>,
}

impl Stage {
    /// Returns the message's number. Before a bot's first connection, Slack and Matrix messages
    /// are history: wait for [`Stage::listening`] first.
    pub fn say(&self, said: Said) -> usize {
        let time_ms = (clock::now() - said.age).0;
        self.change(|ledger| {
            let (number, redelivery, served, acknowledged) =
                (ledger.inbound.len() + 1, false, false, false);
            ledger.inbound.push(Record { number, said, time_ms, redelivery, served, acknowledged });
            number
        })
    }

    /// Delivers a message again, under the same id.
    pub fn redeliver(&self, number: usize) {
        self.change(|ledger| {
            let record = ledger.inbound[number - 1].clone();
            let again = Record { redelivery: true, served: false, acknowledged: false, ..record };
            ledger.inbound.push(again);
        });
    }

    /// Nothing can refer to the message from now on.
    pub fn delete(&self, number: usize) {
        self.change(|ledger| ledger.deleted.insert(number));
    }

    pub fn forget_sync_tokens(&self) {
        self.change(|ledger| ledger.era += 1);
    }

    /// Strikes the next `times` such calls. `usize::MAX` lasts until [`Stage::heal`].
    pub fn fail(&self, call: Call, fault: Fault, times: usize) {
        self.change(|ledger| ledger.faults.push((call, fault, times)));
    }

    pub fn heal(&self) {
        self.change(|ledger| ledger.faults.clear());
    }

    pub fn ledger(&self) -> Ledger {
        self.read(Ledger::clone)
    }

    /// The ledger once `condition` holds. Panics if it does not soon, or at any violation.
    pub async fn until(&self, what: &str, condition: impl Fn(&Ledger) -> bool) -> Ledger {
        let met = self.wait(PATIENCE, |it| condition(it) || !it.violations.is_empty()).await;
        let ledger = self.ledger();
        assert!(ledger.violations.is_empty(), "the platform was misused: {:?}", ledger.violations);
        assert!(met, "gave up waiting for {what}: {ledger:#?}");
        ledger
    }

    /// Waits until a gateway is there to hear the next message.
    pub async fn listening(&self) {
        self.until("a listener", |ledger| ledger.listeners > 0).await;
    }

    pub(super) async fn wait(
        &self,
        longest: Duration,
        condition: impl Fn(&Ledger) -> bool,
    ) -> bool {
        timeout(longest, self.when(condition)).await.is_ok()
    }

    pub(super) async fn when(&self, condition: impl Fn(&Ledger) -> bool) {
        let _ = self.ledger.subscribe().wait_for(condition).await;
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        read(&self.ledger.borrow())
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut result = None;
        self.ledger.send_modify(|ledger| result = Some(change(ledger)));
        result.expect("the change ran")
    }

    pub(super) fn violation(&self, what: impl Into<String>) {
        self.change(|ledger| ledger.violations.push(what.into()));
    }

    pub(super) fn set_typing(&self, chat: Chat, on: bool) {
        self.change(|it| if on { it.typing.insert(chat) } else { it.typing.remove(&chat) });
    }

    /// Counts a listener until the guard is dropped.
    pub(super) fn listener(&self) -> Listener<'_> {
        self.change(|ledger| ledger.listeners += 1);
        Listener(self)
    }

    pub(super) fn is_due(ledger: &Ledger, call: Call) -> bool {
        ledger.faults.iter().any(|(struck, _, times)| *struck == call && *times > 0)
    }

    fn take_fault(&self, strikes: impl Fn(Call, Fault) -> bool) -> Option<Fault> {
        self.change(|ledger| {
            let mut due = ledger.faults.iter_mut().filter(|(.., times)| *times > 0);
            let (_, fault, times) = due.find(|(call, fault, _)| strikes(*call, *fault))?;
            *times -= 1;
            Some(*fault)
        })
    }

    /// The answer to a call other than a send, if a fault strikes it.
    pub(super) async fn strike(&self, call: Call, word: Wording) -> Option<Response> {
        Some(act_out(self.take_fault(|struck, _| struck == call)?, word).await)
    }

    /// Shows a valid message, unless a fault strikes. With `dedupe`, a known key shows nothing.
    pub(super) async fn post(
        &self,
        message: Visible,
        dedupe: bool,
        word: Wording,
    ) -> Option<Response> {
        let mut fault = self.take_fault(|call, fault| {
            [Call::Send, Call::SendTo(message.chat)].contains(&call)
                && (fault != Fault::RefuseMarkup || message.formatted)
        });
        self.change(|ledger| ledger.send_requests += 1);
        if fault.take_if(|fault| *fault == Fault::Delay).is_some() {
            self.when(|ledger| ledger.faults.is_empty()).await;
        }
        self.change(|ledger| {
            let accepted =
                matches!(fault, None | Some(Fault::AcceptThenReset | Fault::AcceptAndWithhold));
            if accepted && (!dedupe || ledger.keys.insert(message.key.clone())) {
                ledger.visible.push(message);
            }
        });
        Some(act_out(fault?, word).await)
    }
}

/// Puts a fault's status into the platform's own kind of answer.
pub(super) type Wording = fn(Fault, StatusCode) -> Response;

async fn act_out(fault: Fault, word: Wording) -> Response {
    match fault {
        Fault::RateLimit(seconds) => {
            ([(RETRY_AFTER, seconds)], word(fault, StatusCode::TOO_MANY_REQUESTS)).into_response()
        }
        Fault::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "<h1>Down</h1>").into_response(),
        Fault::Refuse => word(fault, StatusCode::FORBIDDEN),
        Fault::RefuseMarkup | Fault::MovedTo(_) => word(fault, StatusCode::BAD_REQUEST),
        Fault::Conflict => word(fault, StatusCode::CONFLICT),
        Fault::Hang | Fault::Delay | Fault::AcceptAndWithhold => pending().await,
        // Ends the connection's task, and with it the connection, without a panic message.
        Fault::AcceptThenReset => std::panic::resume_unwind(Box::new(())),
    }
}

pub(super) struct Listener<'a>(&'a Stage);

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.0.change(|ledger| ledger.listeners -= 1);
    }
}
