//! What handlers take from a request. The token is checked before the body is read.

use std::{error::Error, time::Duration};

use axum::{
    body::to_bytes,
    extract::{FromRequest, FromRequestParts, Request},
};
use bytes::Bytes;
use http::{HeaderMap, request::Parts};
use http_body_util::LengthLimitError;
use resurgo_core::{
    limits::{MIB, REQUEST_BYTES},
    refusal::Refused,
};
use resurgo_proto::Role;
use resurgo_service::auth::TokenRole;
use tokio::time::timeout;

use super::{Problem, Web};
use crate::api::{CHAT_TOKENS, Caller, role_of};

const BODY_PATIENCE: Duration = Duration::from_mins(2);

/// A caller with the chat or the admin token.
pub(super) struct Client {
    pub(super) role: Role,
    pub(super) headers: HeaderMap,
}

/// A caller with the admin token.
pub(super) struct Operator(pub(super) HeaderMap);

/// A whole request body.
pub(super) struct Body(pub(super) Bytes);

impl Client {
    pub(super) fn caller(&self) -> Caller<'_> {
        let traceparent = self.headers.get("traceparent").and_then(|value| value.to_str().ok());
        Caller { role: self.role, traceparent }
    }

    /// Empty if it is missing.
    pub(super) fn header(&self, name: &str) -> Result<&str, Refused> {
        let value = self.headers.get(name).map(|value| value.as_bytes()).unwrap_or_default();
        str::from_utf8(value).map_err(|_| Refused::invalid(format!("send {name} as UTF-8")))
    }
}

impl FromRequestParts<Web> for Client {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let role = role_of(web.tokens.authorize(&parts.headers, CHAT_TOKENS)?);
        Ok(Self { role, headers: std::mem::take(&mut parts.headers) })
    }
}

impl FromRequestParts<Web> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        web.tokens.authorize(&parts.headers, &[TokenRole::Admin])?;
        Ok(Self(std::mem::take(&mut parts.headers)))
    }
}

impl FromRequest<Web> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Web) -> Result<Self, Problem> {
        let refused = match timeout(BODY_PATIENCE, to_bytes(request.into_body(), REQUEST_BYTES))
            .await
        {
            Ok(Ok(body)) => return Ok(Self(body)),
            Ok(Err(error)) if error.source().is_some_and(|it| it.is::<LengthLimitError>()) => {
                let limit = REQUEST_BYTES / MIB;
                Refused::over_limit(format!(
                    "the body is over the limit of {limit} MiB; shorten it"
                ))
            }
            Ok(Err(_)) | Err(_) => Refused::invalid("the body did not arrive whole; send it again"),
        };
        Err(refused.into())
    }
}

pub(super) fn malformed(error: serde_json::Error) -> Refused {
    // The error can quote a whole value.
    Refused::invalid(format!("the body is not the JSON of this call: {:.400}", error.to_string()))
}
