//! The coordinator: it owns all durable state, and decides what resumes.
//!
//! The rules are in `resurgo_core::coordinator`. This crate is their shell: `api` takes calls,
//! `engine` runs the rules one batch at a time, and `store` commits what they decide.

mod api;
mod engine;
mod server;
mod store;

pub use self::{
    server::{Embedded, Error, embed, run},
    store::StoreError,
};
