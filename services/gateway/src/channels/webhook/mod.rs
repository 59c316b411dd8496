//! Standard Webhooks, signed in both directions. A delivery's id is its `webhook-id`.

mod endpoints;

use std::sync::Arc;

use reqwest::header::CONTENT_TYPE;
use resurgo_core::{
    ingress::{ANYONE, Policy},
    limits::KIB,
};
use resurgo_proto::Settlement;
use resurgo_service::{
    clock,
    config::channels::WebhookConfig,
    secrets::{ExposeSecret, SecretString},
};
use serde_json::json;
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP};

pub(super) use self::endpoints::Endpoints;
use super::{
    ChannelError,
    adapter::{Adapter, Failure, Outgoing},
    http::{self, Http},
};

/// The standard's 24 bytes, in base64.
const SHORTEST_SECRET: usize = 32;

pub(super) struct Webhook {
    http: Arc<Http>,
    url: String,
    signer: standardwebhooks::Webhook,
    receiver_dedupes: bool,
}

/// Only a holder of the secret gets this far, so an endpoint that lists nobody admits guests.
pub(super) fn open_by_default(mut policy: Policy) -> Policy {
    if policy.allow_from.is_empty() && policy.owners.is_empty() {
        policy.allow_from.push(ANYONE.to_owned());
    }
    policy
}

impl Webhook {
    pub(super) fn new(
        http: Arc<Http>,
        config: &WebhookConfig,
        secret: &SecretString,
    ) -> Result<Self, ChannelError> {
        let secret = secret.expose_secret();
        let signer = (standardwebhooks::Webhook::new(secret).ok())
            .filter(|_| secret.trim_start_matches("whsec_").len() >= SHORTEST_SECRET)
            .ok_or_else(|| ChannelError::WebhookSecret(config.secret_env.clone()))?;
        Ok(Self {
            http,
            url: config.url.clone(),
            signer,
            receiver_dedupes: config.receiver_dedupes,
        })
    }
}

#[tonic::async_trait]
impl Adapter for Webhook {
    fn settlement(&self) -> Settlement {
        if self.receiver_dedupes { Settlement::ByKey } else { Settlement::None }
    }

    /// A receiver can be tried only by sending it something.
    async fn check(&self) -> Result<String, Failure> {
        Ok("the secret is well-formed; the receiver was not called".to_owned())
    }

    async fn send(&self, message: &Outgoing<'_>) -> Result<(), Failure> {
        let body = json!({
            "type": "reply",
            "timestamp": message.created.timestamp(),
            "data": {
                "chat": message.chat,
                "text": message.text(),
                "in_reply_to": message.reply_to,
            },
        });
        let (id, body) = (format!("msg_{}", message.id), body.to_string());
        let now = clock::now().timestamp().as_second();
        let signature = (self.signer.sign(&id, now, body.as_bytes()))
            .map_err(|error| Failure::refused(error.to_string()))?;
        let request = (self.http.client()?.post(&self.url))
            .header(CONTENT_TYPE, "application/json")
            .header(HEADER_WEBHOOK_ID, id)
            .header(HEADER_WEBHOOK_TIMESTAMP, now)
            .header(HEADER_WEBHOOK_SIGNATURE, signature)
            .body(body);
        let response = http::successful(http::send(request).await?)?;
        // The status has settled it. Reading the body only frees the connection for the next send.
        let _ = http::read(response, 16 * KIB).await;
        Ok(())
    }
}
