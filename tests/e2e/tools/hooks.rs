//! The `before_agent_reply` hook, killed in each of its phases.

use std::fs;

use anyhow::Result;
use futures::future::try_join_all;
use resurgo_proto::{TurnStatus, entry::Body};
use resurgo_test_support::cluster::request;
use serde_json::Value;

use super::rig::{Rig, SESSION, assert_says};

/// Notes its input, and does what the message says. It runs in the test's scratch folder.
const SCRIPT: &str = r#"
read -r input
printf '%s\n' "$input" >> hook-calls
case $input in
*'say pong'*) echo '{"action": "reply", "text": "pong"}' ;;
*'say nothing'*) echo '{"action": "silence"}' ;;
*'please hang'*) echo $$ > home/workspace/hook; sleep 100 ;;
*'please die'*) echo 'out of order' >&2; exit 3 ;;
*'please babble'*) echo '{{{' ;;
*'please flood'*) cat /dev/zero ;;
*) echo '{"action": "pass"}' ;;
esac
"#;
const VERSION_1: &str = "version = \"1\"";

fn hook(settings: &str) -> String {
    format!("[hooks.before_agent_reply]\ncommand = [\"sh\", \"-c\", {SCRIPT:?}]\n{settings}\n")
}

fn calls(rig: &Rig) -> Vec<Value> {
    let calls = fs::read_to_string(rig.cluster.scratch().join("hook-calls")).unwrap_or_default();
    calls.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// How often the hook and the model have been called.
fn counts(rig: &Rig) -> (usize, usize) {
    (calls(rig).len(), rig.model.ledger().requests.len())
}

#[tokio::test]
async fn a_hook_is_told_of_the_message_and_passes_replies_or_stays_silent() -> Result<()> {
    let rig = Rig::start(&hook("")).await?;
    assert_eq!(rig.say("say pong").await?, "pong");
    assert_eq!(rig.say("say nothing").await?, "");
    assert_says(&rig.say("hello").await?, "echo");
    rig.say("/status").await?;
    assert_eq!(counts(&rig), (3, 1));
    let told = &calls(&rig)[2];
    assert_eq!([&told["session"], &told["text"], &told["role"]], [SESSION, "hello", "admin"]);
    Ok(())
}

#[tokio::test]
async fn a_kill_before_the_hook_leaves_it_to_be_called_once() -> Result<()> {
    let rig = Rig::new(&hook("")).await?;
    let turn = request(SESSION, "hello", "key");
    rig.crash_at("gateway.after_accept", &turn).await?;
    rig.cluster.gateway.start().await?;
    assert_eq!(rig.outcome(&turn).await?.status(), TurnStatus::Completed);
    assert_eq!(counts(&rig), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_resume_that_fails_before_its_first_model_call_frees_the_session() -> Result<()> {
    let rig = Rig::new(&hook("")).await?;
    let turn = request(SESSION, "please die", "key");
    rig.crash_at("gateway.after_accept", &turn).await?;
    rig.cluster.gateway.start().await?;
    assert_eq!((rig.outcome(&turn).await?.status(), counts(&rig)), (TurnStatus::Failed, (1, 0)));
    let events = rig.cluster.client().explain(SESSION).await?.events;
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event.status)), ["started", "failed"]);
    rig.say("hello").await.map(drop)
}

#[tokio::test]
async fn a_hook_that_is_running_dies_with_the_gateway_and_is_not_called_again() -> Result<()> {
    let rig = Rig::start(&hook(VERSION_1)).await?;
    let turn = rig.begin(request(SESSION, "please hang", "key")).await?;
    let process = rig.process("hook").await?;
    rig.cluster.gateway.restart().await?;
    process.ended().await?;
    assert_says(&rig.resend_notice(&turn).await?, "`before_agent_reply` hook, which may have run");
    assert_eq!(counts(&rig), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_kill_between_the_intent_and_the_checkpoint_gives_the_notice() -> Result<()> {
    for (failpoint, called) in [("gateway.before_hook", 0), ("gateway.after_hook", 1)] {
        let config = hook(VERSION_1) + "[recovery]\non_unknown_effect = \"inspect\"";
        let rig = Rig::new(&config).await?;
        let turn = request(SESSION, "say pong", "key");
        rig.crash_at(failpoint, &turn).await?;
        rig.cluster.gateway.start().await?;
        assert_says(&rig.resend_notice(&turn).await?, "hook, which may have run");
        assert_eq!(counts(&rig), (called, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_kill_right_after_a_reply_or_silence_leaves_the_turn_complete() -> Result<()> {
    for (text, reply) in [("say pong", "pong"), ("say nothing", "")] {
        let rig = Rig::new(&hook("")).await?;
        let turn = request(SESSION, text, "key");
        rig.crash_after_commit_of("hook_result", &turn).await?;
        rig.cluster.boot().await?;

        let outcome = rig.outcome(&turn).await?;
        assert_eq!((outcome.status(), outcome.reply.as_str()), (TurnStatus::Completed, reply));
        assert_eq!(counts(&rig), (1, 0));
    }
    Ok(())
}

#[tokio::test]
async fn after_a_pass_a_turn_resumes_only_under_the_same_versioned_hook_or_none() -> Result<()> {
    let cases = [
        (hook(VERSION_1), hook(VERSION_1), true),
        (hook(""), String::new(), true),
        (hook(""), hook(""), false),
        (hook(VERSION_1), hook("version = \"2\""), false),
        (hook(VERSION_1), hook(VERSION_1) + "timeout = \"50s\"", false),
        (String::new(), hook(VERSION_1), false),
    ];
    let check = async |(before, after, resumes): (String, String, bool)| {
        let rig = Rig::start(&before).await?;
        let turn = rig.begin(request(SESSION, "hold on", "key")).await?;
        rig.model.wait_for_count("hold on", 1).await?;
        rig.configure(&after)?;
        rig.cluster.gateway.restart().await?;
        rig.model.release();
        if resumes {
            assert_eq!(rig.outcome(&turn).await?.status(), TurnStatus::Completed);
        } else {
            assert_says(&rig.resend_notice(&turn).await?, "hook may have changed");
        }
        assert_eq!(counts(&rig), (usize::from(!before.is_empty()), 1 + usize::from(resumes)));
        anyhow::Ok(())
    };
    try_join_all(cases.map(check)).await.map(drop)
}

#[tokio::test]
async fn a_hook_that_hangs_dies_or_prints_rubbish_fails_only_that_turn() -> Result<()> {
    let rig = Rig::start(&hook("timeout = \"3s\"")).await?;
    for (text, reason) in [
        ("please hang", "was ended after 3s"),
        ("please die", "exit status: 3"),
        ("please babble", "no valid answer"),
        ("please flood", "more than 1 MiB"),
    ] {
        let outcome = rig.outcome(&request(SESSION, text, "")).await?;
        assert_eq!(outcome.status(), TurnStatus::Failed);
        assert_says(&outcome.reply, reason);
    }
    rig.process("hook").await?.ended().await?;
    rig.cluster.gateway.wait_for_log("out of order").await?;
    assert_eq!(rig.say("say pong").await?, "pong");
    Ok(())
}

#[tokio::test]
async fn stop_ends_a_running_hook() -> Result<()> {
    let rig = Rig::start(&hook("timeout = \"2m\"")).await?;
    let turn = rig.begin(request(SESSION, "please hang", "key")).await?;
    let process = rig.process("hook").await?;
    rig.say("/stop").await?;
    assert_eq!(rig.outcome(&turn).await?.status(), TurnStatus::Stopped);
    process.ended().await
}

#[tokio::test]
async fn a_history_that_only_the_hook_answers_is_cut_without_a_model() -> Result<()> {
    let rig = Rig::start(&format!("context_tokens = 4000\n{}", hook(""))).await?;
    for _ in 0..8 {
        assert_eq!(rig.say(&format!("say pong {}", "word".repeat(2000))).await?, "pong");
    }
    let entries = rig.cluster.client().entries(SESSION).await?;
    assert_eq!(entries.iter().filter(|it| matches!(it.body, Some(Body::Summary(_)))).count(), 1);
    assert_eq!(counts(&rig), (8, 0));
    rig.say("hello").await.map(drop)
}
