//! The Resurgo gateway: runs turns and delivers to channels.

pub mod channels;
pub mod model;
pub mod tools;
