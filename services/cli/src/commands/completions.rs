//! `resurgo completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    // The generator panics on a failed write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "resurgo", &mut script);
    output::write(&String::from_utf8(script)?)
}
