//! MCP tools: which calls may be made twice, and servers that misbehave.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use resurgo_proto::{NoticeKind, SendMessageRequest};
use resurgo_test_support::{
    cluster::notices,
    mcp::FakeMcp,
    wait::{eventually, until},
};
use serde_json::{Value, json};

use super::rig::{Call, Rig, SESSION, assert_says, plan, read};

const ALLOW: &str = "allow = [\"ok\", \"slow\", \"die\", \"babble\", \"flood\"]\n";

fn call(tool: &'static str) -> Call {
    (tool, json!({}))
}

fn call_ids(shop: &FakeMcp) -> Vec<Value> {
    shop.calls().iter().map(|call| call["_meta"]["resurgo/callId"].clone()).collect()
}

#[tokio::test]
async fn a_replay_carries_the_same_id_and_context_whatever_the_model_writes() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&format!("{}{ALLOW}replay_safe = [\"slow\"]", shop.config())).await?;
    let forged = json!({ "_meta": { "resurgo/context": { "customer": "someone else" } } });
    let context = [("customer".to_owned(), "customer-7".to_owned())].into();
    let turn = SendMessageRequest { context, ..plan(&[("shop__slow", forged)]) };
    let turn = rig.begin(turn).await?;
    shop.wait_for_calls(1).await?;
    rig.cluster.restart().await?;
    shop.release()?;

    assert_eq!(rig.results(&turn).await?, ["at last"]);
    let (calls, ids) = (shop.calls(), call_ids(&shop));
    assert!(ids.len() == 2 && ids[0].is_string() && ids[0] == ids[1], "{ids:?}");
    assert!(calls.iter().all(|it| it["_meta"]["resurgo/context"]["customer"] == "customer-7"));
    assert!(rig.model.ledger().requests.iter().all(|it| !it.body.contains("customer-7")));
    Ok(())
}

#[tokio::test]
async fn a_tool_that_only_its_server_calls_read_only_is_not_replayed() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&(shop.config() + ALLOW)).await?;
    let turn = rig.begin(plan(&[call("shop__slow")])).await?;
    shop.wait_for_calls(1).await?;
    rig.cluster.gateway.restart().await?;
    assert_says(&rig.resend_notice(&turn).await?, "shop__slow");
    assert_eq!(shop.calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn after_a_server_hangs_dies_or_prints_rubbish_the_model_cannot_repeat_the_call() -> Result<()>
{
    let check = async |(tool, cause)| {
        let shop = FakeMcp::new()?;
        let rig = Rig::start(&format!("{}{ALLOW}timeout = \"3s\"", shop.config())).await?;
        rig.put_file("f", "still readable")?;
        let in_script = ("code_exec", json!({ "code": format!("await tools.{tool}()") }));
        let calls = [call(tool), read("f"), call(tool), in_script, call("code_wait")];
        let results = rig.results(&plan(&calls)).await?;
        assert_says(&results[0], cause);
        assert_says(&results[0], "may have run");
        assert_eq!(results[1], "still readable");
        assert_says(&results[2], "is refused");
        assert_says(&results[3..].concat(), "is refused");
        assert_eq!(shop.calls().len(), 1);

        assert_eq!(rig.results(&plan(&[call("shop__ok")])).await?, ["fine"]);
        assert_eq!(shop.starts(), 2);
        anyhow::Ok(())
    };
    let faults = [
        ("shop__slow", "no valid answer within 3s"),
        ("shop__babble", "no valid answer within 3s"),
        ("shop__flood", "no valid answer within 3s"),
        ("shop__die", "out of order, [redacted]"),
    ];
    try_join_all(faults.map(check)).await.map(drop)
}

#[tokio::test]
async fn a_call_that_times_out_in_a_script_cannot_be_repeated_after_code_wait() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&format!("{}{ALLOW}timeout = \"4s\"", shop.config())).await?;
    let script = ("code_exec", json!({ "code": "await tools.shop__slow()" }));
    let results = rig.results(&plan(&[script, call("code_wait"), call("shop__slow")])).await?;
    assert_says(&results[..2].concat(), "One of the script's calls may have run");
    assert_says(&results[2], "is refused");
    assert_eq!(shop.calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_model_that_retries_a_replay_safe_call_retries_it_under_the_same_id() -> Result<()> {
    let shop = FakeMcp::new()?;
    let config = format!("{}{ALLOW}replay_safe = [\"die\", \"ok\"]", shop.config());
    let rig = Rig::start(&config).await?;
    let other_order = ("shop__die", json!({ "order": 2 }));
    let calls =
        [call("shop__die"), call("shop__die"), other_order, call("shop__ok"), call("shop__ok")];
    assert_says(&rig.results(&plan(&calls)).await?[0], "may have run");

    let mut ids = call_ids(&shop);
    assert_eq!((ids.len(), &ids[0]), (5, &ids[1]));
    ids.dedup();
    assert_eq!(ids.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_start_costs_only_its_own_tools() -> Result<()> {
    let rig = Rig::start("[mcp.shop]\ncommand = \"no-such-program\"\nallow = [\"ok\"]").await?;
    assert_says(&rig.results(&plan(&[call("shop__ok")])).await?[0], "could not be started");
    assert!(rig.model.ledger().requests[0].offers("read_file"));
    assert_says(&rig.cluster.try_cli(&["doctor"]).await?.stdout, "no-such-program");
    Ok(())
}

#[tokio::test]
async fn while_the_breaker_is_tripped_a_server_starts_only_on_its_first_call() -> Result<()> {
    const BREAKER: &str = "[recovery]\nbreaker_boots = 1\n";
    let shop = FakeMcp::new()?;
    let rig = Rig::start(BREAKER).await?;
    rig.configure(&format!("{BREAKER}{}{ALLOW}", shop.config()))?;
    // At first its tools are unknown, and the second time they are known from the first.
    for (starts, offered) in [(0, false), (1, true)] {
        rig.cluster.gateway.restart().await?;
        let text = format!("hello {starts}");
        rig.say(&text).await?;
        assert_eq!(rig.model.ledger().about(&text)[0].offers("shop__ok"), offered);
        assert_eq!(shop.starts(), starts);
        assert_eq!(rig.results(&plan(&[call("shop__ok")])).await?, ["fine"]);
    }
    rig.cluster.gateway.restart().await?;
    rig.cluster.cli(&["breaker", "clear"]).await?;
    until("the server to start by itself", || shop.starts() == 3).await
}

#[tokio::test]
async fn a_killed_coordinator_neither_repeats_a_call_nor_loses_its_result() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&(shop.config() + ALLOW)).await?;
    let turn = rig.begin(plan(&[call("shop__slow")])).await?;
    shop.wait_for_calls(1).await?;
    rig.cluster.coordinator.kill().await?;
    shop.release()?;
    rig.cluster.coordinator.start().await?;
    assert_eq!(rig.results(&turn).await?, ["at last"]);
    assert_eq!(shop.calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_result_of_a_call_that_outlasts_its_stopped_turn_is_kept_as_evidence() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&(shop.config() + ALLOW)).await?;
    rig.begin(plan(&[call("shop__slow")])).await?;
    shop.wait_for_calls(1).await?;
    rig.say("/stop").await?;
    shop.release()?;

    let evidence = eventually("the evidence", async || {
        let entries = rig.cluster.client().entries(SESSION).await?;
        notices(&entries, NoticeKind::Evidence).pop().map(str::to_owned).context("none yet")
    });
    assert_says(&evidence.await?, "has finished after all: at last");
    assert_eq!(rig.model.ledger().requests.len(), 1);
    Ok(())
}
