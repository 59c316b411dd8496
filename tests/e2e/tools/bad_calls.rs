//! A bad call gives the model an error that it can act on, and the turn goes on.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use resurgo_core::limits::TOOL_OUTPUT_BYTES;
use resurgo_test_support::mcp::FakeMcp;
use serde_json::json;

use super::rig::{Call, EXEC, Rig, assert_says, exec, plan, read, write};

async fn assert_errors(rig: &Rig, cases: Vec<(Call, &str)>) -> Result<()> {
    let (calls, errors): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let results = rig.results(&plan(&calls)).await?;
    results.iter().zip(errors).for_each(|(result, error)| assert_says(result, error));
    rig.say("still there?").await.map(drop)
}

#[tokio::test]
async fn malformed_arguments_and_unknown_tools_are_named() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = Rig::start(&format!("{}allow = [\"ok\", \"gone\"]\n{EXEC}", shop.config())).await?;
    let cases = vec![
        (("read_file", json!("{\"path\": \"cut off")), "arguments are not valid"),
        (("read_file", json!({ "path": 7 })), "expected a string"),
        (("write_file", json!({ "path": "f" })), "missing field `content`"),
        (("search_files", json!({ "path": ".", "pattern": "(" })), "regular expression"),
        (("exec", json!("ls -l")), "arguments are not valid"),
        (("exec", json!(["echo x > f", false, 1])), "arguments are not valid"),
        (("exec", json!({ "command": "true", "timeout_seconds": -1 })), "arguments are not valid"),
        (exec(" "), "the command is empty"),
        (exec("echo \0"), "never started"),
        (exec("no-such-program"), "exit status: 127"),
        (("code_exec", json!({})), "missing field `code`"),
        (("code_wait", json!("{\"run_id\": \"none\"}")), "not running"),
        (("shop__ok", json!([1])), "arguments are not valid"),
        (("shop__gone", json!({})), "has no tool"),
        (("teleport", json!({})), "no tool `teleport`"),
        (("no such/tool", json!({})), "There is no tool"),
    ];
    assert_errors(&rig, cases).await?;
    assert_eq!((rig.file("f").as_str(), shop.calls().len()), ("", 0));
    Ok(())
}

#[tokio::test]
async fn no_path_or_link_leads_a_file_tool_out_of_the_workspace() -> Result<()> {
    let rig = Rig::start("").await?;
    let outside = rig.cluster.home().join("outside");
    fs::write(&outside, "not for the agent")?;
    symlink("../outside", rig.cluster.workspace().join("link"))?;
    symlink(rig.cluster.home(), rig.cluster.workspace().join("folder"))?;
    let calls = [
        read("../outside"),
        read(&outside.to_string_lossy()),
        read("link"),
        read("folder/outside"),
        ("list_dir", json!({ "path": ".." })),
        ("search_files", json!({ "path": "folder", "pattern": "agent" })),
        ("edit_file", json!({ "path": "link", "old": "not", "new": "all" })),
        write("../outside", ""),
        write("folder/outside", ""),
    ];
    assert_errors(&rig, calls.map(|call| (call, "outside the workspace")).into()).await?;
    assert_eq!(fs::read_to_string(outside)?, "not for the agent");
    Ok(())
}

#[tokio::test]
async fn endless_or_huge_output_enters_the_transcript_cut_and_says_so() -> Result<()> {
    let rig = Rig::start(EXEC).await?;
    rig.put_file("big", &"a line\n".repeat(100_000))?;
    let calls = [
        ("exec", json!({ "command": "echo first; yes", "timeout_seconds": 2 })),
        exec("head -c 1000000 /dev/urandom; echo last"),
        read("big"),
    ];
    let results = rig.results(&plan(&calls)).await?;
    assert!(results.iter().all(|result| result.len() <= TOOL_OUTPUT_BYTES));
    ["first\ny\n", "The middle is cut", "Timed out"]
        .iter()
        .for_each(|it| assert_says(&results[0], it));
    ["had 1000005 bytes", "last\n"].iter().for_each(|it| assert_says(&results[1], it));
    assert_says(&results[2], "read on with offset");
    Ok(())
}
