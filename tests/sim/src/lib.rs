//! A deterministic simulator of Resurgo, and the invariants that every kind of test shares.

mod invariants;
pub mod ledger;
#[cfg(test)]
mod scenarios;
mod seeds;
mod world;

pub use invariants::{Invariant, Violation};
pub use ledger::Ledger;
pub use seeds::{Outcome, Sweep, simulate, sweep};
