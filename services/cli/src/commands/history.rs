//! `resurgo history`: a session's transcript.

use anyhow::ensure;
use resurgo_core::refusal::Refused;
use resurgo_proto::{Entry, ListEntriesRequest, ListEntriesResponse};

use crate::{
    client::Client,
    output::{Format, remark, say, text::hang, transcript, words},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[arg(default_value = super::DEFAULT_SESSION)]
    session: String,
    /// Only the newest entries, at most 1,000
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: Option<u32>,
    /// Also show what /new has archived
    #[arg(long)]
    archived: bool,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<()> {
    let gateway = client.gateway()?;
    let request = ListEntriesRequest {
        session: args.session.clone(),
        page_size: args.limit.unwrap_or(1000),
        newest: args.limit.is_some(),
        include_archived: args.archived,
        ..Default::default()
    };
    // Text goes out page by page, but JSON is one document.
    let mut whole = ListEntriesResponse::default();
    let mut is_empty = true;
    let take = |mut page: ListEntriesResponse| {
        is_empty &= page.entries.is_empty();
        if format.json {
            whole.entries.append(&mut page.entries);
        }
        page.entries.iter().try_for_each(print)?;
        whole = ListEntriesResponse { entries: std::mem::take(&mut whole.entries), ..page };
        Ok(())
    };
    gateway.each_page(request, take).await?;

    let session = args.session;
    ensure!(whole.last_number > 0, Refused::no_session(&session));
    if format.json {
        return format.print(&whole, |_| String::new());
    }
    if is_empty {
        remark!("Session {session} has been reset; --archived shows what came before.");
    }
    for turn in &whole.unsettled {
        remark!("Turn {} is {}.", turn.turn_id, words::name(turn.status()));
    }
    Ok(())
}

fn print(entry: &Entry) -> anyhow::Result<()> {
    for (voice, text) in transcript::lines(entry) {
        let head = format!("{}  {:<6}  ", words::local_time(entry.time_ms), words::name(voice));
        say!("{head}{}", hang(&text, &" ".repeat(head.len())))?;
    }
    Ok(())
}
