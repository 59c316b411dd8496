//! Strict fakes and a process harness for Resurgo's tests.

pub mod cluster;
pub mod mcp;
pub mod model;
pub mod platforms;
pub mod postgres;
pub mod program;
pub mod proxy;
pub mod wait;
