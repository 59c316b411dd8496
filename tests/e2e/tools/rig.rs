//! A cluster whose model makes the calls that a message lists, and replies with their results.

use std::fs;

use anyhow::{Context, Result, ensure};
use resurgo_gateway::tools::sandbox;
use resurgo_proto::{
    ApprovalRequest, DecideApprovalRequest, ListApprovalsRequest, ListTasksRequest, NoticeKind,
    SendMessageRequest, SendMessageResponse, TaskInfo, TaskState, TurnStatus,
};
use resurgo_test_support::{
    cluster::{AdminClient, Cluster, notices, request},
    model::{Answer, FakeModel, ModelRequest},
    wait::{eventually, until},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

pub(super) const SESSION: &str = "s";
/// The timeout ends what a failed test leaves running.
pub(super) const EXEC: &str = "[tools]\nexec = \"allow\"\nexec_timeout = \"2m\"\n";
/// Shell code that waits for [`Rig::open_gate`].
pub(super) const GATE: &str = "until [ -e gate ]; do sleep 0.05; done";

/// A tool and its arguments. A JSON string stands for arguments that are sent as they are.
pub(super) type Call = (&'static str, Value);

pub(super) fn exec(command: &str) -> Call {
    ("exec", json!({ "command": command }))
}

pub(super) fn read(path: &str) -> Call {
    ("read_file", json!({ "path": path }))
}

pub(super) fn write(path: &str, content: &str) -> Call {
    ("write_file", json!({ "path": path, "content": content }))
}

/// A message on which the model makes `calls`, one after another, whatever comes of them.
pub(super) fn plan(calls: &[Call]) -> SendMessageRequest {
    let key = format!("{:x}", rand::random::<u64>());
    request(SESSION, &format!("{key} plan: {}", json!(calls)), &key)
}

/// Any other message is echoed; one that says "hold", only once the model is released.
pub(super) fn follow_plan(request: &ModelRequest) -> Answer {
    let Some((_, calls)) = request.user_text().split_once("plan: ") else {
        let echo = Answer::echo(request);
        return if request.asks("hold") { echo.held() } else { echo };
    };
    let calls: Vec<(String, Value)> = serde_json::from_str(calls).expect("a plan");
    let results = request.results();
    let run_id = results.iter().find_map(|it| it.split_once("run_id \"")?.1.split('"').next());
    match calls.get(results.len()) {
        Some((tool, Value::String(raw))) => Answer::call(tool, raw),
        Some((tool, _)) if tool == "code_wait" => Answer::call(tool, json!({ "run_id": run_id })),
        Some((tool, arguments)) => Answer::call(tool, arguments),
        None => Answer::text(json!(results).to_string()),
    }
}

pub(super) struct Rig {
    pub(super) cluster: Cluster,
    pub(super) model: FakeModel,
    _approver: Option<AbortOnDropHandle<()>>,
}

impl Rig {
    /// Starts nothing but the model. `config` may begin with further keys of `[model]`.
    pub(super) async fn new(config: &str) -> Result<Self> {
        let model = FakeModel::start(follow_plan).await?;
        let cluster = Cluster::new(model.config() + config)?;
        // On a kernel without Landlock even an allowed command needs approval.
        let approver = (config.contains(EXEC) && !sandbox::status().confined)
            .then(|| AbortOnDropHandle::new(tokio::spawn(approve_all(cluster.admin()))));
        Ok(Self { cluster, model, _approver: approver })
    }

    pub(super) async fn start(config: &str) -> Result<Self> {
        let rig = Self::new(config).await?;
        rig.cluster.boot().await?;
        Ok(rig)
    }

    pub(super) fn configure(&self, config: &str) -> Result<()> {
        self.cluster.configure(self.model.config() + config)
    }

    /// Returns once the message is acknowledged.
    pub(super) async fn begin(&self, message: SendMessageRequest) -> Result<SendMessageRequest> {
        self.cluster.client().insist(message.clone()).await?;
        Ok(message)
    }

    /// Starts both services, and has the gateway die at `failpoint` over `message`.
    pub(super) async fn crash_at(
        &self,
        failpoint: &str,
        message: &SendMessageRequest,
    ) -> Result<()> {
        self.cluster.coordinator.start().await?;
        self.cluster.gateway.spawn_failing_at(failpoint)?;
        self.cluster.gateway.ready().await?;
        drop(self.cluster.client().call(message.clone()).await);
        self.cluster.gateway.exited().await.map(drop)
    }

    /// Starts both services, and kills both before anyone hears of an entry of this `kind`.
    pub(super) async fn crash_after_commit_of(
        &self,
        kind: &str,
        message: &SendMessageRequest,
    ) -> Result<()> {
        let Cluster { coordinator, gateway, .. } = &self.cluster;
        coordinator.spawn_failing_at(&format!("coordinator.after_commit.{kind}"))?;
        gateway.start().await?;
        let crash = async {
            coordinator.exited().await?;
            gateway.kill().await
        };
        let client = self.cluster.client();
        tokio::join!(crash, client.call(message.clone())).0
    }

    pub(super) async fn outcome(
        &self,
        message: &SendMessageRequest,
    ) -> Result<SendMessageResponse> {
        self.cluster.client().insist(SendMessageRequest { wait: true, ..message.clone() }).await
    }

    /// What the model got for each call of a plan, whose turn must complete.
    pub(super) async fn results(&self, message: &SendMessageRequest) -> Result<Vec<String>> {
        let turn = self.outcome(message).await?;
        ensure!(turn.status() == TurnStatus::Completed, "{turn:?}");
        Ok(serde_json::from_str(&turn.reply)?)
    }

    /// The turn must end in the session's only resend notice, which this returns.
    pub(super) async fn resend_notice(&self, message: &SendMessageRequest) -> Result<String> {
        let turn = self.outcome(message).await?;
        ensure!(turn.status() == TurnStatus::NeedsResend, "{turn:?}");
        let entries = self.cluster.client().entries(&message.session).await?;
        assert_eq!(notices(&entries, NoticeKind::Resend), [&turn.reply]);
        Ok(turn.reply)
    }

    /// The reply to a message or a command, which must complete.
    pub(super) async fn say(&self, text: &str) -> Result<String> {
        let turn = self.outcome(&request(SESSION, text, "")).await?;
        ensure!(turn.status() == TurnStatus::Completed, "{turn:?}");
        Ok(turn.reply)
    }

    /// Waits until exactly one approval is open.
    pub(super) async fn approval(&self) -> Result<ApprovalRequest> {
        eventually("one open approval", async || {
            let mut open = open_approvals(&mut self.cluster.admin()).await?;
            ensure!(open.len() == 1, "{open:?}");
            Ok(open.remove(0))
        })
        .await
    }

    /// Waits until the only task is in `state`.
    pub(super) async fn task(&self, state: TaskState) -> Result<TaskInfo> {
        eventually(&format!("a task that is {state:?}"), async || {
            let listed = self.cluster.admin().list_tasks(ListTasksRequest::default()).await?;
            let mut tasks = listed.into_inner().tasks;
            ensure!(tasks.len() == 1 && tasks[0].state() == state, "{tasks:?}");
            Ok(tasks.remove(0))
        })
        .await
    }

    /// A file of the workspace, or nothing if it is missing.
    pub(super) fn file(&self, name: &str) -> String {
        fs::read_to_string(self.cluster.workspace().join(name)).unwrap_or_default()
    }

    pub(super) fn put_file(&self, name: &str, content: &str) -> Result<()> {
        Ok(fs::write(self.cluster.workspace().join(name), content)?)
    }

    pub(super) fn open_gate(&self) -> Result<()> {
        self.put_file("gate", "")
    }

    /// Waits until a command has written a process id and a line end to the file `name`.
    pub(super) async fn process(&self, name: &str) -> Result<Process> {
        until(&format!("the file {name}"), || self.file(name).ends_with('\n')).await?;
        Pid::from_raw(self.file(name).trim().parse()?).map(Process).context("no process id")
    }
}

pub(super) struct Process(Pid);

impl Process {
    pub(super) fn is_alive(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.as_raw_pid()));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    }

    pub(super) async fn ended(&self) -> Result<()> {
        until("a process to end", || !self.is_alive()).await
    }

    pub(super) async fn kill(&self) -> Result<()> {
        kill_process(self.0, Signal::KILL)?;
        self.ended().await
    }
}

async fn open_approvals(admin: &mut AdminClient) -> Result<Vec<ApprovalRequest>> {
    let listed = admin.list_approvals(ListApprovalsRequest::default()).await?.into_inner();
    Ok(listed.approvals.into_iter().filter_map(|approval| approval.request).collect())
}

async fn approve_all(admin: AdminClient) {
    let approve_one = async || {
        let open = open_approvals(&mut admin.clone()).await?.pop().context("none is open")?;
        let decision = DecideApprovalRequest { approval_id: open.approval_id, approve: true };
        Ok(admin.clone().decide_approval(decision).await?)
    };
    while eventually("an approval", &approve_one).await.is_ok() {}
}

#[track_caller]
pub(super) fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:.2000}");
}
