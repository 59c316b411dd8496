//! `AdminService` as JSON. Each call goes to the coordinator with its caller's own token.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::post,
};
use http::{header::AUTHORIZATION, uri::PathAndQuery};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use resurgo_core::{limits::FRAME_BYTES, refusal::Refused};
use resurgo_service::status::from_status;
use serde_json::Value;
use tonic::{
    Extensions, Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::MetadataMap,
};

use super::{
    Problem, Web,
    extract::{Body, Operator},
    method::{Method, to_json},
};

pub(super) fn routes() -> Router<Web> {
    Router::new().route("/api/admin/{method}", post(call))
}

async fn call(
    State(web): State<Web>,
    Operator(headers): Operator,
    Path(name): Path<String>,
    Body(json): Body,
) -> Result<Json<Value>, Problem> {
    let method = Method::named("AdminService", &name)?;
    if method.0.is_server_streaming() {
        return Err(Refused::invalid(format!("{name} streams; call it over gRPC")).into());
    }
    let token = headers.get(AUTHORIZATION).map(|token| (AUTHORIZATION, token.clone()));
    let metadata = MetadataMap::from_headers(token.into_iter().collect());
    let request = Request::from_parts(metadata, Extensions::new(), method.parse(&json)?);

    let mut grpc = Grpc::new(web.chat.coordinator().await?).max_decoding_message_size(FRAME_BYTES);
    let response = async {
        let path = format!("/{}/{name}", method.0.parent_service().full_name());
        let path =
            PathAndQuery::try_from(path).map_err(|error| Status::from_error(error.into()))?;
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        grpc.unary(request, path, Dynamic(method.0.output())).await
    };
    let response = response.await.map_err(|status| from_status(&status))?;
    Ok(Json(to_json(response.get_ref())?))
}

/// Encodes any message, and decodes those of one type.
#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, item: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        item.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        let decoded = DynamicMessage::decode(self.0.clone(), buffer);
        decoded.map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
