//! Protobuf messages as canonical JSON, with the field names of the protos.

use anyhow::Context;
use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde::{Serialize, Serializer};

pub(super) fn canonical<M: Name>(message: &M) -> anyhow::Result<impl Serialize> {
    let pool = DescriptorPool::decode(resurgo_proto::DESCRIPTORS)?;
    let descriptor = pool.get_message_by_name(&M::full_name()).context("unknown message")?;
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message)?;
    Ok(Canonical(dynamic))
}

struct Canonical(DynamicMessage);

impl Serialize for Canonical {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Empty lists and zeros stay, so that a script need not tell "none" from "missing".
        let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
        self.0.serialize_with_options(serializer, &options)
    }
}

/// Escapes the control characters that JSON lets through, which changes no value.
pub(super) fn inert(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use resurgo_proto::{SendMessageResponse, TurnStatus};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn messages_have_proto_field_names_enum_names_and_their_defaults() {
        let status = TurnStatus::NeedsResend.into();
        let response = SendMessageResponse { turn_id: "t".into(), status, ..Default::default() };
        assert_eq!(
            serde_json::to_value(canonical(&response).unwrap()).unwrap(),
            json!({
                "turn_id": "t",
                "status": "TURN_STATUS_NEEDS_RESEND",
                "reply": "",
                "duplicate": false,
            })
        );
    }

    #[test]
    fn escaping_leaves_no_control_character_and_keeps_the_value() {
        let value = json!("\u{1b}[2J \u{9b}2J \u{7f} \0");
        let printed = inert(&value.to_string());
        assert!(!printed.contains(char::is_control));
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
