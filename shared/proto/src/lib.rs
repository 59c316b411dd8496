//! Resurgo's protobuf messages and, with the `grpc` feature, its gRPC clients and servers.

#![allow(clippy::large_enum_variant)]

include!(concat!(env!("OUT_DIR"), "/resurgo.v1.rs"));

/// The encoded `FileDescriptorSet`, for reflection and JSON.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub use prost::bytes::Bytes;
