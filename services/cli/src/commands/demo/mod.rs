//! `resurgo demo`: kills a real gateway in the middle of three turns, and checks the promises.

mod model;
mod stage;

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use resurgo_proto::{
    DecideApprovalRequest, GetSessionRequest, ListApprovalsRequest, SendMessageRequest,
    SendMessageResponse, TurnStatus,
};
use tokio::time::{sleep, timeout};

use self::{
    model::{
        COMMAND_OUTPUT, DEPLOY, FOLLOW_UP, HOLD_FILE, LOG_FILE, MORAL, Model, STORY, STORY_END,
        STORY_START,
    },
    stage::{Process, Stage},
};
use crate::{
    client::{Conversation, Rpc, Update, message, newest},
    output::{remark, say, text::brief, words},
};

const TIME_LIMIT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(10);

/// A message, and the gateway's acknowledgement of it.
type Accepted = (SendMessageRequest, SendMessageResponse);

pub(super) async fn run() -> anyhow::Result<()> {
    let model = Model::start().await?;
    let stage = Stage::new(model.address)?;
    let play = async { timeout(TIME_LIMIT, play(&stage, &model)).await.context("it got stuck")? };
    let play = async { play.await.inspect_err(|_| remark!("The services' log:\n{}", stage.log())) };
    super::interruptibly(play).await.context("the demo failed")
}

async fn play(stage: &Stage, model: &Model) -> anyhow::Result<()> {
    say!("1. Starting a coordinator and a gateway in {}", stage.config.home.dir().display())?;
    let _coordinator = stage.start("coordinator")?;
    let gateway = boot_gateway(stage).await?;

    say!("\n2. Giving the agent work (its model is a script; all else is real)")?;
    let story = start_story(stage).await?;
    let follow_up = submit(stage, "story", FOLLOW_UP).await?;
    say!("           its turn is {}, behind the first", words::name(follow_up.1.status()))?;
    let deploy = start_deploy(stage).await?;

    say!("\n3. kill -9 {}", gateway.id())?;
    drop(gateway);
    fs::remove_file(stage.workspace_file(HOLD_FILE))?;
    say!("   The gateway is dead. The command carries on without it.")?;

    say!("\n4. Starting another gateway")?;
    let restarted = Instant::now();
    let _gateway = boot_gateway(stage).await?;
    let replies = [finish(stage, &story).await?, finish(stage, &follow_up).await?];
    let deployed = finish(stage, &deploy).await?;
    say!("   All done {} ms after its start.", restarted.elapsed().as_millis())?;
    for session in ["story", "deploy"] {
        tell_decisions(stage, session).await?;
    }

    say!("\n5. Checking the promises")?;
    let repeat = stage.gateway.submit(&story.0).await?;
    let lines = fs::read_to_string(stage.workspace_file(LOG_FILE))?.lines().count();
    let whole_story = format!("{STORY_START}{STORY_END}");
    let promises = [
        (replies[0] == whole_story, "the cut answer came whole, with nothing doubled"),
        (replies[1] == MORAL, "the queued message was kept and answered"),
        (lines == 1, "the command ran exactly once"),
        (deployed.contains(COMMAND_OUTPUT), "its real output reached the model"),
        (model.calls_about(DEPLOY) == 2, "no finished model call was repeated"),
        (
            repeat.duplicate && repeat.reply == whole_story && model.calls_about(STORY) == 2,
            "a retry under the same key got the same reply, and started nothing",
        ),
    ];
    for (held, promise) in promises {
        say!("   {:<6}  {promise}", if held { "ok" } else { "BROKEN" })?;
    }
    ensure!(promises.iter().all(|(held, _)| *held), "a promise broke");
    say!("\nThe crash cost nothing. Next: `resurgo up`, then `resurgo chat`.")
}

async fn boot_gateway(stage: &Stage) -> anyhow::Result<Process> {
    let gateway = stage.start("gateway")?;
    while stage.gateway.chat().list_entries(newest("story", 1)).await.is_err() {
        sleep(POLL).await;
    }
    say!("   The gateway is process {}.", gateway.id())?;
    Ok(gateway)
}

async fn submit(stage: &Stage, session: &str, text: &str) -> anyhow::Result<Accepted> {
    let request = message(session, text);
    let accepted = stage.gateway.submit(&request).await?;
    say!("   {session:<6}  > {text}")?;
    Ok((request, accepted))
}

/// Returns while the answer is streaming.
async fn start_story(stage: &Stage) -> anyhow::Result<Accepted> {
    let (mut conversation, _) = Conversation::join(&stage.gateway, "story", 1).await?;
    let story = submit(stage, "story", STORY).await?;
    loop {
        if let Update::Delta(text) = conversation.next().await? {
            say!("           the answer is streaming: \"{text}…\"")?;
            return Ok(story);
        }
    }
}

/// Returns while the command is running.
async fn start_deploy(stage: &Stage) -> anyhow::Result<Accepted> {
    fs::write(stage.workspace_file(HOLD_FILE), "")?;
    let deploy = submit(stage, "deploy", DEPLOY).await?;
    let mut admin = stage.admin.clone();
    while !fs::metadata(stage.workspace_file(LOG_FILE)).is_ok_and(|log| log.len() > 0) {
        let pending = admin.list_approvals(ListApprovalsRequest::default()).await.rpc()?;
        for request in pending.approvals.into_iter().filter_map(|approval| approval.request) {
            say!("           approving {} {}", request.tool, brief(&request.arguments))?;
            let decision =
                DecideApprovalRequest { approval_id: request.approval_id, approve: true };
            admin.decide_approval(decision).await.rpc()?;
        }
        sleep(POLL).await;
    }
    say!("           the command has written to {LOG_FILE}, and is still running")?;
    Ok(deploy)
}

async fn finish(stage: &Stage, (request, accepted): &Accepted) -> anyhow::Result<String> {
    let outcome = stage.gateway.outcome(request, accepted.clone()).await?;
    say!("   {:<6}  < {}", request.session, brief(&outcome.reply))?;
    let status = outcome.status();
    ensure!(status == TurnStatus::Completed, "a turn ended as {}", words::name(status));
    Ok(outcome.reply)
}

async fn tell_decisions(stage: &Stage, session: &str) -> anyhow::Result<()> {
    let request = GetSessionRequest { session: session.to_owned() };
    let report = stage.admin.clone().get_session(request).await.rpc()?;
    match report.events.first() {
        Some(event) => {
            let action = event.action.replace('_', " ");
            say!("   For {session}, recovery decided to {action}: {}", event.reason)
        }
        None => {
            say!("   For {session}, recovery had nothing to decide: its turn was only waiting.")
        }
    }
}
