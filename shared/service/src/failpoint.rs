//! Named places at which a test can have a debug build killed, as a crash would.

use std::{
    env, fmt,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use rustix::process::{Signal, getpid, kill_process};

/// Kills the process here, if `RESURGO_FAILPOINT=name[:N]` names this place and this is its Nth
/// hit. Takes a format string with arguments, and evaluates them only while a failpoint is set.
/// Compiles to nothing in a release build.
#[macro_export]
macro_rules! failpoint {
    ($format:literal $($arguments:tt)*) => {
        if cfg!(debug_assertions) {
            if let Some(failpoint) = &*$crate::failpoint::ARMED {
                failpoint.pass(format_args!($format $($arguments)*));
            }
        }
    };
}

#[doc(hidden)]
pub static ARMED: LazyLock<Option<Failpoint>> =
    LazyLock::new(|| env::var("RESURGO_FAILPOINT").ok().as_deref().map(Failpoint::parse));

#[doc(hidden)]
#[derive(Debug)]
pub struct Failpoint {
    name: String,
    fatal_hit: u64,
    hits: AtomicU64,
}

impl Failpoint {
    fn parse(setting: &str) -> Self {
        let counted = setting.rsplit_once(':').and_then(|(name, n)| Some((name, n.parse().ok()?)));
        let (name, fatal_hit) = counted.unwrap_or((setting, 1));
        Self { name: name.to_owned(), fatal_hit, hits: AtomicU64::new(0) }
    }

    pub fn pass(&self, name: fmt::Arguments) {
        if self.is_fatal(&name.to_string()) {
            eprintln!("failpoint {name} hit");
            let _ = kill_process(getpid(), Signal::KILL);
            std::process::abort();
        }
    }

    fn is_fatal(&self, name: &str) -> bool {
        name == self.name && self.hits.fetch_add(1, Ordering::Relaxed) + 1 == self.fatal_hit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_hit_of_the_named_place_is_fatal() {
        let failpoint = Failpoint::parse("tool:after:2");
        let passes = ["tool:after", "other", "tool:after"].map(|name| failpoint.is_fatal(name));
        assert_eq!(passes, [false, false, true]);
        assert!(Failpoint::parse("tool:after").is_fatal("tool:after"));
    }

    #[test]
    fn arguments_are_not_evaluated_while_no_failpoint_is_set() {
        let name = || -> String { panic!("evaluated") };
        failpoint!("before-{}", name());
    }
}
