//! Scripts that call tools, and what a kill at `code_wait` leaves of them.

use std::fs;

use anyhow::{Result, bail, ensure};
use resurgo_proto::{SendMessageRequest, TurnStatus, entry::Body};
use resurgo_test_support::{
    cluster::Signal,
    mcp::FakeMcp,
    wait::{eventually, until},
};
use serde_json::json;

use super::rig::{Call, Rig, SESSION, assert_says, exec, plan, read, write};

const WRITE: &str = "await tools.write_file({ path: 'f', content: 'from a script' })";
const SLOW: &str = "return await tools.shop__slow()";

fn script(code: &str) -> Call {
    ("code_exec", json!({ "code": code }))
}

fn restart_safe(code: &str) -> Call {
    ("code_exec", json!({ "code": code, "restart_safe": true }))
}

fn wait() -> Call {
    ("code_wait", json!({}))
}

fn config(shop: &FakeMcp) -> String {
    shop.config() + "allow = [\"slow\"]\nreplay_safe = [\"slow\"]\n"
}

/// Returns once the model's call to `code_wait` is in the journal.
async fn begin_until_wait(rig: &Rig, calls: &[Call]) -> Result<SendMessageRequest> {
    let turn = rig.begin(plan(calls)).await?;
    eventually("a call to code_wait", async || {
        let last = rig.cluster.client().entries(SESSION).await?.pop().and_then(|it| it.body);
        let Some(Body::Response(response)) = last else { bail!("{last:?}") };
        ensure!(response.calls[0].name == "code_wait", "{response:?}");
        Ok(())
    })
    .await?;
    Ok(turn)
}

#[tokio::test]
async fn a_script_calls_tools_under_the_policy_and_a_slow_one_is_waited_for() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&config(&shop)).await?;
    let code = format!(
        "{WRITE};
        for (const name of ['exec', 'shop__ok', 'spawn_subagent'])
            await tools[name]({{ command: 'true' }}).catch((error) => console.log(error.message));
        {SLOW}"
    );
    let turn = begin_until_wait(&rig, &[script(&code), exec("true"), wait()]).await?;
    shop.release()?;

    let results = rig.results(&turn).await?;
    assert_says(&results[1], "A script is still running");
    let expected = ["`exec` needs approval", "`shop__ok` needs approval", "is refused", "at last"];
    assert_eq!(results[2].lines().count(), expected.len(), "{results:?}");
    results[2].lines().zip(expected).for_each(|(line, expected)| assert_says(line, expected));
    assert_eq!((rig.file("f").as_str(), shop.calls().len()), ("from a script", 1));
    Ok(())
}

#[tokio::test]
async fn a_restart_safe_run_has_its_writes_refused() -> Result<()> {
    let rig = Rig::start("").await?;
    let results = rig.results(&plan(&[restart_safe(WRITE), wait()])).await?;
    assert_says(&results.concat(), "`write_file` is refused");
    assert_eq!(rig.file("f"), "");
    Ok(())
}

#[tokio::test]
async fn a_turn_killed_in_a_restart_safe_run_stays_restart_safe_without_the_flag() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&config(&shop)).await?;
    let turn = begin_until_wait(&rig, &[restart_safe(SLOW), wait(), script(WRITE), wait()]).await?;
    rig.cluster.gateway.restart().await?;

    let results = rig.results(&turn).await?;
    assert_says(&results[1], "a restart ended it");
    assert_says(&results[2..].concat(), "`write_file` is refused");
    assert_eq!(rig.file("f"), "");
    Ok(())
}

#[tokio::test]
async fn a_turn_stays_restart_safe_with_code_mode_off_and_through_a_second_kill() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&config(&shop)).await?;
    rig.put_file("f", "untouched")?;
    let slow = ("shop__slow", json!({ "again": true }));
    let calls = [restart_safe(SLOW), wait(), script(WRITE), slow, write("f", "direct"), read("f")];
    let turn = begin_until_wait(&rig, &calls).await?;
    shop.wait_for_calls(1).await?;
    rig.configure(&(config(&shop) + "[tools]\ncode_mode = false"))?;
    rig.cluster.gateway.restart().await?;
    shop.wait_for_calls(2).await?;
    rig.cluster.restart().await?;
    shop.release()?;

    let results = rig.results(&turn).await?;
    assert_says(&results[2], "turned off");
    assert_says(&results[4], "restart-safe");
    assert_eq!([&results[3], &results[5]], ["at last", "untouched"]);
    let ledger = rig.model.ledger();
    assert!(ledger.requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    Ok(())
}

#[tokio::test]
async fn a_turn_killed_in_a_run_with_side_effects_gets_the_notice() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&config(&shop)).await?;
    let turn = begin_until_wait(&rig, &[script(&format!("{WRITE}; {SLOW}")), wait()]).await?;
    shop.wait_for_calls(1).await?;
    rig.put_file("f", "changed since")?;
    rig.cluster.gateway.restart().await?;

    assert_says(&rig.resend_notice(&turn).await?, "`code_exec` script, which may have run");
    assert_eq!((rig.file("f").as_str(), shop.calls().len()), ("changed since", 1));
    Ok(())
}

#[tokio::test]
async fn a_script_that_eats_memory_or_throws_gives_the_model_the_cause() -> Result<()> {
    let rig = Rig::start("").await?;
    for (code, cause) in [
        ("const all = []; for (;;) all.push(new ArrayBuffer(1e6))", "64 MiB of memory"),
        ("const deeper = () => deeper() + 1; deeper()", "stack"),
        ("let = = 1", "SyntaxError"),
    ] {
        assert_says(&rig.results(&plan(&[script(code), wait()])).await?.concat(), cause);
    }
    Ok(())
}

#[tokio::test]
async fn stop_ends_a_looping_script_and_its_thread_even_if_it_swallows_interrupts() -> Result<()> {
    let rig = Rig::start("").await?;
    let threads = format!("/proc/{}/task", rig.cluster.gateway.pid()?.as_raw_pid());
    let script_threads = || {
        let threads = fs::read_dir(&threads).unwrap().flatten();
        let names = threads.filter_map(|it| fs::read_to_string(it.path().join("comm")).ok());
        names.filter(|name| name.trim() == "code-mode").count()
    };
    let code = "for (;;) new Promise(() => { for (;;); })";
    let turn = begin_until_wait(&rig, &[script(code), wait()]).await?;
    assert_eq!(script_threads(), 1);

    rig.say("/stop").await?;
    assert_eq!(rig.outcome(&turn).await?.status(), TurnStatus::Stopped);
    until("the thread to end", || script_threads() == 0).await?;
    assert_says(&rig.results(&plan(&[script("return 6 * 7"), wait()])).await?.concat(), "42");
    Ok(())
}

#[tokio::test]
async fn a_script_that_loops_is_ended_at_its_cpu_limit() -> Result<()> {
    let rig = Rig::start("").await?;
    // On a busy machine the CPU time takes many waits to use up.
    let calls = [vec![script("for (;;);")], vec![wait(); 20]].concat();
    let turn = rig.begin(plan(&calls)).await?;
    for steps in 1..=calls.len() {
        rig.model.wait_for_count("plan", steps).await?;
    }
    assert_says(&rig.results(&turn).await?.concat(), "used up its 10s of CPU time");
    Ok(())
}

#[tokio::test]
async fn a_draining_gateway_hands_over_no_turn_until_its_script_has_ended() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&config(&shop)).await?;
    let other = rig.cluster.another_gateway("b");
    other.start().await?;
    let turn = rig.begin(plan(&[script(SLOW), read("f"), wait()])).await?;
    shop.wait_for_calls(1).await?;
    rig.cluster.gateway.signal(Signal::TERM)?;
    rig.model.wait_for_count("plan", 3).await?;
    shop.release()?;

    assert!(rig.cluster.gateway.exited().await?.success());
    let outcome = other.client().insist(SendMessageRequest { wait: true, ..turn }).await?;
    assert!(outcome.reply.ends_with("\"at last\"]"), "{outcome:?}");
    assert!(!rig.model.ledger().requests.iter().any(|request| request.has_restart_note()));
    Ok(())
}
