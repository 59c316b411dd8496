//! `resurgo acp`, driven by a client on the protocol's own library.

use std::{fs, process::Stdio};

use agent_client_protocol::{
    Agent, ByteStreams, Client, Error, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            CancelNotification, ContentBlock, ContentChunk, InitializeRequest, LoadSessionRequest,
            McpServer, McpServerStdio, NewSessionRequest, PermissionOptionKind, PromptRequest,
            RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
            SelectedPermissionOutcome, SessionId, SessionNotification, SessionUpdate, StopReason,
            ToolCallStatus,
        },
    },
};
use anyhow::{Context, Result};
use resurgo_proto::{AddScheduleRequest, SessionState};
use resurgo_test_support::{
    cluster::{Cluster, Signal},
    wait::{in_time, until},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::{oneshot, watch},
    task::JoinHandle,
};
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use super::{WHOLE_STORY, scripted_model};

/// An editor, which answers every request for permission in one way. Dropping it kills the bridge.
struct Editor {
    agent: ConnectionTo<Agent>,
    updates: watch::Sender<Vec<SessionUpdate>>,
    bridge: Child,
}

impl Editor {
    async fn open(cluster: &Cluster, choice: PermissionOptionKind) -> Result<Self> {
        let mut command = cluster.command(&["acp"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut bridge = command.spawn()?;
        let (stdin, stdout) = bridge.stdin.take().zip(bridge.stdout.take()).context("no pipes")?;
        let updates = watch::Sender::<Vec<_>>::default();
        let (record, (connected, connection)) = (updates.clone(), oneshot::channel());
        let client = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, _| {
                    record.send_modify(|updates| updates.push(notification.update));
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let option = request.options.into_iter().find(|option| option.kind == choice);
                    let id = option.ok_or_else(Error::invalid_params)?.option_id;
                    let outcome =
                        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(id));
                    responder.respond(RequestPermissionResponse::new(outcome))
                },
                on_receive_request!(),
            );
        let pipes = ByteStreams::new(stdin.compat_write(), stdout.compat());
        tokio::spawn(client.connect_with(pipes, async |agent| {
            drop(connected.send(agent));
            std::future::pending::<Result<(), Error>>().await
        }));

        let agent = connection.await?;
        let hello = agent.send_request(InitializeRequest::new(ProtocolVersion::V1)).block_task();
        assert!(in_time("the handshake", hello).await??.agent_capabilities.load_session);
        Ok(Self { agent, updates, bridge })
    }

    async fn new_session(&self, cluster: &Cluster) -> Result<SessionId> {
        let request = self.agent.send_request(NewSessionRequest::new(cluster.workspace()));
        Ok(in_time("a session", request.block_task()).await??.session_id)
    }

    fn prompt(&self, session: &SessionId, text: &str) -> JoinHandle<Result<StopReason>> {
        let request =
            self.agent.send_request(PromptRequest::new(session.clone(), vec![text.into()]));
        tokio::spawn(async { Ok(in_time("a turn", request.block_task()).await??.stop_reason) })
    }

    /// What it has been shown, with the user's words in angle brackets.
    fn screen(&self) -> String {
        let text = |chunk: &ContentChunk| match &chunk.content {
            ContentBlock::Text(text) => text.text.clone(),
            other => format!("{other:?}"),
        };
        let show = |update: &SessionUpdate| match update {
            SessionUpdate::UserMessageChunk(chunk) => format!("<{}>", text(chunk)),
            SessionUpdate::AgentMessageChunk(chunk) => text(chunk),
            _ => String::new(),
        };
        self.updates.borrow().iter().map(show).collect()
    }

    fn last_call_status(&self) -> Option<ToolCallStatus> {
        self.updates.borrow().iter().rev().find_map(|update| match update {
            SessionUpdate::ToolCallUpdate(update) => update.fields.status,
            _ => None,
        })
    }

    async fn wait_to_see(&self, text: &str) -> Result<()> {
        until(text, || self.screen().contains(text)).await
    }
}

#[tokio::test]
async fn an_editor_holds_a_streamed_conversation() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let session = editor.new_session(&cluster).await?;

    let turn = editor.prompt(&session, "a story");
    editor.wait_to_see("Once upon a time,").await?;
    model.release();
    assert_eq!(turn.await??, StopReason::EndTurn);
    assert_eq!(editor.screen(), WHOLE_STORY);

    assert_eq!(editor.prompt(&session, "thanks").await??, StopReason::EndTurn);
    assert!(editor.screen().ends_with("thanks"));
    assert_eq!(model.ledger().about("thanks")[0].messages.len(), 3);
    assert!(editor.prompt(&session, " ").await?.unwrap_err().to_string().contains("empty"));
    Ok(())
}

#[tokio::test]
async fn a_command_runs_only_if_the_editor_allows_it() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    for (choice, status, runs) in [
        (PermissionOptionKind::RejectOnce, ToolCallStatus::Failed, ""),
        (PermissionOptionKind::AllowOnce, ToolCallStatus::Completed, "ran\n"),
    ] {
        let editor = Editor::open(&cluster, choice).await?;
        let session = editor.new_session(&cluster).await?;
        assert_eq!(editor.prompt(&session, "run it").await??, StopReason::EndTurn);
        assert_eq!(editor.last_call_status(), Some(status));
        assert!(editor.screen().starts_with("It said"), "{}", editor.screen());
        assert_eq!(fs::read_to_string(cluster.workspace().join("runs")).unwrap_or_default(), runs);
    }
    Ok(())
}

#[tokio::test]
async fn an_approval_that_was_left_open_is_put_to_the_next_editor() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    cluster.client().send("s", "run it", "").await?;
    cluster.client().wait_for_state("s", SessionState::Waiting).await?;

    let editor = Editor::open(&cluster, PermissionOptionKind::AllowOnce).await?;
    let session = SessionId::new("s");
    assert_eq!(editor.prompt(&session, "hello").await??, StopReason::EndTurn);
    assert_eq!(fs::read_to_string(cluster.workspace().join("runs"))?, "ran\n");
    editor.prompt(&session, "/status").await??;
    assert!(editor.screen().contains("Idle") && !editor.screen().contains("Approved"));
    Ok(())
}

#[tokio::test]
async fn cancelling_stops_the_model_call_and_leaves_the_session_usable() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let session = editor.new_session(&cluster).await?;
    let turn = editor.prompt(&session, "slow");
    model.wait_for_count("slow", 1).await?;

    editor.agent.send_notification(CancelNotification::new(session.clone()))?;
    assert_eq!(turn.await??, StopReason::Cancelled);
    model.wait_for("the call to be dropped", |ledger| ledger.open == 0).await?;
    assert_eq!(editor.prompt(&session, "hello").await??, StopReason::EndTurn);
    Ok(())
}

#[tokio::test]
async fn a_prompt_that_is_cancelled_during_an_outage_ends_at_once_and_is_never_sent() -> Result<()>
{
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let session = editor.new_session(&cluster).await?;
    cluster.gateway.kill().await?;
    let turn = editor.prompt(&session, "never mind");
    editor.agent.send_notification(CancelNotification::new(session.clone()))?;
    assert_eq!(turn.await??, StopReason::Cancelled);

    cluster.gateway.start().await?;
    editor.prompt(&session, "hello").await??;
    assert_eq!(cluster.client().explain(&session.0).await?.turns.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_prompt_that_is_cancelled_during_a_drain_does_not_wait_for_the_next_gateway() -> Result<()>
{
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let session = editor.new_session(&cluster).await?;
    cluster.client().send("other", "slow", "").await?;
    model.wait_for_count("slow", 1).await?;
    cluster.gateway.signal(Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;

    let turn = editor.prompt(&session, "never mind");
    let mut remarks = BufReader::new(editor.bridge.stderr.take().context("no pipe")?).lines();
    let remark = in_time("the refusal", remarks.next_line()).await??.unwrap_or_default();
    assert!(remark.contains("Waiting for the gateway"), "{remark}");
    editor.agent.send_notification(CancelNotification::new(session))?;
    assert_eq!(turn.await??, StopReason::Cancelled);
    assert_eq!(model.count("never mind"), 0);
    Ok(())
}

#[tokio::test]
async fn the_user_is_told_once_that_the_editors_folder_and_servers_are_not_used() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let servers = vec![McpServer::Stdio(McpServerStdio::new("notes", "/bin/true"))];
    let new = editor.agent.send_request(NewSessionRequest::new("/project").mcp_servers(servers));
    let session = in_time("a session", new.block_task()).await??.session_id;
    for text in ["hello", "again"] {
        editor.prompt(&session, text).await??;
    }
    let (screen, workspace) = (editor.screen(), cluster.workspace());
    let place = format!("[The agent works in `{}`, not in `/project`.", workspace.display());
    assert!(screen.starts_with(&place), "{screen}");
    assert_eq!(screen.matches("servers (notes) are not used").count(), 1, "{screen}");

    let load = editor.agent.send_request(LoadSessionRequest::new(session.clone(), "/another"));
    in_time("the history", load.block_task()).await??;
    editor.prompt(&session, "hello").await??;
    assert!(editor.screen().contains("not in `/another`"));
    Ok(())
}

#[tokio::test]
async fn a_report_in_the_middle_of_an_answer_does_not_cut_it_off() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let turn = editor.prompt(&SessionId::new("s"), "a story");
    editor.wait_to_see("Once upon a time,").await?;
    let [session, message, at] = ["s", "news", "in 1s"].map(String::from);
    let job = AddScheduleRequest { session, message, at, ..Default::default() };
    cluster.admin().add_schedule(job).await?;
    editor.wait_to_see("news").await?;

    model.release();
    assert_eq!(turn.await??, StopReason::EndTurn);
    let screen = editor.screen();
    assert!(screen.matches("Once").count() == 1 && screen.ends_with("the end."), "{screen}");
    Ok(())
}

#[tokio::test]
async fn after_a_kill_the_turn_fails_and_the_editor_loads_the_session_and_goes_on() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let session = editor.new_session(&cluster).await?;
    editor.prompt(&session, "hello").await??;
    let turn = editor.prompt(&session, "a story");
    editor.wait_to_see("Once upon a time,").await?;

    cluster.gateway.restart().await?;
    assert!(turn.await?.unwrap_err().to_string().contains("a restart interrupted it"));
    assert!(editor.screen().contains("was cut off"));
    drop(editor);

    let editor = Editor::open(&cluster, PermissionOptionKind::RejectOnce).await?;
    let load =
        editor.agent.send_request(LoadSessionRequest::new(session.clone(), cluster.workspace()));
    in_time("the history", load.block_task()).await??;
    let screen = editor.screen();
    assert!(screen.starts_with("<hello>echo:") && screen.contains("<a story>"), "{screen}");
    assert!(screen.contains("a restart interrupted it") && !screen.contains("Once"), "{screen}");

    assert_eq!(editor.prompt(&session, "go on").await??, StopReason::EndTurn);
    let ledger = model.ledger();
    assert!(ledger.about("go on")[0].body.contains("hello"));
    assert_eq!(ledger.requests.len(), 3);
    Ok(())
}
