//! Tests of the real binary, with real processes and real signals.

mod api;
mod autonomy;
mod backup;
mod channels;
mod cli;
mod clients;
mod crashes;
mod databases;
mod deployment;
mod drain;
mod gateways;
mod grpcurl;
mod leaders;
mod limits;
mod link;
mod observability;
mod ownership;
mod providers;
mod real_model;
mod sessions;
mod startup;
mod terminal;
mod tls;
mod tools;
mod up;
mod watching;
