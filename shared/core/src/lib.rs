//! The rules of Resurgo, as pure functions: no I/O, clock, randomness or async.
//!
//! The coordinator's rules are in [`coordinator`], with the recovery table in [`recovery`]. A
//! gateway's are in [`step`], [`policy`] and [`request`]. Both read a turn through [`journal`].

pub mod advice;
pub mod budget;
pub mod calendar;
pub mod catalog;
pub mod claim;
pub mod compaction;
pub mod control;
pub mod coordinator;
pub mod holdings;
pub mod ids;
pub mod ingress;
pub mod journal;
pub mod limits;
pub mod notices;
pub mod openclaw;
pub mod policy;
pub mod recovery;
pub mod refusal;
pub mod render;
pub mod request;
pub mod settings;
pub mod state;
pub mod step;
pub mod time;
pub mod transcript;

/// The version of the link's protocol. Services that differ in it refuse each other.
pub const PROTOCOL: u32 = 1;
