//! The ways in other than gRPC: the OpenAI API, the pages and their API, and ACP.

mod acp;
mod browser;
mod completions;
mod python;
mod web_api;

use anyhow::{Context, Result, bail};
use reqwest::{Method, RequestBuilder, Response};
use resurgo_test_support::{
    cluster::Cluster,
    model::{Answer, FakeModel},
    wait::in_time,
};
use serde_json::{Value, json};

const WHOLE_STORY: &str = "Once upon a time, the end.";

/// Answers by what the message holds, and echoes the rest.
async fn scripted_model() -> Result<FakeModel> {
    FakeModel::start(|request| match request.results()[..] {
        [result, ..] => Answer::text(format!("It said {}", result.trim())),
        [] if request.asks("story") => {
            let (start, end) = WHOLE_STORY.split_at(17);
            Answer::text(start).then_hold().then_text(end)
        }
        [] if request.asks("slow") => Answer::echo(request).held(),
        [] if request.asks("write") => {
            Answer::call("write_file", json!({ "path": "note.txt", "content": "text" }))
        }
        [] if request.asks("run") => {
            Answer::call("exec", json!({ "command": "echo ran | tee -a runs" }))
        }
        [] => Answer::echo(request),
    })
    .await
}

fn post(cluster: &Cluster, path: &str, token: &str) -> RequestBuilder {
    cluster.gateway.request(Method::POST, path).bearer_auth(token)
}

/// The status and the body of an answer.
async fn answer(request: RequestBuilder) -> Result<(u16, Value)> {
    let response = in_time("an answer", request.send()).await??;
    Ok((response.status().as_u16(), response.json().await?))
}

/// The status and the code of an error, which must have OpenAI's shape.
async fn refusal(request: RequestBuilder) -> Result<String> {
    let (status, body) = answer(request).await?;
    let field = |name| body["error"][name].as_str().with_context(|| format!("no {name} in {body}"));
    field("message").and(field("type"))?;
    Ok(format!("{status} {}", field("code")?))
}

/// The data of server-sent events.
struct Events {
    response: Response,
    unread: String,
}

impl Events {
    async fn open(request: RequestBuilder) -> Result<Self> {
        let response = in_time("a stream", request.send()).await??.error_for_status()?;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Ok(Self { response, unread: String::new() })
    }

    /// Data that is not JSON comes as a string.
    async fn next(&mut self) -> Result<Value> {
        loop {
            while let Some(end) = self.unread.find('\n') {
                let line = String::from_iter(self.unread.drain(..=end));
                if let Some(data) = line.strip_prefix("data: ").map(str::trim) {
                    return Ok(serde_json::from_str(data).unwrap_or_else(|_| data.into()));
                }
            }
            let Some(chunk) = in_time("an event", self.response.chunk()).await?? else {
                bail!("the stream ended")
            };
            self.unread += str::from_utf8(&chunk)?;
        }
    }

    /// The events up to and including the first that is `wanted`.
    async fn through(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let mut events = Vec::new();
        while !events.last().is_some_and(&wanted) {
            events.push(self.next().await.with_context(|| format!("after {events:?}"))?);
        }
        Ok(events)
    }
}
