//! The `resurgo` binary: both services, their supervisor, and the operator's commands.

mod allocator;
mod client;
mod commands;
mod output;
mod process;

use std::process::ExitCode;

use crate::output::{Unwritable, remark};

fn main() -> ExitCode {
    commands::Cli::from_arguments().run().unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(Unwritable::is_closed_pipe) {
            return ExitCode::SUCCESS;
        }
        remark!("error: {}", explain(&error));
        ExitCode::FAILURE
    })
}

/// The error and its causes, without those that it has already quoted.
fn explain(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text += &format!(": {cause}");
        }
    }
    text
}
