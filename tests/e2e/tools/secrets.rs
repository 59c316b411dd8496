//! The agent reaches neither Resurgo's own state nor a configured secret.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use resurgo_gateway::tools::sandbox;
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, CHAT_TOKEN},
    mcp::FakeMcp,
    wait::in_time,
};
use serde_json::json;
use tokio::process::Command;

use super::rig::{EXEC, Rig, SESSION, assert_says, exec, plan, read};

const MODEL_KEY: &str = "the-canary-key-of-the-model";
const UNLISTED: &str = "a-canary-that-no-config-names";

async fn start_with_secrets(config: &str) -> Result<Rig> {
    let rig = Rig::new(&format!("api_key_env = \"MODEL_KEY\"\n{config}{EXEC}")).await?;
    rig.cluster.set_env("MODEL_KEY", MODEL_KEY);
    rig.cluster.set_env("OTHER_SECRET", UNLISTED);
    // So that one token is in a file.
    rig.cluster.set_env("RESURGO_PEER_TOKEN", "");
    rig.cluster.boot().await?;
    Ok(rig)
}

#[tokio::test]
async fn a_command_sees_no_secret_variable_and_no_private_file() -> Result<()> {
    let rig = start_with_secrets("").await?;
    let variables = &rig.results(&plan(&[exec("env")])).await?[0];
    assert_says(variables, "PATH=");
    assert!(["RESURGO", "MODEL_KEY", UNLISTED].iter().all(|it| !variables.contains(it)));

    if !sandbox::status().confined {
        assert_says(&rig.cluster.try_cli(&["doctor"]).await?.stdout, "always needs approval");
        return Ok(());
    }
    let gateway = rig.cluster.gateway.pid()?.as_raw_pid();
    let commands = [
        "cat ../resurgo.db",
        "cat ../resurgo.db-wal",
        "cat ../tokens/peer",
        "cat ../resurgo.toml",
        "cat ../keepers/.resurgo-id",
        "ln -s ../tokens/peer link && cat link",
        "echo >> ../resurgo.toml",
        &format!("cat /proc/{gateway}/environ"),
    ];
    for result in rig.results(&plan(&commands.map(exec))).await? {
        assert_says(&result, "Permission denied");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs strace"]
async fn on_a_kernel_without_landlock_an_allowed_command_needs_approval() -> Result<()> {
    const OLD_KERNEL: [&str; 6] = [
        "strace",
        "--daemonize",
        "--follow-forks",
        "--output=/dev/null",
        "--trace=landlock_create_ruleset",
        "--inject=landlock_create_ruleset:error=ENOSYS",
    ];
    let rig = Rig::new("[tools]\nexec = 'allow'").await?;
    rig.cluster.gateway.run_under(&OLD_KERNEL);
    rig.cluster.boot().await?;
    let turn = rig.begin(plan(&[exec("echo ran")])).await?;
    rig.say(&format!("/approve {}", rig.approval().await?.approval_id)).await?;
    assert_says(&rig.results(&turn).await?[0], "ran");

    let doctor = rig.cluster.command(&["doctor"]).into_std();
    let mut traced = Command::new(OLD_KERNEL[0]);
    traced.args(&OLD_KERNEL[1..]).arg(doctor.get_program()).args(doctor.get_args());
    traced.envs(doctor.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let printed = in_time("doctor", traced.kill_on_drop(true).output()).await??.stdout;
    assert_says(&String::from_utf8(printed)?, "always needs approval");
    Ok(())
}

#[tokio::test]
async fn state_files_are_private_to_their_user() -> Result<()> {
    let rig = Rig::new(EXEC).await?;
    rig.cluster.set_env("RESURGO_PEER_TOKEN", "");
    for node in [&rig.cluster.coordinator, &rig.cluster.gateway] {
        node.run_under(&["sh", "-c", r#"umask 0 && exec "$0" "$@""#]);
    }
    rig.cluster.boot().await?;
    rig.results(&plan(&[exec("true")])).await?;
    for name in
        ["resurgo.db", "resurgo.db-wal", "resurgo.db-shm", "tokens", "tokens/peer", "keepers"]
    {
        let mode = fs::metadata(rig.cluster.home().join(name))?.permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name} has the mode {mode:o}");
    }
    Ok(())
}

#[tokio::test]
async fn a_copy_of_the_config_in_the_workspace_leaks_no_secret_through_any_tool() -> Result<()> {
    let shop = FakeMcp::new()?;
    let rig = start_with_secrets(&(shop.config() + "allow = [\"die\"]\n")).await?;
    let home = rig.cluster.home();
    let peer_token = fs::read_to_string(home.join("tokens/peer"))?;
    let secrets = [MODEL_KEY, FakeMcp::SECRET, ADMIN_TOKEN, CHAT_TOKEN, peer_token.trim()];
    let copy = fs::read_to_string(home.join("resurgo.toml"))? + &secrets.join("\n");
    rig.put_file("copy", &copy)?;
    rig.put_file("AGENTS.md", &copy)?;

    let calls = [
        read("copy"),
        ("search_files", json!({ "path": "copy", "pattern": "." })),
        exec("cat copy"),
        ("code_exec", json!({ "code": "return await tools.read_file({ path: 'copy' })" })),
        ("code_wait", json!({})),
        ("shop__die", json!({})),
        read("../resurgo.toml"),
    ];
    let results = rig.results(&plan(&calls)).await?;
    for result in [&results[0], &results[1], &results[2], &results[3..5].concat(), &results[5]] {
        assert_says(result, "[redacted]");
    }
    let mut seen = Vec::from_iter(rig.model.ledger().requests.iter().map(|it| it.body.clone()));
    seen.push(format!("{:?}", rig.cluster.client().entries(SESSION).await?));
    seen.push(rig.cluster.cli_json(&["tasks"]).await?.to_string());
    seen.extend([rig.cluster.gateway.log(), rig.cluster.coordinator.log()]);
    for secret in secrets {
        assert!(seen.iter().all(|text| !text.contains(secret)), "{secret} leaked");
    }
    Ok(())
}

#[tokio::test]
async fn a_gateway_refuses_to_start_if_the_agent_could_read_its_state() -> Result<()> {
    let rig = Rig::new("").await?;
    for (setting, key) in
        [("workspace = \".\"", "tools.workspace"), ("read_paths = [\"..\"]", "tools.read_paths")]
    {
        rig.configure(&format!("[tools]\n{setting}"))?;
        let output = rig.cluster.try_cli(&["gateway"]).await?;
        assert_ne!(output.code, Some(0));
        assert_says(&output.stderr, key);
        assert_says(&output.stderr, "exposes the config");
    }
    Ok(())
}
