//! Strict fakes and a process harness for Resurgo's tests.

pub mod model;
pub mod platforms;
