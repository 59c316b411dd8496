//! The rules of Resurgo, as pure functions.
