//! How Rust values become columns, and come back.

use std::{borrow::Cow, sync::Arc};

use prost::Message;
use resurgo_core::{
    ids::{BootId, DeliveryId, DispatchId, Epoch, EventId, ScheduleId, SentinelId},
    ids::{SessionId, TaskId, TurnId},
    time::Time,
};
use resurgo_proto::{Bytes, Chunk, Claim, Cursor, Delivered, Entry, RecoveryEvent, Route, Setup};
use resurgo_proto::{TaskKind, TaskState, TurnStatus};
use sqlx::{Row as _, postgres::PgRow, sqlite::SqliteRow};

use crate::store::{Result, StoreError};

/// A parameter. A NULL keeps its type, because PostgreSQL fixes a prepared statement's types.
#[derive(Debug)]
pub(crate) enum Value {
    Int(Option<i64>),
    /// Text from outside. It may hold NUL, so PostgreSQL gets it as bytes.
    Text(Option<String>),
    /// Text that Resurgo words itself.
    Label(Option<Cow<'static, str>>),
    Blob(Option<Vec<u8>>),
}

pub(crate) trait ToValue {
    const NULL: Value;
    fn to_value(&self) -> Value;
}

pub(crate) trait FromValue: Sized {
    /// `None` if the column is NULL or holds something else.
    fn from_column(row: &Row, name: &str) -> Option<Self>;
}

/// An array of parameters.
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::store::sql::ToValue::to_value(&$value)),*] };
}
pub(crate) use values;

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub(crate) fn get<T: FromValue>(&self, name: &'static str) -> Result<T> {
        self.maybe(name).ok_or(StoreError::Unreadable(name))
    }

    pub(crate) fn maybe<T: FromValue>(&self, name: &str) -> Option<T> {
        T::from_column(self, name)
    }

    fn int(&self, name: &str) -> Option<i64> {
        match self {
            Self::Sqlite(row) => row.try_get_unchecked(name).ok()?,
            Self::Postgres(row) => row.try_get_unchecked(name).ok()?,
        }
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<&[u8]> {
        match self {
            Self::Sqlite(row) => row.try_get_unchecked(name).ok()?,
            Self::Postgres(row) => row.try_get_unchecked(name).ok()?,
        }
    }
}

/// Stores types as one variant of [`Value`], given how to convert to it and from a row.
macro_rules! columns {
    ($variant:ident, $read:ident: $($type:ty),+ => $write:expr, $parse:expr) => {$(
        impl ToValue for $type {
            const NULL: Value = Value::$variant(None);

            fn to_value(&self) -> Value {
                let write: fn(&Self) -> _ = $write;
                Value::$variant(Some(write(self)))
            }
        }

        impl FromValue for $type {
            fn from_column(row: &Row, name: &str) -> Option<Self> {
                row.$read(name).and_then($parse)
            }
        }
    )+};
}

columns!(Int, int: i64 => |int| *int, Some);
columns!(Int, int: bool => |flag| i64::from(*flag), |int| Some(int != 0));
columns!(Int, int: u32 => |count| i64::from(*count), |int| int.try_into().ok());
columns!(Int, int: Time => |time| time.0, |int| Some(Self(int)));
// Random 64-bit numbers keep their bits, and so may look negative in the database.
columns!(Int, int: u64 => |int| int.cast_signed(), |int| Some(int.cast_unsigned()));
columns!(Int, int:
    BootId, DeliveryId, DispatchId, Epoch, EventId, ScheduleId, SentinelId, SessionId, TaskId, TurnId
    => |id| id.0.cast_signed(), |int| Some(Self(int.cast_unsigned()))
);
columns!(Int, int: TaskKind, TaskState, TurnStatus
    => |variant| *variant as i64, |int| Self::try_from(i32::try_from(int).ok()?).ok()
);
columns!(Text, bytes: String, Arc<str>
    => |text| str::to_owned(text), |bytes| str::from_utf8(bytes).ok().map(Self::from)
);
columns!(Blob, bytes: Bytes => |bytes| bytes.to_vec(), |bytes| Some(Self::copy_from_slice(bytes)));
columns!(Blob, bytes: Chunk, Claim, Cursor, Delivered, Entry, RecoveryEvent, Route, Setup
    => Message::encode_to_vec, |bytes| Self::decode(bytes).ok()
);

/// Stores an enum without fields as one word.
macro_rules! labels {
    ($type:ty { $($variant:ident => $label:literal),+ $(,)? }) => {
        impl $crate::store::sql::ToValue for $type {
            const NULL: $crate::store::sql::Value = $crate::store::sql::Value::Label(None);

            fn to_value(&self) -> $crate::store::sql::Value {
                let label = match self { $(Self::$variant => $label),+ };
                $crate::store::sql::Value::Label(Some(label.into()))
            }
        }

        impl $crate::store::sql::FromValue for $type {
            fn from_column(row: &$crate::store::sql::Row, name: &str) -> Option<Self> {
                match str::from_utf8(row.bytes(name)?).ok()? {
                    $($label => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use labels;

impl ToValue for str {
    const NULL: Value = Value::Text(None);

    fn to_value(&self) -> Value {
        Value::Text(Some(self.to_owned()))
    }
}

impl ToValue for serde_json::Value {
    const NULL: Value = Value::Label(None);

    fn to_value(&self) -> Value {
        Value::Label(Some(self.to_string().into()))
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    const NULL: Value = T::NULL;

    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    const NULL: Value = T::NULL;

    fn to_value(&self) -> Value {
        self.as_ref().map_or(T::NULL, T::to_value)
    }
}
