//! `resurgo deliveries`: the outbox and its dead letters.

use resurgo_proto::{
    DeliveryInfo, DropDeliveryRequest, ListDeliveriesRequest, RetryDeliveryRequest,
};

use crate::{
    client::{Client, Limit, Rpc},
    output::{Format, Row, table, text::brief, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only dead letters, and sends whose outcome is unknown
    #[arg(long)]
    dead: bool,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Queue a dead or unknown delivery again; an unknown one may then arrive twice
    Retry { id: String },
    /// Give a delivery up
    Drop { id: String },
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let mut admin = client.admin().await?;
    match args.action {
        None => {
            let dead_letters = args.dead;
            let fetch = async |page_size, page_token| {
                let request = ListDeliveriesRequest { page_size, page_token, dead_letters };
                admin.list_deliveries(request).await.rpc()
            };
            let list = args.limit.read(fetch).await?;
            format.print(&list, |list| table(&list.deliveries, "No deliveries."))
        }
        Some(Action::Retry { id }) => {
            let done = admin.retry_delivery(RetryDeliveryRequest { delivery_id: id.clone() }).await;
            format.print(&done.rpc()?, |_| format!("Queued delivery {id} again."))
        }
        Some(Action::Drop { id }) => {
            let done = admin.drop_delivery(DropDeliveryRequest { delivery_id: id.clone() }).await;
            format.print(&done.rpc()?, |_| format!("Dropped delivery {id}."))
        }
    }
}

impl Row for DeliveryInfo {
    const HEADER: &[&str] =
        &["DELIVERY", "STATE", "SESSION", "TRIES", "CREATED", "TEXT", "PROBLEM"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.delivery_id.clone(),
            words::name(self.state()),
            self.session.clone(),
            self.tries.to_string(),
            words::relative_time(self.created_ms),
            brief(&self.text),
            brief(&self.detail),
        ]
    }
}
