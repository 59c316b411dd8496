//! A deterministic simulator of Resurgo.
