//! The Python examples in the manual, run from its own text with the official libraries.

use std::{os::unix::fs::symlink, process::Stdio};

use anyhow::{Context, Result, ensure};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, Cluster, Signal},
    model::{Answer, FakeModel},
    program::{in_repository, read_from_repository},
    wait::in_time,
};
use rustix::process::{Pid, kill_process};
use tokio::process::{Child, Command};

const REPLY: &str = "Here is the answer.";

/// The code blocks in one language under a heading of `docs/clients.md`.
fn examples(heading: &str, language: &str) -> Result<Vec<String>> {
    let manual = read_from_repository("docs/clients.md")?;
    let section = manual.split("\n## ").find(|it| it.starts_with(heading)).context("no heading")?;
    let blocks =
        section.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    Ok(blocks.map(str::to_owned).collect())
}

fn start(cluster: &Cluster, program: &str, script: &str) -> Result<Child> {
    let script = script
        .replace("127.0.0.1:7410", &cluster.gateway.grpc.to_string())
        .replace("127.0.0.1:7412", &cluster.gateway.http.to_string());
    let mut command = Command::new(program);
    command.args(["-c", &script]).current_dir(cluster.scratch());
    command.env_clear().env("PATH", std::env::var("PATH")?).env("RESURGO_TOKEN", ADMIN_TOKEN);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command.spawn().with_context(|| format!("cannot start {program}"))
}

async fn printed(child: Child) -> Result<String> {
    let output = in_time("the script", child.wait_with_output()).await??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Kills the gateway while the script waits for its answer, and returns what the script prints.
async fn across_a_kill(cluster: &Cluster, model: &FakeModel, script: &str) -> Result<String> {
    model.hold();
    let calls = model.ledger().requests.len();
    let child = start(cluster, "python3", script)?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).context("no process")?;
    let kill = async {
        model.wait_for("the turn", |ledger| ledger.requests.len() > calls).await?;
        // The SDK's retries are spent in under two seconds, which a busy machine may need to boot.
        kill_process(pid, Signal::STOP)?;
        cluster.gateway.restart().await?;
        kill_process(pid, Signal::CONT)?;
        model.release();
        Ok(())
    };
    Ok(tokio::try_join!(printed(child), kill)?.0)
}

async fn assert_turns_each_resumed_once(
    cluster: &Cluster,
    model: &FakeModel,
    count: usize,
) -> Result<()> {
    let turns = cluster.client().explain("main").await?.turns;
    assert_eq!(Vec::from_iter(turns.iter().map(|turn| turn.attempts)), vec![1; count]);
    assert_eq!(model.ledger().requests.len(), 2 * count);
    Ok(())
}

#[tokio::test]
#[ignore = "needs python3 with openai"]
async fn the_openai_sdk_with_its_default_retries_runs_a_turn_once_across_a_kill() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text_in_chunks(REPLY, 3).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let [client, plain, streaming] = &examples("The OpenAI API", "python")?[..] else {
        panic!("not three examples")
    };
    for example in [plain, streaming] {
        assert_eq!(across_a_kill(&cluster, &model, &format!("{client}{example}")).await?, REPLY);
    }
    assert_turns_each_resumed_once(&cluster, &model, 2).await?;

    let undisturbed = format!("{client}{streaming}print([it.id for it in client.models.list()])");
    assert_eq!(
        printed(start(&cluster, "python3", &undisturbed)?).await?,
        format!("{REPLY}['fake']")
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools"]
async fn the_grpc_example_runs_its_turn_once_across_a_kill() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text(REPLY).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    symlink(in_repository("proto"), cluster.scratch().join("proto"))?;
    let heading = "gRPC from Python";
    printed(start(&cluster, "sh", &examples(heading, "sh")?.concat())?).await?;

    let script = examples(heading, "python")?.concat();
    let expected = format!("TURN_STATUS_COMPLETED {REPLY}");
    assert_eq!(across_a_kill(&cluster, &model, &script).await?, expected);
    assert_turns_each_resumed_once(&cluster, &model, 1).await
}
