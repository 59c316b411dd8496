//! A mixed load on real processes, its audit by the simulator's invariants, and a storm of signals.
//!
//! A [`World`] is a cluster among witnesses that outlive it. A test has it run [`Errand`]s, breaks
//! something meanwhile, and then asks for an [`Audit`].

mod audit;
mod errand;
mod shop;
mod storm;
mod weather;
mod world;

pub use audit::Audit;
pub use errand::Errand;
pub use resurgo_sim::Invariant;
pub use storm::{Database, Report, Storm};
pub use world::{Setting, World};
