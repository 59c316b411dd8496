//! The async runtime, and what a process sets up once before it.

use std::{io, num::NonZero, thread};

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::tls;

/// Plenty for a connection to each client and model call, and accepted by every kernel's default.
const OPEN_FILES: u64 = 1 << 20;

/// Sized so that the two services can share a host: on up to two cores, one thread each beats the
/// cost of waking another; on more, each takes half.
pub fn runtime() -> io::Result<Runtime> {
    // This fails only if a provider is installed already.
    let _ = tls::provider().install_default();
    raise_open_file_limit();

    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    if cores <= 2 {
        Builder::new_current_thread().enable_all().build()
    } else {
        Builder::new_multi_thread().worker_threads(cores.div_ceil(2)).enable_all().build()
    }
}

fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES);
    limit.current = limit.current.map(|current| current.max(wanted));
    // A process that may not raise it still runs, with fewer connections.
    let _ = setrlimit(Resource::Nofile, limit);
}
