//! One configured model on one server, and a single attempt to get an answer from it.

use std::{net::IpAddr, pin::pin, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use http_body_util::Full;
use reqwest::{Body, Client, RequestBuilder, Response, Url};
use resurgo_core::{
    limits::{KIB, clip},
    request::Request,
};
use resurgo_proto::ModelResponse;
use resurgo_service::{
    config::{ModelConfig, Provider},
    secrets::{ExposeSecret, Redactor, SecretError, SecretString},
};
use tokio::time::sleep;
use tracing::Instrument;

use super::{
    OnEvent,
    draft::Draft,
    failure::Failure,
    stream::{self, Deadline},
    telemetry::Telemetry,
    wire::{self, Api, Encoder},
};
use crate::outbound;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const ERROR_BODY_BYTES: usize = 16 * KIB;
const REASON_BYTES: usize = 600;

#[derive(Debug, thiserror::Error)]
pub enum ModelSetupError {
    #[error("the model {model} needs an API key: {cause}")]
    Key { model: String, cause: SecretError },
    #[error("the API key of the model {0} holds a line break or control character; copy it again")]
    MalformedKey(String),
    #[error("the base_url of the model {0} is not a URL; write it as https://HOST/PATH")]
    BaseUrl(String),
    #[error("cannot set up HTTPS for the model {model}: {cause}; install the system's CA bundle")]
    Tls { model: String, cause: String },
}

pub(super) struct Endpoint {
    config: ModelConfig,
    api: Api,
    encoder: Encoder,
    client: Client,
    chat_url: Url,
    probe_url: Url,
    redactor: Redactor,
    telemetry: Telemetry,
}

impl Endpoint {
    pub(super) fn new(
        provider: Provider,
        config: &ModelConfig,
        key: Option<SecretString>,
    ) -> Result<Self, ModelSetupError> {
        let model = || config.name.clone();
        let wire = wire::of(provider);
        let api = wire.api(&config.name);
        let base = Url::parse(config.base_url.as_deref().unwrap_or(api.default_base))
            .map_err(|_| ModelSetupError::BaseUrl(model()))?;
        let headers = headers(&api, key.as_ref()).ok_or(ModelSetupError::MalformedKey(model()))?;
        let client = client(&base, headers).map_err(|error| ModelSetupError::Tls {
            model: model(),
            cause: Failure::broken("no trusted certificates", &error).reason,
        })?;
        // A server may echo any of these in an error.
        let in_query = base.query_pairs().map(|(_, value)| value.as_ref().into());
        let address = base.as_str().trim_end_matches('/');
        let in_url = base.password().into_iter().chain([address]).map(SecretString::from);
        Ok(Self {
            config: config.clone(),
            encoder: Encoder::new(wire),
            client,
            chat_url: route(&base, api.prefix, &api.chat_path),
            probe_url: route(&base, api.prefix, &api.probe_path),
            redactor: Redactor::new(key.into_iter().chain(in_query).chain(in_url)),
            telemetry: Telemetry::new(api.provider, &config.name),
            api,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.config.name
    }

    pub(super) fn retry_for(&self) -> Duration {
        self.config.retry_for
    }

    /// A failure's reason as one short line, without secrets.
    pub(super) fn explain(&self, failure: &Failure) -> String {
        let reason = self.redactor.redact(failure.reason.clone());
        clip(&reason, REASON_BYTES).replace(char::is_control, " ")
    }

    pub(super) async fn probe(&self) -> Result<(), Failure> {
        send(self.client.get(self.probe_url.clone()).timeout(PROBE_TIMEOUT)).await.map(drop)
    }

    pub(super) async fn call(
        &self,
        request: &Request<'_>,
        on_event: &mut OnEvent<'_>,
    ) -> Result<ModelResponse, Failure> {
        let attempt = self.telemetry.start();
        let mut draft = Draft::default();
        let result = self.stream(request, &mut draft, on_event).instrument(attempt.span()).await;
        attempt.end(&draft.usage, result.as_ref().err().map(|failure| failure.kind));
        if result.is_err() {
            draft.discard(on_event);
        }
        result
    }

    async fn stream(
        &self,
        request: &Request<'_>,
        draft: &mut Draft,
        on_event: &mut OnEvent<'_>,
    ) -> Result<ModelResponse, Failure> {
        let patience = self.config.progress_timeout;
        let mut deadline = Deadline { timer: pin!(sleep(patience)), patience };
        // The client cannot clone a wrapped body. So it never repeats the request on its own, and
        // frees the bytes once they are written instead of holding them while the model thinks.
        let body = Body::wrap(Full::new(Bytes::from(self.encoder.encode(&self.config, request)?)));
        let post = self.client.post(self.chat_url.clone()).body(body);
        let response = deadline.watch(send(post)).await??;
        let mut reader = self.encoder.wire().reader();
        let events = stream::events(response, self.api.framing);
        stream::read(events, &mut *reader, draft, &mut deadline, on_event).await?;
        let response = draft.settle(reader.blocks(draft)?, request, on_event)?;
        Ok(ModelResponse { model: self.config.name.clone(), ..response })
    }
}

/// Sends a request, and turns any status but success into a failure.
async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let unreachable =
        |error: reqwest::Error| Failure::broken("cannot reach its server", &error.without_url());
    let mut response = request.send().await.map_err(unreachable)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    while body.len() < ERROR_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let body = String::from_utf8_lossy(&body);
    Err(Failure::from_response(response.status(), response.headers(), &body))
}

/// `None` if the key cannot stand in a header.
fn headers(api: &Api, key: Option<&SecretString>) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for (name, value) in api.headers {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(key) = key {
        let scheme = if api.key_header == header::AUTHORIZATION { "Bearer " } else { "" };
        let mut value = HeaderValue::try_from(format!("{scheme}{}", key.expose_secret())).ok()?;
        value.set_sensitive(true);
        headers.insert(api.key_header, value);
    }
    Some(headers)
}

fn client(base: &Url, headers: HeaderMap) -> reqwest::Result<Client> {
    let mut builder = outbound::http_client()
        .default_headers(headers)
        .connect_timeout(CONNECT_TIMEOUT)
        // A crash resets the connections. Closed ones would hold their ports for a minute, and the
        // kernel's search for others would be most of a large recovery.
        .tcp_linger(Duration::ZERO)
        // HTTP/2 would queue every call behind one connection's stream limit.
        .http1_only();
    if base.scheme() != "https" {
        // Reading the system's certificates would be most of a gateway's start-up time.
        builder = builder.tls_certs_only([]);
    }
    let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    builder.build()
}

/// `base` may end in the API's prefix or not, and keeps its query.
fn route(base: &Url, prefix: &str, path: &str) -> Url {
    let root = base.path().trim_end_matches('/');
    let root = root.strip_suffix(prefix).unwrap_or(root);
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let query = [base.query().unwrap_or_default(), query].join("&");
    let mut url = base.clone();
    url.set_path(&format!("{root}{prefix}{path}"));
    url.set_query(Some(query.trim_matches('&')).filter(|query| !query.is_empty()));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_works_with_or_without_its_prefix_and_keeps_its_query() {
        let url = |base: &str, path| route(&base.parse().unwrap(), "/v1", path).to_string();
        for base in ["http://host/x", "http://host/x/", "http://host/x/v1", "http://host/x/v1/"] {
            assert_eq!(url(base, "/messages"), "http://host/x/v1/messages");
        }
        assert_eq!(url("http://host?a=1", "/m?alt=sse"), "http://host/v1/m?a=1&alt=sse");
    }
}
