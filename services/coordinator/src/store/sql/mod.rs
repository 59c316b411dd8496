//! A thin layer over the two sqlx drivers, so that each statement is written once.

mod connection;
mod statement;
mod value;

pub(crate) use connection::Connection;
pub(super) use connection::{PATIENCE, within};
pub(super) use statement::{Batch, Dialect, Statement};
pub(super) use value::{FromValue, Row, ToValue, Value, labels, values};
