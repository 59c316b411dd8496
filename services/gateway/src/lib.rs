//! The Resurgo gateway: runs turns and delivers to channels.

pub mod tools;
