//! Line editing, on a thread of its own because it blocks.

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
    sync::mpsc,
    thread,
};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::{DefaultEditor, ExternalPrinter, error::ReadlineError};
use tokio::sync::mpsc::{Receiver, channel};

/// Prints above the line that is being edited.
pub(super) type Printer = Box<dyn ExternalPrinter + Send>;

pub(super) struct Keyboard {
    prompts: mpsc::Sender<&'static str>,
    lines: Receiver<Result<String, ReadlineError>>,
    /// The terminal's settings as they were, in case the chat ends in the middle of a prompt.
    settings: Option<Termios>,
}

impl Keyboard {
    /// There is a printer only on a terminal.
    pub(super) fn open() -> anyhow::Result<(Self, Option<Printer>)> {
        let mut editor = DefaultEditor::new()?;
        let printer = editor.create_external_printer().ok().map(|it| Box::new(it) as Printer);
        let (prompts, asked) = mpsc::channel::<&str>();
        let (typed, lines) = channel(1);
        let shows_prompts = io::stdin().is_terminal();
        thread::spawn(move || {
            for prompt in asked {
                let line = editor.readline(if shows_prompts { prompt } else { "" });
                if let Ok(line) = &line {
                    let _ = editor.add_history_entry(line);
                }
                if typed.blocking_send(line).is_err() {
                    break;
                }
            }
        });
        Ok((Self { prompts, lines, settings: tcgetattr(io::stdin()).ok() }, printer))
    }

    pub(super) fn ask(&self, prompt: &'static str) {
        // If the thread is gone, `line` reports the end of input.
        let _ = self.prompts.send(prompt);
    }

    /// The answer to [`Self::ask`], or `None` at the end of input. Ctrl-C gives an empty line.
    pub(super) async fn line(&mut self) -> anyhow::Result<Option<String>> {
        match self.lines.recv().await {
            Some(Ok(line)) => Ok(Some(line)),
            Some(Err(ReadlineError::Interrupted)) => Ok(Some(String::new())),
            Some(Err(ReadlineError::Eof)) | None => Ok(None),
            Some(Err(error)) => Err(error.into()),
        }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(settings) = &self.settings {
            let _ = tcsetattr(io::stdin().as_fd(), OptionalActions::Now, settings);
        }
    }
}
