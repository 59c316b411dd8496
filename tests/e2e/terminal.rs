//! `resurgo chat`, on a terminal and on a pipe.

use std::{
    fs::File,
    io::{Read, Write},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result};
use nix::pty::{Winsize, openpty};
use resurgo_proto::{SessionState, TurnStatus};
use resurgo_test_support::{
    cluster::{Cluster, Signal},
    model::{Answer, FakeModel},
    wait::{in_time, until},
};
use rustix::process::{Pid, kill_process};
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Child};

const PROMPT: &str = "> ";
const LEFT: &str = "\x1b[D";
const UP: &str = "\x1b[A";
const CTRL_D: &str = "\x04";

struct Terminal {
    chat: Child,
    keyboard: File,
    /// What has been printed, and not yet been looked at.
    unread: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn open(cluster: &Cluster) -> Result<Self> {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        let mut chat = cluster.command(&["chat"]);
        chat.env("TERM", "xterm").stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?);
        let chat = chat.stderr(pty.slave).spawn()?;
        let keyboard = File::from(pty.master);
        let unread = Arc::<Mutex<Vec<u8>>>::default();
        let (mut screen, printed) = (keyboard.try_clone()?, unread.clone());
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                printed.lock().expect("not poisoned").extend(&buffer[..length]);
            }
        });
        Ok(Self { chat, keyboard, unread })
    }

    /// Waits for `text`, and returns what came before it.
    async fn shows(&self, text: &str) -> Result<String> {
        let unread = || self.unread.lock().expect("not poisoned");
        let screen = || String::from_utf8_lossy(&unread()).into_owned();
        until(text, || screen().contains(text)).await.with_context(screen)?;
        let before = screen().split(text).next().unwrap_or_default().to_owned();
        unread().drain(..before.len() + text.len());
        Ok(before)
    }

    async fn answer(&mut self, prompt: &str, keys: &str) -> Result<()> {
        self.shows(prompt).await?;
        Ok(self.keyboard.write_all(keys.as_bytes())?)
    }
}

#[tokio::test]
async fn lines_can_be_edited_and_recalled_and_the_next_chat_recaps_them() -> Result<()> {
    let model = FakeModel::start(|request| {
        Answer::text(format!("reply {}", request.messages.len().div_ceil(2)))
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut terminal = Terminal::open(&cluster)?;

    terminal.answer(PROMPT, &format!("helo{LEFT}l\r")).await?;
    terminal.shows("reply 1").await?;
    terminal.answer(PROMPT, &format!("{UP} again\r")).await?;
    terminal.shows("reply 2").await?;
    terminal.answer(PROMPT, "/status\r").await?;
    terminal.shows("Idle.").await?;
    terminal.answer(PROMPT, CTRL_D).await?;
    assert!(in_time("the chat to end", terminal.chat.wait()).await??.success());
    assert_eq!((model.count("hello"), model.count("hello again")), (2, 1));

    Terminal::open(&cluster)?.shows("> hello again\r\nreply 2").await.map(drop)
}

#[tokio::test]
async fn an_answer_streams_and_starts_over_after_a_crash() -> Result<()> {
    let model = FakeModel::start(|request| match request.attempt {
        1 => Answer::text("half of").then_hold(),
        _ => Answer::text_in_chunks("the whole answer", 4),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut terminal = Terminal::open(&cluster)?;
    terminal.answer(PROMPT, "hello\r").await?;
    terminal.shows("half of").await?;

    cluster.gateway.kill().await?;
    terminal.shows("cut off").await?;
    cluster.gateway.start().await?;
    terminal.shows("the whole answer").await?;
    assert!(!terminal.shows(PROMPT).await?.contains("answer"), "the answer was shown twice");
    Ok(())
}

#[tokio::test]
async fn a_chat_goes_on_after_its_session_has_been_deleted() -> Result<()> {
    let model = FakeModel::start(|request| {
        Answer::text(if request.asks("first") { "reply one" } else { "reply two" })
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut terminal = Terminal::open(&cluster)?;
    terminal.answer(PROMPT, "first\r").await?;
    terminal.shows("reply one").await?;

    cluster.cli(&["sessions", "delete", "main"]).await?;
    terminal.answer(PROMPT, "/status\r").await?;
    terminal.shows("Idle.").await?;
    terminal.answer(PROMPT, "second\r").await?;
    terminal.shows("reply two").await?;
    assert!(!terminal.shows(PROMPT).await?.contains("cut off"));
    Ok(())
}

#[tokio::test]
async fn an_interrupt_stops_the_turn_and_keeps_the_chat() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text("thinking").then_hold()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut terminal = Terminal::open(&cluster)?;
    terminal.answer(PROMPT, "hello\r").await?;
    terminal.shows("thinking").await?;

    let pid = terminal.chat.id().and_then(|id| Pid::from_raw(id as i32));
    kill_process(pid.context("the chat has ended")?, Signal::INT)?;
    terminal.shows("This turn was stopped.").await?;
    terminal.shows(PROMPT).await?;
    let explained = cluster.client().wait_for_state("main", SessionState::Idle).await?;
    assert_eq!(explained.turns[0].status(), TurnStatus::Stopped);
    Ok(())
}

#[tokio::test]
async fn a_command_is_shown_and_runs_once_the_user_agrees() -> Result<()> {
    let model = FakeModel::start(|request| match request.results()[..] {
        [] => Answer::call("exec", json!({ "command": "expr 40 + 2" })),
        [output, ..] => Answer::text(format!("It printed {output}")),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut terminal = Terminal::open(&cluster)?;
    terminal.answer(PROMPT, "add\r").await?;
    terminal.shows("command: expr 40 + 2").await?;
    terminal.answer("[y/N] ", "y\r").await?;
    terminal.shows("It printed").await?;
    terminal.shows("42").await.map(drop)
}

#[tokio::test]
async fn on_a_pipe_each_line_gets_its_reply_and_nothing_else_is_printed() -> Result<()> {
    let model =
        FakeModel::start(|request| Answer::text(request.messages.len().to_string())).await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut chat =
        cluster.command(&["chat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    chat.stdin.take().context("no pipe")?.write_all(b"one\r\n\ntwo").await?;
    let output = in_time("the chat to end", chat.wait_with_output()).await??;
    assert_eq!((output.status.code(), &*String::from_utf8(output.stdout)?), (Some(0), "1\n3\n"));
    Ok(())
}
