//! A deterministic simulator of Resurgo, and the invariants that every kind of test shares.

mod invariants;
pub mod ledger;

pub use invariants::{Invariant, Violation};
pub use ledger::Ledger;
