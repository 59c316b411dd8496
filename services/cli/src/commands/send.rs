//! `resurgo send`: one message, one reply, and an exit code that says how the turn ended.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use resurgo_core::limits::{IMAGE_BYTES, MIB, TEXT_BYTES, recognise_image};
use resurgo_proto::{
    Entry, Image, SendMessageRequest, SendMessageResponse, TurnStatus, entry::Body,
};
use tokio::time::sleep;

use crate::{
    client::{Client, Embedded, Gateway, message, newest},
    output::{Format, remark, transcript, words},
};

const APPROVAL_POLL: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes: 0 completed, 1 refused or unreachable, 2 bad arguments, \
    3 failed, 4 stopped, 5 needs a resend, 6 abandoned.")]
pub(crate) struct Args {
    /// The message or a command such as /new; `-` reads it from standard input
    #[arg(required_unless_present = "images")]
    text: Vec<String>,
    /// The conversation, which is created on first use
    #[arg(long, short, default_value = super::DEFAULT_SESSION)]
    session: String,
    /// An idempotency key: sending it again gives the first turn's reply and starts nothing
    #[arg(long)]
    key: Option<String>,
    /// Attach a PNG, JPEG, GIF or WebP file; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// Use this configured model for the turn
    #[arg(long)]
    model: Option<String>,
    /// Pass this to MCP tools, unseen by the model; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    context: Vec<(String, String)>,
    /// Print the turn's id as soon as the message is stored
    #[arg(long, conflicts_with = "local")]
    no_wait: bool,
    /// Run the turn in this process, with no gateway; it is not resumed after a crash
    #[arg(long)]
    local: bool,
}

pub(crate) async fn run(args: Args, client: &Client, format: Format) -> anyhow::Result<ExitCode> {
    let request = args.request()?;
    let response = if args.local {
        in_this_process(client, request).await?
    } else {
        through_gateway(client, &request, !args.no_wait).await?
    };
    let status = response.status();
    format.print(&response, |response| {
        if args.no_wait { response.turn_id.clone() } else { response.reply.clone() }
    })?;
    let code = match status {
        TurnStatus::Failed | TurnStatus::Unspecified => 3,
        TurnStatus::Stopped => 4,
        TurnStatus::NeedsResend => 5,
        TurnStatus::Abandoned => 6,
        _ => return Ok(ExitCode::SUCCESS),
    };
    remark!("Turn {}: {}.", response.turn_id, words::name(status));
    Ok(code.into())
}

/// Uses the coordinator that is running, or else one of its own.
async fn in_this_process(
    client: &Client,
    request: SendMessageRequest,
) -> anyhow::Result<SendMessageResponse> {
    ensure!(client.reach.url.is_none(), "--local uses no gateway; leave out --url");
    client.config.check_secrets()?;
    match client.admin().await {
        Ok(_) => return Ok(resurgo_gateway::run_local(client.config.clone(), request).await?),
        Err(down) if !Embedded::is_possible(client) => return Err(down),
        Err(_) => {}
    }
    let embedded = Embedded::start(client).await?;
    let response = resurgo_gateway::run_local(embedded.client.config.clone(), request).await;
    embedded.stop().await;
    Ok(response?)
}

async fn through_gateway(
    client: &Client,
    request: &SendMessageRequest,
    wait: bool,
) -> anyhow::Result<SendMessageResponse> {
    let gateway = client.gateway()?;
    let accepted = gateway.submit(request).await?;
    if !wait {
        return Ok(accepted);
    }
    let turn = accepted.turn_id.clone();
    tokio::select! {
        outcome = gateway.outcome(request, accepted) => outcome.with_context(|| {
            let key = &request.idempotency_key;
            format!("the message is stored; send it again with `--key {key}` to get its reply")
        }),
        never = announce_approvals(&gateway, &request.session, &turn) => match never {},
    }
}

/// Says why nothing happens while the turn waits for an approval. The wait for the reply reports
/// any trouble with the connection, so this keeps quiet about it.
async fn announce_approvals(gateway: &Gateway, session: &str, turn: &str) -> Infallible {
    let mut announced = 0;
    loop {
        sleep(APPROVAL_POLL).await;
        let Ok(page) = gateway.chat().list_entries(newest(session, 10)).await else { continue };
        let last = page.into_inner().entries.into_iter().rfind(|entry| entry.turn_id == turn);
        if let Some(Entry { number, body: Some(Body::ApprovalRequest(request)), .. }) = last
            && std::mem::replace(&mut announced, number) != number
        {
            let (call, id) = (transcript::approval(&request), &request.approval_id);
            remark!("{call}\nWaiting for `resurgo approvals approve {id}` or `… deny {id}`.");
        }
    }
}

impl Args {
    fn request(&self) -> anyhow::Result<SendMessageRequest> {
        let text = if self.text == ["-"] { read_text(io::stdin())? } else { self.text.join(" ") };
        let mut request = message(&self.session, text);
        if let Some(key) = &self.key {
            ensure!(!key.is_empty(), "--key is empty, so a retry would run twice; give a key");
            request.idempotency_key.clone_from(key);
        }
        request.model = self.model.clone().unwrap_or_default();
        request.context = self.context.iter().cloned().collect();
        for path in &self.images {
            let image = read_image(path).with_context(|| format!("cannot attach {path:?}"))?;
            request.images.push(image);
        }
        Ok(request)
    }
}

fn key_and_value(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn read_text(source: impl Read) -> anyhow::Result<String> {
    let bytes = read_at_most(source, TEXT_BYTES).context("cannot read standard input")?;
    let text = String::from_utf8(bytes).context("standard input is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn read_image(path: &Path) -> anyhow::Result<Image> {
    let data = read_at_most(File::open(path)?, IMAGE_BYTES)?;
    recognise_image(data.into()).context("it is no PNG, JPEG, GIF or WebP image")
}

fn read_at_most(source: impl Read, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "it is over the limit of {} MiB", limit / MIB);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn piped_text_loses_its_byte_order_mark_and_last_line_end() {
        assert_eq!(read_text("\u{feff}  a\r\nb\r\n".as_bytes()).unwrap(), "  a\r\nb");
    }

    #[test]
    fn endless_input_is_refused_with_the_limit() {
        let error = read_text(io::repeat(b'x')).unwrap_err();
        assert!(format!("{error:#}").contains("limit of 1 MiB"));
    }
}
