//! `/v1/chat/completions` and `/v1/models`.

use anyhow::Result;
use reqwest::{Method, RequestBuilder};
use resurgo_core::limits::{REQUEST_BYTES, TEXT_BYTES};
use resurgo_test_support::{
    cluster::{ADMIN_TOKEN, CHAT_TOKEN, Cluster, PEER_TOKEN, Signal},
    model::{Answer, FakeModel},
};
use serde_json::{Value, json};

use super::{Events, WHOLE_STORY, answer, post, refusal, scripted_model};

const PATH: &str = "/v1/chat/completions";
const KEY: &str = "Idempotency-Key";
const SESSION: &str = "X-Resurgo-Session";

fn saying(content: impl Into<Value>) -> Value {
    json!({ "model": "any", "messages": [{ "role": "user", "content": content.into() }] })
}

fn complete(cluster: &Cluster, body: &Value) -> RequestBuilder {
    post(cluster, PATH, ADMIN_TOKEN).json(body)
}

fn streaming(cluster: &Cluster, text: &str) -> RequestBuilder {
    let mut body = saying(text);
    (body["stream"], body["stream_options"]) = (true.into(), json!({ "include_usage": true }));
    complete(cluster, &body).header(KEY, text)
}

async fn reply(request: RequestBuilder) -> Result<String> {
    let (status, body) = answer(request).await?;
    assert_eq!(status, 200, "{body}");
    Ok(body["choices"][0]["message"]["content"].as_str().unwrap_or_default().to_owned())
}

fn text_of(chunks: &[Value]) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
}

fn is_last(event: &Value) -> bool {
    event == "[DONE]" || event["error"].is_object()
}

#[tokio::test]
async fn a_named_session_keeps_the_history_and_without_one_the_client_does() -> Result<()> {
    let model = FakeModel::start(|_| Answer::text("noted")).await?;
    let cluster = Cluster::start(model.config()).await?;
    let (_, first) = answer(complete(&cluster, &saying("apples")).header(SESSION, "s")).await?;
    assert_eq!(first["object"], "chat.completion");
    assert_eq!(first["model"], FakeModel::NAME);
    assert_eq!(first["choices"][0]["finish_reason"], "stop");
    assert_eq!(first["usage"]["total_tokens"], Answer::INPUT_TOKENS + Answer::OUTPUT_TOKENS);

    let image =
        json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AQI=" } });
    let history = json!({ "temperature": 0, "messages": [
        { "role": "user", "content": "apples" },
        { "role": "assistant", "content": "noted" },
        { "role": "user", "content": [{ "type": "text", "text": "pears" }, image] },
    ] });
    reply(complete(&cluster, &history).header(SESSION, "s")).await?;
    reply(complete(&cluster, &history)).await?;
    let ledger = model.ledger();
    let [named, unnamed] = ledger.about("pears")[..] else { panic!("not two calls") };
    assert_eq!((named.messages.len(), unnamed.messages.len()), (3, 1));
    for request in [named, unnamed] {
        assert_eq!(request.body.matches("apples").count(), 1);
        assert_eq!(request.turn()[0].images.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn the_model_field_picks_among_the_listed_models() -> Result<()> {
    let model = FakeModel::start(|request| Answer::text(&request.model)).await?;
    let other =
        format!("[[model.fallbacks]]\nname = \"lab/other\"\nbase_url = {:?}", model.base_url());
    let cluster = Cluster::start(model.config() + &other).await?;
    let get = |path| cluster.gateway.request(Method::GET, path).bearer_auth(CHAT_TOKEN);
    let (_, list) = answer(get("/v1/models")).await?;
    assert_eq!([&list["data"][0]["id"], &list["data"][1]["id"]], [FakeModel::NAME, "lab/other"]);
    assert_eq!(answer(get("/v1/models/lab/other")).await?.1, list["data"][1]);
    assert_eq!(refusal(get("/v1/models/none")).await?, "404 NOT_FOUND");

    for (asked, answering) in [("lab/other", "lab/other"), ("unheard-of", FakeModel::NAME)] {
        let mut body = saying("who?");
        body["model"] = asked.into();
        assert_eq!(reply(complete(&cluster, &body)).await?, answering);
    }
    Ok(())
}

#[tokio::test]
async fn text_is_streamed_before_the_turn_ends() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut events = Events::open(streaming(&cluster, "a story")).await?;
    let mut chunks = vec![events.next().await?, events.next().await?];
    assert_eq!(chunks[0]["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(text_of(&chunks), "Once upon a time,");

    model.release();
    chunks.extend(events.through(is_last).await?);
    assert_eq!(text_of(&chunks), WHOLE_STORY);
    let [.., finish, usage, done] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(finish["choices"][0]["finish_reason"], "stop");
    assert_eq!(usage["usage"]["completion_tokens"], Answer::OUTPUT_TOKENS);
    assert_eq!(done, "[DONE]");

    let help = Events::open(streaming(&cluster, "/help")).await?.through(is_last).await?;
    assert!(text_of(&help).contains("/stop"));
    Ok(())
}

#[tokio::test]
async fn a_retry_after_a_kill_gets_the_recovered_answer_streaming_or_not() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let plain = || complete(&cluster, &saying("slow")).header(KEY, "key");
    let cut = tokio::spawn(plain().send());
    let mut stream = Events::open(streaming(&cluster, "a story")).await?;
    model.wait_for_count("slow", 1).await?;

    cluster.gateway.restart().await?;
    assert!(cut.await?.is_err() && stream.through(is_last).await.is_err());
    model.wait_for("both turns to resume", |ledger| ledger.requests.len() == 4).await?;
    let again = tokio::spawn(Events::open(streaming(&cluster, "a story")));
    model.release();
    assert_eq!(text_of(&again.await??.through(is_last).await?), WHOLE_STORY);
    assert!(reply(plain()).await?.ends_with("slow"));
    assert_eq!((model.count("slow"), model.count("story")), (2, 2));

    let other = complete(&cluster, &saying("other")).header(KEY, "key");
    assert_eq!(refusal(other).await?, "422 KEY_REUSED");
    Ok(())
}

#[tokio::test]
async fn streamed_text_that_the_model_takes_back_ends_in_an_error() -> Result<()> {
    let model = FakeModel::start(|request| match request.attempt {
        1 => Answer::text("Yes").then_cut(),
        _ => Answer::text("No"),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let first = Events::open(streaming(&cluster, "well?")).await?.through(is_last).await?;
    assert_eq!(first[first.len() - 1]["error"]["code"], "STREAM_RETRACTED");
    let second = Events::open(streaming(&cluster, "well?")).await?.through(is_last).await?;
    assert_eq!((text_of(&second).as_str(), model.count("well?")), ("No", 2));
    Ok(())
}

#[tokio::test]
async fn a_turn_that_is_not_safe_to_resume_is_an_error_that_clients_do_not_retry() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::new(model.config())?;
    cluster.coordinator.start().await?;
    cluster.gateway.spawn_failing_at("file-before-rename")?;
    cluster.gateway.ready().await?;
    assert!(streaming(&cluster, "write").send().await.is_err());

    cluster.gateway.restart().await?;
    let plain = complete(&cluster, &saying("write")).header(KEY, "write");
    assert_eq!(refusal(plain).await?, "424 TURN_STATUS_NEEDS_RESEND");
    let response = streaming(&cluster, "write").send().await?;
    assert_eq!(response.headers()["x-should-retry"], "false");
    assert!(response.text().await?.contains("may have run"));
    assert_eq!(model.count("write"), 1);
    Ok(())
}

#[tokio::test]
async fn a_draining_gateway_says_when_to_retry() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let running = tokio::spawn(reply(complete(&cluster, &saying("slow"))));
    model.wait_for_count("slow", 1).await?;
    cluster.gateway.signal(Signal::TERM)?;
    cluster.gateway.not_ready_because("draining").await?;

    let refused = complete(&cluster, &saying("more")).send().await?;
    assert_eq!(refused.status(), 503);
    assert_eq!(refused.headers()["retry-after"], "1");
    model.release();
    assert!(running.await??.ends_with("slow"));
    Ok(())
}

#[tokio::test]
async fn bad_requests_are_refused_in_the_protocols_shape_and_reach_no_model() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    let link = json!([{ "type": "image_url", "image_url": { "url": model.base_url() } }]);
    for (body, expected) in [
        ("{\"messages\": [".to_owned(), "400 INVALID_INPUT"),
        ("[".repeat(100_000), "400 INVALID_INPUT"),
        (json!({ "messages": [] }).to_string(), "400 INVALID_INPUT"),
        (json!({ "n": 2, "messages": saying("hi")["messages"] }).to_string(), "400 INVALID_INPUT"),
        (saying(" ").to_string(), "400 INVALID_INPUT"),
        (saying(json!([{ "type": "input_audio" }])).to_string(), "400 INVALID_INPUT"),
        (saying(link).to_string(), "400 INVALID_INPUT"),
        (saying("x".repeat(TEXT_BYTES + 1)).to_string(), "413 LIMIT_EXCEEDED"),
        (" ".repeat(REQUEST_BYTES + 1), "413 LIMIT_EXCEEDED"),
    ] {
        let start = format!("{body:.80}");
        assert_eq!(
            refusal(post(&cluster, PATH, ADMIN_TOKEN).body(body)).await?,
            expected,
            "{start}"
        );
    }

    let hello = saying("hello");
    let with = |token| post(&cluster, PATH, token).json(&hello);
    for (request, expected) in [
        (cluster.gateway.request(Method::POST, PATH).json(&hello), "401 UNAUTHENTICATED"),
        (cluster.gateway.request(Method::GET, "/v1/models"), "401 UNAUTHENTICATED"),
        (with(PEER_TOKEN), "403 FORBIDDEN"),
        (with(CHAT_TOKEN).header(SESSION, "telegram:1"), "403 FORBIDDEN"),
        (with(CHAT_TOKEN).header(KEY, "k".repeat(201)), "413 LIMIT_EXCEEDED"),
        (cluster.gateway.request(Method::GET, PATH), "404 NOT_FOUND"),
        (post(&cluster, "/v1/embeddings", ADMIN_TOKEN), "404 NOT_FOUND"),
    ] {
        assert_eq!(refusal(request).await?, expected);
    }
    assert!(model.ledger().requests.is_empty());
    Ok(())
}

#[tokio::test]
async fn one_key_under_two_tokens_is_two_turns() -> Result<()> {
    let model = scripted_model().await?;
    let cluster = Cluster::start(model.config()).await?;
    for token in [CHAT_TOKEN, ADMIN_TOKEN, CHAT_TOKEN, ADMIN_TOKEN] {
        reply(post(&cluster, PATH, token).json(&saying("hello")).header(KEY, "1")).await?;
    }
    assert_eq!(model.count("hello"), 2);
    Ok(())
}
