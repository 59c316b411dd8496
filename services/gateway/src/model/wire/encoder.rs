//! Encodes requests. The prompt and the tools, most of a short request, are encoded only once.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex},
};

use lru::LruCache;
use resurgo_core::request::{Message, Request};
use resurgo_proto::{Setup, ToolSpec};
use resurgo_service::config::ModelConfig;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{Call, Preamble, Wire};

const CACHED_PREAMBLES: NonZeroUsize = NonZeroUsize::new(32).expect("32 is not zero");
/// Room for the keys, quotes and escapes around a piece of content.
const ENVELOPE_BYTES: usize = 192;

pub(in crate::model) struct Encoder {
    wire: &'static dyn Wire,
    preambles: Mutex<LruCache<Vec<u8>, Arc<Preamble>>>,
}

impl Encoder {
    pub(in crate::model) fn new(wire: &'static dyn Wire) -> Self {
        Self { wire, preambles: Mutex::new(LruCache::new(CACHED_PREAMBLES)) }
    }

    pub(in crate::model) fn wire(&self) -> &'static dyn Wire {
        self.wire
    }

    pub(in crate::model) fn encode(
        &self,
        model: &ModelConfig,
        request: &Request<'_>,
    ) -> serde_json::Result<Vec<u8>> {
        let preamble = self.preamble(request.setup)?;
        let fixed = [&preamble.prompt, &preamble.tools].into_iter().flatten();
        let sizes = fixed.map(|raw| raw.get().len()).chain(request.messages.iter().map(text_bytes));
        let mut body = Vec::with_capacity(sizes.map(|bytes| bytes + ENVELOPE_BYTES).sum());
        let call = Call { model, preamble: &preamble, messages: &request.messages };
        self.wire.write(&mut body, &call)?;
        Ok(body)
    }

    fn preamble(&self, setup: &Setup) -> serde_json::Result<Arc<Preamble>> {
        let encode = || self.wire.preamble(setup).map(Arc::new);
        if setup.hash.is_empty() {
            return encode();
        }
        crate::lock(&self.preambles).try_get_or_insert_ref(&setup.hash[..], encode).cloned()
    }
}

fn text_bytes(message: &Message<'_>) -> usize {
    match message {
        Message::User { text, .. } => text.len(),
        Message::Assistant { response, .. } => response.text.len(),
        Message::Result { result, .. } => result.output.len(),
    }
}

impl Preamble {
    /// Takes the prompt and the tools of `setup` in a provider's shapes.
    pub(super) fn new(
        setup: &Setup,
        prompt: impl Serialize,
        tools: impl Serialize,
    ) -> serde_json::Result<Self> {
        Ok(Self {
            prompt: (!setup.prompt.trim().is_empty()).then(|| to_raw_value(&prompt)).transpose()?,
            tools: (!setup.tools.is_empty()).then(|| to_raw_value(&tools)).transpose()?,
        })
    }
}

/// A tool's schema as it was written, since the order of its properties guides the model.
pub(super) fn schema(tool: &ToolSpec) -> serde_json::Result<&RawValue> {
    serde_json::from_str(&tool.parameters)
}
