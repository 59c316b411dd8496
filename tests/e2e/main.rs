//! Tests of the real binary, with real processes and real signals.

mod autonomy;
mod channels;
mod clients;
mod crashes;
mod deployment;
mod drain;
mod grpcurl;
mod link;
mod observability;
mod ownership;
mod real_model;
mod tools;
