//! What tool steps, history and streaming add to a turn.

use std::fs;

use anyhow::{Result, ensure};
use futures::{TryStreamExt, future::ok};
use resurgo_proto::watch_session_response::Event;
use serde_json::json;

use super::report;
use crate::{
    load::Until,
    peer::{Peer, Resurgo},
    stand_in::{Script, StandIn},
    workload::{Turn, padded},
};

const STEPS: usize = 5;
const CHUNKS: usize = 500;

pub(crate) async fn run() -> Result<()> {
    let stand_in = StandIn::start()?;
    let mut resurgo = Resurgo::new(&stand_in)?;
    resurgo.cluster.set_env("RESURGO_TOOLS__EXEC", "allow");
    fs::write(resurgo.cluster.workspace().join("notes.txt"), "A line of notes.\n".repeat(60))?;
    resurgo.boot("first").await?;

    tool_steps(&resurgo, &stand_in).await?;
    realistic_turns(&resurgo, &stand_in, 1, 300).await?;
    realistic_turns(&resurgo, &stand_in, 32, 32).await
}

/// A step is the tool, its commits, and the further call to the model.
async fn tool_steps(resurgo: &Resurgo, stand_in: &StandIn) -> Result<()> {
    let median_ms = async |prefix: &str| {
        anyhow::Ok(resurgo.interface().load(prefix, 1, Until::Turns(100)).await?.percentile_ms(50))
    };
    let plain = median_ms("plain").await?;
    for (tool, arguments) in [
        ("read_file", json!({ "path": "notes.txt" })),
        ("write_file", json!({ "path": "out.txt", "content": "text" })),
        ("code_exec", json!({ "code": "return 6 * 7" })),
        ("exec", json!({ "command": "true" })),
    ] {
        stand_in.model.follow(Script { calls: STEPS, tool, arguments, chunks: 0 });
        report(&format!("A step of {tool}"), (median_ms(tool).await? - plain) / STEPS as f64, "ms");
    }
    Ok(())
}

/// Each has 50 KB of history, three tool calls, 500 streamed chunks and a watcher.
async fn realistic_turns(
    resurgo: &Resurgo,
    stand_in: &StandIn,
    clients: usize,
    turns: usize,
) -> Result<()> {
    let session = move |client: usize, index: usize| format!("real{clients}-{client}-{index}");
    let (interface, until) = (resurgo.interface(), Until::Turns(turns));
    stand_in.model.follow(Script::default());
    let long = move |client, index| {
        let turn = Turn::of(&session(client, index), 0);
        Turn { text: padded(turn.text, 50_000), ..turn }
    };
    interface.drive(clients, until, long).await?;

    let (watching, mut watchers) = (resurgo.cluster.client(), Vec::new());
    for number in 0..clients * turns {
        let events = watching.watch(&session(number % clients, number / clients), None).await?;
        let until_reply = events.try_take_while(|it| {
            ok(!matches!(&it.event, Some(Event::Turn(turn)) if !turn.reply.is_empty()))
        });
        watchers.push(tokio::spawn(until_reply.try_fold(0, |bytes, it| {
            ok(bytes + if let Some(Event::Delta(text)) = it.event { text.len() } else { 0 })
        })));
    }
    let arguments = json!({ "path": "notes.txt" });
    stand_in.model.follow(Script { calls: 3, tool: "read_file", arguments, chunks: CHUNKS });
    let turn = move |client, index| Turn::of(&session(client, index), 1);
    let timings = interface.drive(clients, until, turn).await?;
    for watcher in watchers {
        ensure!(watcher.await?? > CHUNKS * " word".len(), "a watcher missed some text");
    }
    report(&format!("A realistic turn, {clients} at a time"), timings.percentile_ms(50), "ms");
    report("", timings.per_second(), "turns a second");
    Ok(())
}
