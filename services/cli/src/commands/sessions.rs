//! `resurgo sessions`: lists, resets and erases sessions.

use clap::ArgGroup;
use resurgo_proto::{
    DeleteSessionRequest, ListSessionsRequest, ResetSessionsRequest, SessionInfo, SessionState,
    reset_sessions_request::Target,
};

use crate::{
    client::{Client, Limit, Rpc},
    output::{Format, Row, table, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only idle, queued, running, waiting, interrupted or tombstoned sessions
    #[arg(long, value_parser = parse_state)]
    state: Option<SessionState>,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Stop a session's work and clear its tombstone, as /new does
    #[command(group = ArgGroup::new("which").args(["session", "tombstoned"]).required(true))]
    Reset {
        /// Reset this one
        session: Option<String>,
        /// Reset every tombstoned session
        #[arg(long)]
        tombstoned: bool,
        /// Let the agent still see the conversation so far
        #[arg(long)]
        keep_history: bool,
    },
    /// Stop a session's work and erase all of its content, for good
    Delete { session: String },
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let mut admin = client.admin().await?;
    match args.action {
        None => {
            let state = args.state.unwrap_or_default().into();
            let fetch = async |page_size, page_token| {
                let request = ListSessionsRequest { page_size, page_token, state };
                client.promptly(admin.list_sessions(request)).await
            };
            format
                .print(&args.limit.read(fetch).await?, |list| table(&list.sessions, "No sessions."))
        }
        Some(Action::Reset { session, tombstoned, keep_history }) => {
            let target = Some(session.map_or(Target::Tombstoned(tombstoned), Target::Session));
            let done = admin.reset_sessions(ResetSessionsRequest { target, keep_history }).await;
            format.print(&done.rpc()?, |done| {
                format!("Reset {}.", words::count(done.reset, "session"))
            })
        }
        Some(Action::Delete { session }) => {
            let done =
                admin.delete_session(DeleteSessionRequest { session: session.clone() }).await;
            format.print(&done.rpc()?, |_| format!("Erased {session}."))
        }
    }
}

fn parse_state(text: &str) -> Result<SessionState, &'static str> {
    SessionState::from_str_name(&format!("SESSION_STATE_{}", text.to_uppercase()))
        .ok_or("expected idle, queued, running, waiting, interrupted or tombstoned")
}

impl Row for SessionInfo {
    const HEADER: &[&str] = &["SESSION", "STATE", "OPEN TURNS", "ACTIVE", "CREATED"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.session.clone(),
            words::name(self.state()),
            self.unsettled_turns.to_string(),
            words::relative_time(self.active_ms),
            words::local_time(self.created_ms),
        ]
    }
}
