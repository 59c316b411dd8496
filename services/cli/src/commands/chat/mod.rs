//! `resurgo chat`: a conversation in the terminal, which carries on through restarts.

mod keyboard;
mod screen;

use std::collections::VecDeque;

use resurgo_proto::{Entry, SendMessageRequest, entry::Body};
use tokio::signal::unix::{SignalKind, signal};

use self::{keyboard::Keyboard, screen::Screen};
use crate::{
    client::{Client, Conversation, Gateway, Update, message},
    output::remark,
};

/// How many past entries a returning user sees.
const RECAP: u32 = 12;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The conversation, which is created on first use
    #[arg(long, short, default_value = super::DEFAULT_SESSION)]
    session: String,
    /// Use this configured model
    #[arg(long)]
    model: Option<String>,
}

struct Chat {
    args: Args,
    gateway: Gateway,
    conversation: Conversation,
    keyboard: Keyboard,
    screen: Screen,
    /// The ids of the approvals that the user has yet to answer.
    approvals: VecDeque<String>,
    /// The approval that the open prompt asks about.
    asking: Option<String>,
}

pub(crate) async fn run(args: Args, client: &Client) -> anyhow::Result<()> {
    let gateway = client.gateway()?;
    let (conversation, recap) = Conversation::join(&gateway, &args.session, RECAP).await?;
    let (keyboard, printer) = Keyboard::open()?;
    let screen = Screen::new(printer);
    let approvals = VecDeque::new();
    let mut chat = Chat { args, gateway, conversation, keyboard, screen, approvals, asking: None };

    if chat.screen.is_terminal() {
        let session = &chat.args.session;
        remark!("Session {session}. /help lists commands, Ctrl-C stops a turn, Ctrl-D leaves.");
        for entry in &recap.entries {
            chat.screen.recap(entry)?;
            chat.track_approvals(entry);
        }
        if recap.unsettled.is_empty() {
            chat.approvals.clear();
        }
    }
    chat.converse().await
}

impl Chat {
    async fn converse(&mut self) -> anyhow::Result<()> {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let mut stopping = false;
        loop {
            self.prompt();
            tokio::select! {
                line = self.keyboard.line() => {
                    self.screen.prompting = false;
                    let Some(line) = line? else { return Ok(()) };
                    stopping = false;
                    tokio::select! {
                        () = self.enter(line) => {}
                        _ = interrupts.recv() => remark!("Gave up; it may have been stored."),
                    }
                }
                update = self.conversation.next() => self.show(update?)?,
                _ = interrupts.recv() => {
                    if !self.conversation.is_busy() || std::mem::replace(&mut stopping, true) {
                        return Ok(());
                    }
                    // In the background, so that a second Ctrl-C leaves even with no gateway.
                    let (gateway, stop) = (self.gateway.clone(), self.command("/stop"));
                    tokio::spawn(async move { report(gateway.submit(&stop).await) });
                }
            }
        }
    }

    /// Opens a prompt if it is the user's move.
    fn prompt(&mut self) {
        if self.screen.prompting {
            return;
        }
        self.asking = self.approvals.pop_front();
        let prompt = match self.asking {
            Some(_) => "Run it? [y/N] ",
            None if self.conversation.is_busy() => return,
            None => "> ",
        };
        self.screen.prompting = true;
        self.keyboard.ask(prompt);
    }

    async fn enter(&mut self, line: String) {
        if let Some(id) = self.asking.take() {
            let agrees = ["y", "yes"].contains(&line.trim().to_lowercase().as_str());
            let answer =
                self.command(&format!("/{} {id}", if agrees { "approve" } else { "deny" }));
            report(self.gateway.submit(&answer).await);
        } else if !line.trim().is_empty() {
            let mut request = message(&self.args.session, line);
            request.model = self.args.model.clone().unwrap_or_default();
            report(self.conversation.send(request).await);
        }
    }

    fn command(&self, text: &str) -> SendMessageRequest {
        message(&self.args.session, text)
    }

    fn show(&mut self, update: Update) -> anyhow::Result<()> {
        match update {
            Update::Delta(text) => self.screen.delta(&text),
            Update::Discard => self.screen.discard(),
            Update::Settled(_) => {
                self.approvals.clear();
                self.screen.discard()
            }
            Update::Entry(entry) => {
                self.screen.entry(&entry)?;
                if !self.screen.prompting {
                    self.track_approvals(&entry);
                } else if let Some(Body::ApprovalRequest(request)) = &entry.body {
                    // The line being typed is a message, and must not pass for an answer.
                    let id = &request.approval_id;
                    self.screen.aside(&format!("Answer with /approve {id} or /deny {id}."))?;
                }
                Ok(())
            }
        }
    }

    fn track_approvals(&mut self, entry: &Entry) {
        match &entry.body {
            Some(Body::ApprovalRequest(request)) => {
                self.approvals.push_back(request.approval_id.clone());
            }
            Some(Body::ApprovalDecision(decision)) => {
                self.approvals.retain(|id| *id != decision.approval_id);
            }
            _ => {}
        }
    }
}

/// A refused message does not end the chat.
fn report<T>(result: anyhow::Result<T>) {
    if let Err(error) = result {
        remark!("error: {error:#}");
    }
}
