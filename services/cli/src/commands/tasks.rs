//! `resurgo tasks`: commands, subagents and scheduled runs.

use resurgo_proto::{CancelTaskRequest, ListTasksRequest, TaskInfo};

use crate::{
    client::{Admin, Client, Limit, Rpc},
    output::{Format, Row, table, text::brief, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// End a task and all that it started
    Cancel { id: String },
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let mut admin = client.admin().await?;
    match args.action {
        None => list(admin, "", args.limit, format).await,
        Some(Action::Cancel { id }) => {
            let done = admin.cancel_task(CancelTaskRequest { task_id: id.clone() }).await.rpc()?;
            format.print(&done, |_| format!("Cancelled task {id}."))
        }
    }
}

/// Prints the runs and skips of `schedule`, or every task if it is empty.
pub(super) async fn list(
    mut admin: Admin,
    schedule: &str,
    limit: Limit,
    format: Format,
) -> anyhow::Result<()> {
    let fetch = async |page_size, page_token| {
        let request = ListTasksRequest { page_size, page_token, schedule_id: schedule.to_owned() };
        admin.list_tasks(request).await.rpc()
    };
    format.print(&limit.read(fetch).await?, |list| table(&list.tasks, "No tasks."))
}

impl Row for TaskInfo {
    const HEADER: &[&str] = &["TASK", "KIND", "STATE", "SESSION", "CREATED", "WHAT", "RESULT"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.task_id.clone(),
            words::name(self.kind()),
            words::name(self.state()),
            self.session.clone(),
            words::local_time(self.created_ms),
            brief(&self.label),
            brief(&self.detail),
        ]
    }
}
