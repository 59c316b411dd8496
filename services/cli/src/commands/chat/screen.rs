//! Shows a conversation as it streams in.

use std::io::{self, IsTerminal};

use resurgo_proto::{Entry, entry::Body};

use super::keyboard::Printer;
use crate::output::{
    self,
    text::{hang, inert},
    transcript::{self, Voice},
};

pub(super) struct Screen {
    printer: Option<Printer>,
    is_terminal: bool,
    is_styled: bool,
    /// A line is being edited, so only whole lines may be printed.
    pub(super) prompting: bool,
    /// What has been shown of the response that is streaming.
    streamed: String,
}

impl Screen {
    pub(super) fn new(printer: Option<Printer>) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let is_styled = is_terminal && std::env::var_os("NO_COLOR").is_none();
        Self { printer, is_terminal, is_styled, prompting: false, streamed: String::new() }
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// A pipe gets only committed text, since it cannot be told to forget any.
    pub(super) fn delta(&mut self, text: &str) -> anyhow::Result<()> {
        if !self.is_terminal || self.prompting {
            return Ok(());
        }
        self.streamed += text;
        output::write(&inert(text))
    }

    pub(super) fn discard(&mut self) -> anyhow::Result<()> {
        if std::mem::take(&mut self.streamed).is_empty() {
            return Ok(());
        }
        output::write("\n")?;
        self.aside("That answer was cut off, and does not count.")
    }

    /// Shows a new entry. The user's own words are on the screen already.
    pub(super) fn entry(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let is_response = matches!(entry.body, Some(Body::Response(_)));
        for (voice, text) in transcript::lines(entry) {
            match voice {
                Voice::User if !self.prompting => {}
                Voice::Agent if is_response && text.starts_with(&self.streamed) => {
                    let shown = std::mem::take(&mut self.streamed).len();
                    self.print(inert(&text[shown..]))?;
                }
                _ => {
                    self.discard()?;
                    self.line(entry, voice, &text)?;
                }
            }
        }
        Ok(())
    }

    /// Shows an entry from before this chat began.
    pub(super) fn recap(&mut self, entry: &Entry) -> anyhow::Result<()> {
        transcript::lines(entry).iter().try_for_each(|(voice, text)| self.line(entry, *voice, text))
    }

    pub(super) fn aside(&mut self, text: &str) -> anyhow::Result<()> {
        self.marked(text, DIM)
    }

    fn line(&mut self, entry: &Entry, voice: Voice, text: &str) -> anyhow::Result<()> {
        match (voice, &entry.body) {
            (Voice::User, _) => self.print(format!("> {}", inert(text))),
            (Voice::Agent, _) => self.print(inert(text)),
            (_, Some(Body::ApprovalRequest(_) | Body::Notice(_))) => self.marked(text, YELLOW),
            _ => self.aside(text),
        }
    }

    /// Prints what is not the agent's own words, in a colour that the agent cannot produce.
    fn marked(&mut self, text: &str, style: &str) -> anyhow::Result<()> {
        let text = format!("* {}", hang(&inert(text), "  "));
        self.print(if self.is_styled { format!("{style}{text}{PLAIN}") } else { text })
    }

    fn print(&mut self, line: String) -> anyhow::Result<()> {
        match &mut self.printer {
            Some(printer) if self.prompting => Ok(printer.print(line + "\n")?),
            _ => output::write(&(line + "\n")),
        }
    }
}

const DIM: &str = "\x1b[2m";
const YELLOW: &str = "\x1b[33m";
const PLAIN: &str = "\x1b[0m";
