//! The rules of Resurgo, as pure functions: no I/O, clock, randomness or async.

pub mod ids;
pub mod ingress;
pub mod limits;
pub mod refusal;
pub mod render;
pub mod request;
pub mod time;
