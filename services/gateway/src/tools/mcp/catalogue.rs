//! The servers' tool lists: named for the model, and kept on disk for a start without servers.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use resurgo_core::limits::{KIB, clip};
use resurgo_proto::ToolSpec;
use resurgo_service::{
    config::{McpConfig, create_private_dir},
    secrets::Redactor,
};
use rmcp::model::Tool;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;

use crate::{lock, tools::digest};

pub(super) const SEPARATOR: &str = "__";
/// The longest tool name that every model provider takes.
const NAME_BYTES: usize = 64;
const SUFFIX_DIGITS: usize = 8;
const DESCRIPTION_BYTES: usize = 8 * KIB;
const SCHEMA_BYTES: usize = 64 * KIB;
const TOOLS_A_SERVER: usize = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Listed {
    /// As the server knows it.
    name: String,
    description: String,
    parameters: String,
}

/// One server's tools, by the name that the model uses.
type Listing = BTreeMap<String, Listed>;

#[derive(Default)]
pub(super) struct Catalogue(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    listings: BTreeMap<String, Listing>,
    specs: Arc<[ToolSpec]>,
}

/// One server's place in the catalogue.
#[derive(Clone)]
pub(super) struct Shelf {
    pub(super) server: String,
    catalogue: Arc<Catalogue>,
    file: PathBuf,
    redactor: Redactor,
}

/// `SERVER__TOOL`. A name that had to be changed ends in a hash, which keeps it distinct.
pub fn public_name(server: &str, tool: &str) -> String {
    let full = format!("{server}{SEPARATOR}{tool}");
    let valid = full.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if valid == full && full.len() <= NAME_BYTES {
        return full;
    }
    let suffix = &digest(tool)[..SUFFIX_DIGITS];
    format!("{}_{suffix}", clip(&valid, NAME_BYTES - SUFFIX_DIGITS - 1))
}

impl Catalogue {
    /// The shelf starts with what an earlier process learnt from the same server.
    pub(super) fn shelf(
        self: &Arc<Self>,
        server: &str,
        config: &McpConfig,
        cache: &Path,
        redactor: Redactor,
    ) -> Shelf {
        let source = digest(&json!([config.command, config.args, config.url]).to_string());
        let file = cache.join(format!("{server}-{source}.json"));
        let cached = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        if let Some(listing) = cached {
            self.replace(server, listing);
        }
        Shelf { server: server.to_owned(), catalogue: self.clone(), file, redactor }
    }

    pub(super) fn specs(&self) -> Arc<[ToolSpec]> {
        lock(&self.0).specs.clone()
    }

    /// Tells whether anything changed.
    fn replace(&self, server: &str, listing: Listing) -> bool {
        let mut contents = lock(&self.0);
        if contents.listings.get(server) == Some(&listing) {
            return false;
        }
        contents.listings.insert(server.to_owned(), listing);
        let specs = contents.listings.values().flatten().map(|(name, tool)| ToolSpec {
            name: name.clone(),
            description: tool.description.clone(),
            parameters: tool.parameters.clone(),
        });
        contents.specs = specs.collect();
        true
    }
}

impl Shelf {
    pub(super) fn is_filled(&self) -> bool {
        self.len().is_some()
    }

    pub(super) fn len(&self) -> Option<usize> {
        lock(&self.catalogue.0).listings.get(&self.server).map(Listing::len)
    }

    /// The server's own name for a tool.
    pub(super) fn find(&self, public_name: &str) -> Option<String> {
        Some(lock(&self.catalogue.0).listings.get(&self.server)?.get(public_name)?.name.clone())
    }

    pub(super) async fn fill(&self, tools: &[Tool]) {
        let listed = tools.iter().take(TOOLS_A_SERVER).filter_map(|tool| self.describe(tool));
        let listing: Listing =
            listed.map(|tool| (public_name(&self.server, &tool.name), tool)).collect();
        if listing.len() < tools.len() {
            let (server, left_out) = (&self.server, tools.len() - listing.len());
            tracing::warn!(server, left_out, "an MCP server has too many or too large tools");
        }
        if self.catalogue.replace(&self.server, listing.clone()) {
            let file = self.file.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || save(&file, &listing)).await
            {
                tracing::warn!(server = self.server, %error, "cannot keep an MCP tool list");
            }
        }
    }

    fn describe(&self, tool: &Tool) -> Option<Listed> {
        let mut schema = plain_object(tool.input_schema.as_ref().clone());
        schema.sort_all_objects();
        let parameters = self.redactor.redact(schema.to_string());
        let description = self.redactor.redact(tool.description.as_deref().unwrap_or("").into());
        let description = clip(&description, DESCRIPTION_BYTES).to_owned();
        let name = tool.name.to_string();
        (parameters.len() <= SCHEMA_BYTES).then_some(Listed { name, description, parameters })
    }
}

/// Providers refuse the whole request over one schema that is not an object with properties, or
/// that has alternatives at its top. The server still checks the arguments against its own.
fn plain_object(mut schema: Map<String, Value>) -> Value {
    let properties_of = |schema: &Value| schema["properties"].as_object().cloned();
    let alternatives = ["allOf", "anyOf", "oneOf"].map(|keyword| schema.remove(keyword));
    let mut schema = Value::Object(schema);
    let parts = alternatives.iter().flatten().filter_map(Value::as_array).flatten();
    let properties = parts.chain([&schema]).filter_map(properties_of).flatten().collect();
    schema["properties"] = Value::Object(properties);
    schema["type"] = "object".into();
    spell_out_booleans(&mut schema);
    schema
}

/// JSON Schema lets `true` stand for any value and `false` for none. Ollama refuses the whole request
/// over either, in the places that it reads.
fn spell_out_booleans(schema: &mut Value) {
    if let Some(allowed) = schema.as_bool() {
        *schema = if allowed { json!({}) } else { json!({ "not": {} }) };
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    properties.into_iter().flat_map(Map::values_mut).for_each(spell_out_booleans);
    let alternatives = schema.get_mut("anyOf").and_then(Value::as_array_mut);
    alternatives.into_iter().flatten().for_each(spell_out_booleans);
}

fn save(file: &Path, listing: &Listing) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    create_private_dir(folder)?;
    let draft = NamedTempFile::new_in(folder)?;
    fs::write(&draft, serde_json::to_vec(listing)?)?;
    draft.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boolean_in_the_place_of_a_schema_is_spelt_out() {
        let with = |any: Value, none: Value| {
            let nested = json!({ "properties": { "c": none }, "additionalProperties": false });
            json!({ "type": "object", "properties": { "a": any, "b": { "anyOf": [any, nested] } } })
        };
        let schema = serde_json::from_value(with(json!(true), json!(false))).unwrap();
        assert_eq!(plain_object(schema), with(json!({}), json!({ "not": {} })));
    }

    #[test]
    fn alternatives_at_the_top_of_a_schema_become_its_properties() {
        let variant = |name: &str| json!({ "properties": { name: {} }, "required": [name] });
        let schema = json!({ "properties": { "a": {} }, "oneOf": [variant("b"), variant("c")] });
        let plain = json!({ "type": "object", "properties": { "a": {}, "b": {}, "c": {} } });
        assert_eq!(plain_object(serde_json::from_value(schema).unwrap()), plain);
    }
}
