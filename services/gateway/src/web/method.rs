//! A gRPC method's messages as JSON, so that the pages have no API of their own to keep in step.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions};
use resurgo_core::refusal::Refused;
use resurgo_proto::ErrorReason;
use serde_json::{Deserializer, Value, value::Serializer};

use super::extract::malformed;

static PROTOS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(resurgo_proto::DESCRIPTORS).expect("the build wrote these descriptors")
});

/// Every field is present, under its name in the protos, and times and counts are numbers.
const STYLE: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

pub(super) struct Method(pub(super) MethodDescriptor);

impl Method {
    pub(super) fn named(service: &str, name: &str) -> Result<Self, Refused> {
        let found = PROTOS.get_service_by_name(&format!("resurgo.v1.{service}"));
        let found = found.and_then(|service| service.methods().find(|it| it.name() == name));
        found.map(Self).ok_or_else(|| Refused::not_found(format!("{service} has no {name:.100}")))
    }

    pub(super) fn parse(&self, json: &[u8]) -> Result<DynamicMessage, Refused> {
        let mut json = Deserializer::from_slice(json);
        let request = DynamicMessage::deserialize(self.0.input(), &mut json).map_err(malformed)?;
        json.end().map(|()| request).map_err(malformed)
    }

    pub(super) fn request<M: Message + Default>(&self, json: &[u8]) -> Result<M, Refused> {
        self.parse(json)?.transcode_to().map_err(mismatch)
    }

    pub(super) fn response(&self, response: &impl Message) -> Result<Value, Refused> {
        let mut dynamic = DynamicMessage::new(self.0.output());
        dynamic.transcode_from(response).map_err(mismatch)?;
        to_json(&dynamic)
    }
}

pub(super) fn to_json(message: &DynamicMessage) -> Result<Value, Refused> {
    message.serialize_with_options(Serializer, &STYLE).map_err(mismatch)
}

fn mismatch(error: impl std::error::Error) -> Refused {
    Refused::new(ErrorReason::Unspecified, format!("a message does not fit its proto: {error}"))
}
