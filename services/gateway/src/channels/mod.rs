//! The edges of the chat channels: receiving from platforms, and sending to them.
//!
//! The coordinator keeps the leases, the cursors and the outbox, and decides every retry. An
//! adapter only translates, and says truthfully what became of each request.

mod account;
mod adapter;
mod health;
mod http;
mod inbox;
mod matrix;
mod metrics;
mod receiver;
mod slack;
mod telegram;
mod typing;
mod webhook;

use std::{collections::BTreeMap, sync::Arc};

use axum::Router;
use futures::future::join_all;
use resurgo_core::{ingress::Policy, time::whole_millis};
use resurgo_proto::{self as proto, Lease, Platform, Route, SendReport};
use resurgo_service::{
    config::{ChannelsConfig, channels::ReplyMode},
    secrets::{self, Redactor, SecretError},
};

pub(crate) use self::typing::Typing;
use self::{
    account::Account,
    adapter::{Adapter, Failure},
    http::Http,
    matrix::Matrix,
    receiver::Receiver,
    slack::Slack,
    telegram::Telegram,
    webhook::Webhook,
};
use crate::link::Link;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("channel {account}: {cause}")]
    Secret { account: String, cause: SecretError },
    #[error("the webhook secret in {0} is unfit; make one with `openssl rand -base64 32`")]
    WebhookSecret(String),
}

/// What `doctor` shows of an account: who the bot is, or what is wrong.
#[derive(Debug)]
pub(crate) struct Check {
    pub(crate) account: String,
    pub(crate) result: Result<String, String>,
}

/// Every configured account. Dropping it stops their receivers.
pub(crate) struct Channels {
    accounts: BTreeMap<String, Arc<Account>>,
    receivers: BTreeMap<String, Receiver>,
    endpoints: webhook::Endpoints,
}

/// The access keys of any channel's table.
macro_rules! policy {
    ($platform:ident, $account:expr, $config:expr) => {
        Policy {
            platform: Platform::$platform,
            account: $account.into(),
            allow_from: $config.allow_from.clone(),
            owners: $config.owners.clone(),
            reply_mode: match $config.reply_mode {
                ReplyMode::Auto => proto::ReplyMode::Auto,
                ReplyMode::MessageTool => proto::ReplyMode::MessageTool,
            },
        }
    };
}

impl Channels {
    /// Reads the secrets and touches no network. Needs a Tokio runtime.
    pub(crate) fn new(config: &ChannelsConfig, link: &Link) -> Result<Self, ChannelError> {
        let http = Arc::new(Http::new(config.timeout));
        let redactor = Redactor::new(config.secret_variables().flat_map(secrets::from_env));
        let secret = |account: &str, variable: &str| {
            secrets::from_env(variable)
                .map_err(|cause| ChannelError::Secret { account: account.into(), cause })
        };
        let mut accounts = BTreeMap::new();
        let mut add = |policy: Policy, adapter: Arc<dyn Adapter>| {
            let name = policy.account.clone();
            let account = Account::new(policy, adapter, link.clone(), redactor.clone(), &http);
            accounts.entry(name).or_insert(Arc::new(account)).clone()
        };

        let mut leased = Vec::new();
        if let Some(config) = &config.telegram {
            let token = secret("telegram", &config.token_env)?;
            let adapter = Telegram::new(http.clone(), &config.api_url, token);
            leased.push(add(policy!(Telegram, "telegram", config), Arc::new(adapter)));
        }
        if let Some(config) = &config.slack {
            let token = secret("slack", &config.token_env)?;
            let app_token = secret("slack", &config.app_token_env)?;
            let adapter = Slack::new(http.clone(), &config.api_url, token, app_token);
            leased.push(add(policy!(Slack, "slack", config), Arc::new(adapter)));
        }
        if let Some(config) = &config.matrix {
            let token = secret("matrix", &config.token_env)?;
            let adapter = Matrix::new(http.clone(), &config.api_url, token);
            leased.push(add(policy!(Matrix, "matrix", config), Arc::new(adapter)));
        }
        let mut endpoints = webhook::Endpoints::default();
        for (name, config) in &config.webhook {
            let policy = policy!(Webhook, format!("webhook:{name}"), config);
            let secret = secret(&policy.account, &config.secret_env)?;
            let adapter = Arc::new(Webhook::new(http.clone(), config, &secret)?);
            endpoints.insert(name, add(webhook::open_by_default(policy), adapter.clone()), adapter);
        }

        let spawn = |account: Arc<Account>| (account.name().to_owned(), Receiver::spawn(account));
        Ok(Self { accounts, receivers: leased.into_iter().map(spawn).collect(), endpoints })
    }

    pub(crate) fn accounts(&self) -> Vec<proto::Account> {
        let describe = |(name, account): (&String, &Arc<Account>)| proto::Account {
            name: name.clone(),
            settlement: account.adapter.settlement().into(),
            window_ms: whole_millis(adapter::SETTLEMENT_WINDOW),
        };
        self.accounts.iter().map(describe).collect()
    }

    /// Starts or stops the account's receiver. Each new stream brings the same lease again.
    pub(crate) fn lease(&self, lease: Lease) {
        if let Some(account) = self.accounts.get(&lease.account) {
            if lease.held { account.health.repeat() } else { account.health.forget() }
        }
        if let Some(receiver) = self.receivers.get(&lease.account) {
            receiver.lease(lease);
        }
    }

    /// While `false`, nothing connects to a platform to receive. Sends and webhooks go on.
    pub(crate) fn set_inbound(&self, on: bool) {
        self.receivers.values().for_each(|receiver| receiver.set_inbound(on));
    }

    /// Forgets every lease, because the boot that held them is over.
    pub(crate) fn release_all(&self) {
        self.receivers.values().for_each(Receiver::release);
    }

    /// Tries a send once, or with `verify` looks for an earlier try. A look that fails is
    /// `NOT_SENT`: it says nothing of the earlier try, and is worth repeating.
    pub(crate) async fn send(&self, send: &proto::Send) -> SendReport {
        let account = send.route.as_ref().and_then(|route| self.accounts.get(&route.account));
        let result = match account {
            Some(account) => account.deliver(send).await,
            None => Err(Failure::not_sent("this gateway does not have that channel account")),
        };
        let mut report =
            SendReport { delivery: send.delivery, epoch: send.epoch, ..SendReport::default() };
        match result {
            Ok(()) => report.set_outcome(proto::SendOutcome::Delivered),
            Err(failure) => {
                report.set_outcome(failure.outcome);
                report.retry_after_ms = whole_millis(failure.wait);
                report.detail = failure.detail;
            }
        }
        report
    }

    /// Shows that the agent is at work, until the guard is dropped.
    pub(crate) fn typing(&self, route: &Route) -> Typing {
        Typing::start(self.accounts.get(&route.account).map(|account| &account.adapter), route)
    }

    /// `POST /webhooks/{name}`. It checks signatures, so it needs no bearer token.
    pub(crate) fn router(&self) -> Router {
        self.endpoints.clone().router()
    }

    /// Asks each platform whether it accepts the account's tokens. Sends no message.
    pub(crate) async fn check(&self) -> Vec<Check> {
        join_all(self.accounts.values().map(async |account| Check {
            account: account.name().to_owned(),
            result: account.adapter.check().await.map_err(|failure| account.explain(&failure)),
        }))
        .await
    }
}
