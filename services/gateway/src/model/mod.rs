//! Model calls: one streamed answer from the configured model, its retries or its fallbacks.

mod draft;
mod endpoint;
mod failure;
mod offline;
mod retry;
mod stream;
mod telemetry;
#[cfg(test)]
mod tests;
mod wire;

use std::iter;

use futures::future::join_all;
use resurgo_core::request::Request;
use resurgo_proto::ModelResponse;
use resurgo_service::config::ModelConfig;

pub(crate) use self::endpoint::ModelSetupError;
use self::{endpoint::Endpoint, failure::Kind, retry::Retries};

/// What watchers see of an answer before it is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Streamed<'a> {
    Delta(&'a str),
    /// The deltas so far belong to an attempt that failed.
    Discard,
}

/// Why there is no answer, in words for the user. It never holds a key or a server's address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ModelError {
    /// A shorter history may succeed.
    #[error("{0}")]
    ContextOverflow(String),
    #[error("{0}")]
    Failed(String),
}

/// Whether one configured model's server answers and accepts the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ModelCheck {
    pub(crate) name: String,
    pub(crate) result: Result<(), String>,
}

type OnEvent<'a> = dyn FnMut(Streamed<'_>) + Send + 'a;

/// The configured model and its fallbacks, or the offline model if there are none.
pub(crate) struct Models {
    endpoints: Vec<Endpoint>,
    config: ModelConfig,
}

impl Models {
    /// Reads the API keys. It opens no connection.
    pub(crate) fn new(config: &ModelConfig) -> Result<Self, ModelSetupError> {
        let endpoints = config
            .chain()
            .filter_map(|model| Some((model.provider?, model)))
            .map(|(provider, model)| {
                let key = model
                    .api_key()
                    .map_err(|cause| ModelSetupError::Key { model: model.name.clone(), cause })?;
                Endpoint::new(provider, model, key)
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { endpoints, config: config.clone() })
    }

    /// The default model first. Never empty.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let offline = self.endpoints.is_empty().then_some(offline::NAME);
        self.endpoints.iter().map(Endpoint::name).chain(offline)
    }

    pub(crate) fn knows(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    /// The context size of the model that [`Models::complete`] asks first.
    pub(crate) fn context_tokens(&self, model_override: &str) -> u32 {
        let chosen = self.config.chain().find(|model| model.name == model_override);
        chosen.unwrap_or(&self.config).context_tokens
    }

    pub(crate) fn largest_context(&self) -> usize {
        self.config.chain().map(|model| model.context_tokens as usize).fold(0, usize::max)
    }

    /// Asks each server about its models, which is not billed. Empty for the offline model.
    pub(crate) async fn check(&self) -> Vec<ModelCheck> {
        join_all(self.endpoints.iter().map(async |endpoint| ModelCheck {
            name: endpoint.name().to_owned(),
            result: endpoint.probe().await.map_err(|failure| endpoint.explain(&failure)),
        }))
        .await
    }

    /// Gets one whole answer, from the model that `model_override` names or else the default, and
    /// failing that from the others in order. Dropping the future cancels the call.
    ///
    /// The prompt and the tools are encoded once for each `request.setup.hash`, so that must be
    /// their content hash, or empty. The caller fills in the answer's `setup_hash` and each call's
    /// `id` and `replay_safe`.
    pub(crate) async fn complete(
        &self,
        model_override: &str,
        request: &Request<'_>,
        on_event: &mut (dyn FnMut(Streamed<'_>) + Send),
    ) -> Result<ModelResponse, ModelError> {
        if self.endpoints.is_empty() {
            return Ok(offline::answer(on_event));
        }
        let mut retries = Retries::default();
        let mut reasons = Vec::new();
        let mut overflowed = false;
        for endpoint in self.in_order(model_override) {
            let mut result = retries.call(endpoint, request, on_event).await;
            if result.as_ref().is_err_and(|failure| failure.kind == Kind::Invalid)
                && let Some(lighter) = request.lightened()
            {
                tracing::info!(model = endpoint.name(), "retrying without old images or reasoning");
                result = Box::pin(retries.call(endpoint, &lighter, on_event)).await;
            }
            let failure = match result {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let reason = endpoint.explain(&failure);
            tracing::warn!(model = endpoint.name(), reason, "a model gave no answer");
            reasons.push(format!("the model {} failed: {reason}", endpoint.name()));
            overflowed |= failure.kind == Kind::Overflow;
            // The chosen model is healthy and only needs a shorter history.
            if overflowed && reasons.len() == 1 {
                break;
            }
        }
        let reason = reasons.join("; then ");
        Err(if overflowed {
            ModelError::ContextOverflow(reason)
        } else {
            ModelError::Failed(reason)
        })
    }

    fn in_order(&self, model_override: &str) -> impl Iterator<Item = &Endpoint> {
        let all = &self.endpoints;
        let first = all.iter().position(|endpoint| endpoint.name() == model_override).unwrap_or(0);
        iter::once(&all[first]).chain(&all[..first]).chain(&all[first + 1..])
    }
}
