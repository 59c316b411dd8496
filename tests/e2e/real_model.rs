//! A real language model, SmolLM2 135M, behind llama.cpp's server.

use std::env;

use anyhow::{Context, Result};
use resurgo_proto::{TurnStatus, entry::Body, watch_session_response::Event};
use resurgo_test_support::{
    cluster::{Cluster, Signal, free_address},
    program::{Daemon, get},
    wait::{eventually, in_time},
};
use tokio::process::Command;

const QUESTION: &str = "Describe the sea in three sentences.";

#[tokio::test]
#[ignore = "needs llama.cpp and a model"]
async fn a_real_model_is_cut_off_mid_answer_and_answers_once_after_the_restart() -> Result<()> {
    let file = env::var("RESURGO_TEST_GGUF").context("set RESURGO_TEST_GGUF; see `.ci/install`")?;
    let address = free_address();
    let mut server = Command::new("llama-server");
    server.args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()]);
    server.args(["--model", &file, "--ctx-size", "4096", "--parallel", "1", "--threads", "1"]);
    // Exactly this many tokens, so that the answer outlasts the kill and still costs little.
    server.args(["--temp", "0", "--n-predict", "48", "--ignore-eos"]);
    let _server = Daemon::spawn(&mut server)?;
    let health = format!("http://{address}/health");
    eventually("the model to load", || get(&health, &[])).await?;

    let config = format!("[model]\nname = \"smollm2\"\nbase_url = \"http://{address}/v1\"");
    let cluster = Cluster::start(config).await?;
    let client = cluster.client();
    let mut watch = client.watch("sea", Some(0)).await?;
    client.send("sea", QUESTION, "key").await?;
    let cut_off = loop {
        let event = in_time("a token", watch.message()).await??.context("the watch ended")?.event;
        if let Some(Event::Delta(text)) = event {
            break text;
        }
    };
    cluster.gateway.signal(Signal::KILL)?;
    cluster.gateway.restart().await?;

    let turn = client.ask("sea", QUESTION, "key").await?;
    println!("cut off after {cut_off:?}; the reply is {:?}", turn.reply);
    assert_eq!(turn.status(), TurnStatus::Completed, "{turn:?}");
    assert!(turn.reply.split_whitespace().count() > 5 && turn.duplicate);
    assert!(turn.usage.is_some_and(|usage| usage.input_tokens > 0 && usage.output_tokens > 0));
    let entries = client.entries("sea").await?;
    let bodies = Vec::from_iter(entries.into_iter().filter_map(|entry| entry.body));
    let [Body::Input(_), Body::Note(_), Body::Response(response)] = &bodies[..] else {
        panic!("not the question, one restart note and one answer: {bodies:#?}");
    };
    assert_eq!(response.text, turn.reply);
    Ok(())
}
