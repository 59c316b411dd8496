//! `resurgo cron`: messages that the agent gets on a schedule.

use resurgo_proto::{
    AddScheduleRequest, ChangeScheduleRequest, ListSchedulesRequest, ScheduleChange, ScheduleInfo,
};

use super::{DEFAULT_SESSION, tasks};
use crate::{
    client::{Client, Limit, Rpc},
    output::{Format, Row, table, text::brief, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add a schedule
    Add(Add),
    /// List the schedules (the default)
    List(Limit),
    /// Remove a schedule
    Remove { id: String },
    /// Run a schedule now, besides its slots
    Run { id: String },
    /// Skip a schedule's slots until it is resumed
    Pause { id: String },
    /// Let a paused schedule run again
    Resume { id: String },
    /// List a schedule's runs and skips
    History {
        id: String,
        #[command(flatten)]
        limit: Limit,
    },
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("timing").required(true))]
struct Add {
    /// What the agent is told at each run
    message: String,
    /// The session that runs report to
    #[arg(long, short, default_value = DEFAULT_SESSION)]
    session: String,
    /// Run once, at a time such as "2030-01-31 09:00"
    #[arg(long, group = "timing", value_name = "TIME")]
    at: Option<String>,
    /// Run at an interval such as "90m"
    #[arg(long, group = "timing", value_name = "DURATION")]
    every: Option<String>,
    /// Run by a cron expression such as "0 9 * * MON-FRI"
    #[arg(long, group = "timing", value_name = "EXPRESSION")]
    cron: Option<String>,
    /// An IANA zone such as Europe/Berlin [default: the agent's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let mut admin = client.admin().await?;
    let (id, change, verb) = match args.action.unwrap_or(Action::List(Limit::default())) {
        Action::Remove { id } => (id, ScheduleChange::Remove, "Removed"),
        Action::Run { id } => (id, ScheduleChange::Run, "Started"),
        Action::Pause { id } => (id, ScheduleChange::Pause, "Paused"),
        Action::Resume { id } => (id, ScheduleChange::Resume, "Resumed"),
        Action::History { id, limit } => return tasks::list(admin, &id, limit, format).await,
        Action::Add(add) => {
            let added = admin.add_schedule(AddScheduleRequest::from(add)).await.rpc()?;
            return format.print(&added, |added| table(added.schedule.as_slice(), ""));
        }
        Action::List(limit) => {
            let fetch = async |page_size, page_token| {
                admin.list_schedules(ListSchedulesRequest { page_size, page_token }).await.rpc()
            };
            let list = limit.read(fetch).await?;
            return format.print(&list, |list| table(&list.schedules, "No schedules."));
        }
    };
    let request = ChangeScheduleRequest { schedule_id: id.clone(), change: change.into() };
    format.print(&admin.change_schedule(request).await.rpc()?, |_| format!("{verb} schedule {id}."))
}

impl From<Add> for AddScheduleRequest {
    fn from(add: Add) -> Self {
        Self {
            session: add.session,
            message: add.message,
            at: add.at.unwrap_or_default(),
            every: add.every.unwrap_or_default(),
            cron: add.cron.unwrap_or_default(),
            timezone: add.timezone.unwrap_or_default(),
        }
    }
}

impl Row for ScheduleInfo {
    const HEADER: &[&str] = &["SCHEDULE", "STATE", "TIMING", "NEXT", "SESSION", "MESSAGE"];

    fn cells(&self) -> Vec<String> {
        let state = match (self.running, self.paused) {
            (true, _) => "running",
            (_, true) => "paused",
            _ => "armed",
        };
        vec![
            self.schedule_id.clone(),
            state.to_owned(),
            self.timing.clone(),
            words::local_time(self.next_ms),
            self.session.clone(),
            brief(&self.message),
        ]
    }
}
