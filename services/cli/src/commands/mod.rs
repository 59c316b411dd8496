//! The command line, with a module for each command.

mod acp;
mod approvals;
mod backup;
mod breaker;
mod chat;
mod completions;
mod coordinator;
mod cron;
mod deliveries;
mod demo;
mod doctor;
mod explain;
mod gateway;
mod history;
mod restart;
mod send;
mod sessions;
mod status;
mod tasks;
mod token;
mod up;
mod usage;

use std::{env, ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::bail;
use clap::Parser;
use resurgo_service::{
    config::{Config, ConfigError, Home},
    signals::Signals,
};

use crate::{
    client::{Client, Reach},
    output::Format,
    process::Leash,
};

const DEFAULT_SESSION: &str = "main";

/// A crash-safe gateway for AI agents. Start with `resurgo demo` or `resurgo up`.
#[derive(Debug, Parser)]
#[command(name = "resurgo", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    files: Files,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    reach: Reach,
}

/// Where an installation keeps its files.
#[derive(Debug, clap::Args)]
struct Files {
    /// The folder with the config, database, tokens and workspace [default: ~/.resurgo]
    #[arg(long, global = true, env = "RESURGO_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// The config file [default: resurgo.toml in the home folder]
    #[arg(long, global = true, env = "RESURGO_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a coordinator and a gateway, and restart whichever dies
    Up,
    /// Kill a gateway in the middle of its work, and watch it recover
    Demo,
    /// Run the coordinator, which owns all state
    Coordinator(Leash),
    /// Run a gateway, which runs turns and serves clients
    Gateway(Leash),
    #[command(flatten)]
    Client(ClientCommand),
    /// Check the installation, and say how to mend what is wrong
    Doctor(doctor::Args),
    /// Print a bearer token
    Token(token::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Runs one command for a gateway, and outlives it
    #[command(hide = true, disable_help_flag = true)]
    Keeper {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

/// The commands that talk to running services.
#[derive(Debug, clap::Subcommand)]
enum ClientCommand {
    /// Talk to the agent
    Chat(chat::Args),
    /// Send one message, and print the reply
    Send(send::Args),
    /// Print a session's transcript
    History(history::Args),
    /// Show the services, the channels and the work in hand
    Status,
    /// List, reset or erase sessions
    Sessions(sessions::Args),
    /// Say what happened to a session, and what to do
    Explain(explain::Args),
    /// Drain and restart the gateways, one at a time
    Restart(restart::Args),
    /// List or cancel commands, subagents and scheduled runs
    Tasks(tasks::Args),
    /// Manage schedules
    Cron(cron::Args),
    /// List the outbox, and retry or drop dead letters
    Deliveries(deliveries::Args),
    /// List, approve or deny the calls that wait for an owner
    Approvals(approvals::Args),
    /// Show the tokens that models have used
    Usage(usage::Args),
    /// Clear the crash-loop breaker
    #[command(subcommand)]
    Breaker(breaker::Action),
    /// Copy the database while it is in use
    Backup(backup::Args),
    /// Serve the Agent Client Protocol on standard input and output, for an editor
    Acp,
}

impl Cli {
    /// With no argument it shows the help, which clap does only while none of our variables is set.
    pub(crate) fn from_arguments() -> Self {
        let help = (env::args_os().len() == 1).then(|| "--help".into());
        Self::parse_from(env::args_os().chain(help))
    }

    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let Self { command, files, format, reach } = self;
        match command {
            Command::Keeper { args } => return Ok(resurgo_gateway::keeper_main(args)),
            Command::Completions(args) => completions::run(&args)?,
            Command::Token(args) => token::run(&args, &files.home(), format)?,
            Command::Coordinator(leash) => block_on(coordinator::run(leash, &files))?,
            Command::Gateway(leash) => block_on(gateway::run(leash, &files))?,
            Command::Up => block_on(up::run(&files, reach))?,
            Command::Demo => block_on(demo::run())?,
            Command::Doctor(args) => return block_on(doctor::run(args, &files, reach, format)),
            Command::Client(command) => {
                let client = Client { config: files.load()?, reach };
                return block_on(command.run(&client, format));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl ClientCommand {
    async fn run(self, client: &Client, format: Format) -> anyhow::Result<ExitCode> {
        match self {
            Self::Send(args) => return send::run(args, client, format).await,
            Self::Status => return status::run(client, format).await,
            Self::Chat(args) => chat::run(args, client).await?,
            Self::History(args) => history::run(args, client, format).await?,
            Self::Sessions(args) => sessions::run(args, client, format).await?,
            Self::Explain(args) => explain::run(args, client, format).await?,
            Self::Restart(args) => restart::run(args, client, format).await?,
            Self::Tasks(args) => tasks::run(args, client, format).await?,
            Self::Cron(args) => cron::run(args, client, format).await?,
            Self::Deliveries(args) => deliveries::run(args, client, format).await?,
            Self::Approvals(args) => approvals::run(args, client, format).await?,
            Self::Usage(args) => usage::run(args, client, format).await?,
            Self::Breaker(action) => breaker::run(action, client, format).await?,
            Self::Backup(args) => backup::run(args, client, format).await?,
            Self::Acp => acp::run(client).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Files {
    fn home(&self) -> Home {
        Home::new(self.home.clone())
    }

    fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.home(), self.config.as_deref())
    }

    /// Also checks the secrets, and undoes an agent's patch that does not load.
    fn load_for_boot(&self) -> Result<Config, ConfigError> {
        Config::load_for_boot(&self.home(), self.config.as_deref())
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = resurgo_service::runtime()?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for any thread that is stuck in a read or a name lookup.
    runtime.shutdown_background();
    result
}

/// Turns a signal into an error, so that destructors get to clean up.
async fn interruptibly<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut signals = Signals::listen()?;
    tokio::select! {
        result = work => result,
        _ = signals.recv() => bail!("interrupted"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn global_flags_go_before_or_after_the_command() {
        for line in ["resurgo --home h --json cron list", "resurgo cron list --json --home h"] {
            let cli = Cli::parse_from(line.split(' '));
            assert!(cli.format.json);
            assert_eq!(cli.files.home, Some("h".into()));
        }
    }
}
