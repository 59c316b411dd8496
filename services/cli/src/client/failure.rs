//! Why a call failed, with the remedy that a person at the command line has.

use std::{
    error::Error,
    io::{self, ErrorKind},
    iter,
};

use anyhow::anyhow;
use tonic::{Code, Status};

pub(crate) fn failure(status: &Status) -> anyhow::Error {
    match status.code() {
        _ if status.source().is_some() => {
            anyhow!("the connection broke ({}); see `resurgo status`", cause(status))
        }
        Code::Unauthenticated => anyhow!(
            "the admin token was refused; use the service's own home folder, or set \
             RESURGO_ADMIN_TOKEN to its token"
        ),
        Code::Unimplemented => {
            anyhow!("that call is not served there; use the gRPC URL of a gateway of this version")
        }
        _ => anyhow!(cause(status)),
    }
}

/// Completes "the gateway at URL …", for a call that got no answer from it.
pub(super) fn unreachable(status: &Status) -> String {
    match (status.code(), io_error(status)) {
        (Code::Unimplemented, _) => "speaks no gRPC; check the port".to_owned(),
        (_, Some(ErrorKind::ConnectionRefused)) => "is down; start it with `resurgo up`".to_owned(),
        _ => {
            format!("cannot be reached ({}); check its URL, and [tls] in the config", cause(status))
        }
    }
}

/// The TLS handshake failed, which no wait will mend.
pub(super) fn is_mistrust(status: &Status) -> bool {
    io_error(status) == Some(ErrorKind::InvalidData)
}

/// A service's own message, or the root of a transport error.
pub(super) fn cause(status: &Status) -> String {
    match root(status) {
        Some(root) => root.to_string(),
        None if status.message().is_empty() => status.code().to_string(),
        None => status.message().to_owned(),
    }
}

fn io_error(status: &Status) -> Option<ErrorKind> {
    root(status)?.downcast_ref().map(io::Error::kind)
}

fn root(status: &Status) -> Option<&(dyn Error + 'static)> {
    iter::successors(status.source(), |&error| error.source()).last()
}
