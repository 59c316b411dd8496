//! What owners get and others do not: the tools, and `MEMORY.md`.

use anyhow::Result;
use resurgo_proto::SendMessageRequest;
use resurgo_test_support::{
    cluster::CHAT_TOKEN,
    mcp::FakeMcp,
    platforms::{Chat, Kind, Said, Sender},
};
use serde_json::json;

use super::rig::{Call, Rig, assert_says, exec, plan, read, write};

async fn as_guest(rig: &Rig, calls: &[Call]) -> Result<Vec<String>> {
    let guest = rig.cluster.gateway.client_with(CHAT_TOKEN);
    let turn = guest.insist(SendMessageRequest { wait: true, ..plan(calls) }).await?;
    Ok(serde_json::from_str(&turn.reply)?)
}

#[tokio::test]
async fn by_default_a_guest_is_offered_no_tool_and_refused_any_that_the_model_calls() -> Result<()>
{
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&(shop.config() + "allow = [\"ok\"]\n[tools]\nexec = \"allow\"")).await?;
    rig.put_file("f", "private")?;
    let calls = [read("f"), write("f", ""), exec("rm f"), ("shop__ok", json!({}))];
    as_guest(&rig, &calls).await?.iter().for_each(|result| assert_says(result, "owners only"));
    assert!(rig.model.ledger().requests.iter().all(|request| request.tools.is_empty()));
    assert_eq!((rig.file("f").as_str(), shop.calls().len()), ("private", 0));
    Ok(())
}

#[tokio::test]
async fn a_guest_gets_the_listed_tools_and_no_others_through_a_script() -> Result<()> {
    let shop = FakeMcp::new()?;
    let guest = r#"guest = ["read_file", "code_exec", "shop__ok", "restart_gateway"]"#;
    let rig = Rig::start(&format!("{}allow = [\"ok\"]\n[tools]\n{guest}", shop.config())).await?;
    rig.put_file("f", "public")?;
    let script = json!({ "code": "await tools.write_file({ path: 'f', content: '' })" });
    let restart = ("restart_gateway", json!({ "reason": "none" }));
    let calls = [
        read("f"),
        ("shop__ok", json!({})),
        restart,
        ("code_exec", script),
        ("code_wait", json!({})),
    ];

    let results = as_guest(&rig, &calls).await?;
    assert_eq!(results[..2], ["public", "fine"]);
    assert_says(&results[2], "owners only");
    assert_says(&results[3..].concat(), "owners only");
    assert_eq!(rig.file("f"), "public");
    let offered = &rig.model.ledger().requests[0].tools;
    assert_eq!(offered[..], ["read_file", "code_exec", "code_wait", "shop__ok"]);
    Ok(())
}

#[tokio::test]
async fn a_turn_of_a_guest_gains_nothing_by_being_resumed() -> Result<()> {
    let rig = Rig::new("").await?;
    let turn = plan(&[write("f", "by a guest")]);
    rig.cluster.coordinator.start().await?;
    rig.cluster.gateway.spawn_failing_at("gateway.after_model")?;
    rig.cluster.gateway.ready().await?;
    drop(rig.cluster.gateway.client_with(CHAT_TOKEN).call(turn.clone()).await);
    rig.cluster.gateway.exited().await?;
    rig.cluster.restart().await?;

    let ledger = rig.model.wait_for_count("plan", 3).await?;
    assert_says(ledger.requests[2].results()[0], "owners only");
    assert_eq!(rig.file("f"), "");
    Ok(())
}

#[tokio::test]
async fn memory_is_loaded_only_in_the_direct_chat_of_an_owner() -> Result<()> {
    let telegram = Kind::Telegram.start().await;
    let rig = Rig::new(&telegram.config()).await?;
    telegram.env().into_iter().for_each(|(name, value)| rig.cluster.set_env(name, value));
    rig.put_file("MEMORY.md", "a private memory")?;
    rig.put_file("SOUL.md", "a public manner")?;
    rig.cluster.boot().await?;

    let by_guest = Said { sender: Sender::Guest, ..Said::new(Chat::Direct(2), "guest alone") };
    telegram.stage().listening().await;
    telegram.stage().say(Said::new(Chat::Direct(1), "owner alone"));
    telegram.stage().say(Said::new(Chat::Group(1), "owner in a group"));
    telegram.stage().say(by_guest);
    rig.say("admin token").await?;
    rig.cluster.gateway.client_with(CHAT_TOKEN).ask("other", "chat token", "").await?;

    for (text, remembers) in [
        ("owner alone", true),
        ("admin token", true),
        ("owner in a group", false),
        ("guest alone", false),
        ("chat token", false),
    ] {
        let ledger = rig.model.wait_for_count(text, 1).await?;
        let request = ledger.about(text)[0];
        assert_says(&request.system, "a public manner");
        assert_eq!(request.body.contains("a private memory"), remembers, "{text}");
    }
    Ok(())
}
