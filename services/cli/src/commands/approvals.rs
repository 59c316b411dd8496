//! `resurgo approvals`: the calls that wait for an owner's word.

use resurgo_proto::{DecideApprovalRequest, ListApprovalsRequest, ListApprovalsResponse};

use crate::{
    client::{Client, Limit, Rpc},
    output::{Format, transcript, words},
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
    /// Let the call run, once
    Approve { id: String },
    /// Refuse the call
    Deny { id: String },
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let mut admin = client.admin().await?;
    let (id, approve, verdict) = match args.action {
        Some(Action::Approve { id }) => (id, true, "Approved"),
        Some(Action::Deny { id }) => (id, false, "Denied"),
        None => {
            let fetch = async |page_size, page_token| {
                admin.list_approvals(ListApprovalsRequest { page_size, page_token }).await.rpc()
            };
            return format.print(&args.limit.read(fetch).await?, describe);
        }
    };
    let request = DecideApprovalRequest { approval_id: id.clone(), approve };
    format.print(&admin.decide_approval(request).await.rpc()?, |_| format!("{verdict} {id}."))
}

/// No table, because a command must be shown whole.
fn describe(list: &ListApprovalsResponse) -> String {
    if list.approvals.is_empty() {
        return "No approvals are pending.".to_owned();
    }
    let mut text = String::new();
    for approval in &list.approvals {
        let request = approval.request.clone().unwrap_or_default();
        let (call, stale) =
            (transcript::approval(&request), words::relative_time(request.expires_ms));
        text += &format!("{call}\nSession {}; goes stale {stale}.\n\n", approval.session);
    }
    text + "Answer with `resurgo approvals approve ID` or `resurgo approvals deny ID`."
}
