//! The Resurgo coordinator: owns all durable state and decides resumption.
