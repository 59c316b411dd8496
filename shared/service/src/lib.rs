//! What both Resurgo services need: config, auth, telemetry and serving.
