//! What the commands print. Text from users and models is made inert on its way out.

mod json;
mod table;
pub(crate) mod text;
pub(crate) mod transcript;
pub(crate) mod words;

use std::io::{self, Write};

use prost::Name;

pub(crate) use self::table::{Row, table};

/// Prints a line of data. Unlike `println!`, it returns an error if the pipe is closed.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::write(&($crate::output::text::inert(&format!($($format)*)) + "\n"))
    };
}

/// Prints a remark on standard error. Losing one is no reason to stop.
macro_rules! remark {
    ($($format:tt)*) => {{
        let line = $crate::output::text::inert(&format!($($format)*)) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

pub(crate) use {remark, say};

/// Standard output failed. It has its own type so that it is never taken for a socket's error.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output")]
pub(crate) struct Unwritable(#[from] io::Error);

impl Unwritable {
    /// The reader has seen enough, as `head` does.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

/// Writes `text` as it is, at once.
pub(crate) fn write(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    Ok(written.map_err(Unwritable)?)
}

/// Whether a command prints for a person or for a program.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Format {
    /// Print the API's answer as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints `message` as JSON, or else the words that `describe` finds for it.
    pub(crate) fn print<M: Name>(
        self,
        message: &M,
        describe: impl FnOnce(&M) -> String,
    ) -> anyhow::Result<()> {
        if self.json {
            print_json(&json::canonical(message)?)
        } else {
            say!("{}", describe(message))
        }
    }
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    write(&(json::inert(&serde_json::to_string_pretty(value)?) + "\n"))
}
