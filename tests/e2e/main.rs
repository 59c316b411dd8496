//! Tests of the real binary, with real processes and real signals.

mod autonomy;
mod channels;
mod clients;
mod crashes;
mod drain;
mod link;
mod tools;
