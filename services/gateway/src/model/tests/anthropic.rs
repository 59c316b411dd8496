//! Anthropic's format.

use super::*;

fn start(index: usize, block: Value) -> Value {
    json!({ "type": "content_block_start", "index": index, "content_block": block })
}

fn delta(index: usize, delta: Value) -> Value {
    json!({ "type": "content_block_delta", "index": index, "delta": delta })
}

/// Thinking, text, redacted thinking and a call.
fn events(stop_reason: &str) -> Vec<Value> {
    let counts = json!({
        "input_tokens": 3, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100,
        "output_tokens": 1,
    });
    vec![
        json!({ "type": "message_start", "message": { "content": [], "usage": counts } }),
        start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
        delta(0, json!({ "type": "thinking_delta", "thinking": "Let me " })),
        json!({ "type": "ping" }),
        delta(0, json!({ "type": "thinking_delta", "thinking": "see." })),
        delta(0, json!({ "type": "signature_delta", "signature": "c2ln" })),
        json!({ "type": "content_block_stop", "index": 0 }),
        start(1, json!({ "type": "text", "text": "" })),
        delta(1, json!({ "type": "text_delta", "text": "Reading." })),
        start(2, json!({ "type": "redacted_thinking", "data": "c2VjcmV0" })),
        start(3, json!({ "type": "tool_use", "id": "toolu_1", "name": "read", "input": {} })),
        delta(3, json!({ "type": "input_json_delta", "partial_json": "{\"path\": " })),
        delta(3, json!({ "type": "input_json_delta", "partial_json": "\"x\"}" })),
        json!({
            "type": "message_delta",
            "delta": { "stop_reason": stop_reason },
            "usage": { "input_tokens": null, "output_tokens": 42 },
        }),
        json!({ "type": "message_stop" }),
    ]
}

async fn server() -> Playback {
    Playback::start(Provider::Anthropic, sse(&events("tool_use"))).await
}

#[tokio::test]
async fn any_history_goes_out_in_a_valid_cached_request() {
    let server = server().await;
    send_foreign_history(&server.models).await;
    let Received { uri, headers, body, .. } = server.last();
    assert_eq!(uri, "/v1/messages");
    assert_eq!(headers["x-api-key"], KEY);
    assert_eq!(headers["anthropic-version"], "2023-06-01");
    let cache = json!({ "type": "ephemeral" });
    let source = json!({ "type": "base64", "media_type": "image/png", "data": "cG5n" });
    let result = |id: &str, content: &str, error: bool| -> Value {
        json!({ "type": "tool_result", "tool_use_id": id, "content": content, "is_error": error })
    };
    let expected = json!({
        "model": MODEL,
        "max_tokens": 32_000,
        "stream": true,
        "cache_control": cache,
        "system": [{ "type": "text", "text": "Be brief.", "cache_control": cache }],
        "tools": [{
            "name": "read", "description": "Reads.", "input_schema": schema(),
            "eager_input_streaming": true,
        }],
        "messages": [
            { "role": "user", "content": [
                { "type": "image", "source": source },
                { "type": "text", "text": "look" },
                { "type": "text", "text": "again" },
            ] },
            { "role": "assistant", "content": [
                { "type": "tool_use", "id": "a", "name": "read", "input": { "path": "x" } },
                { "type": "tool_use", "id": "b", "name": "read", "input": {} },
            ] },
            { "role": "user", "content": [
                result("a", "(no output)", false),
                result("b", "bad", true),
                { "type": "text", "text": "note" },
            ] },
        ],
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn text_calls_and_cumulative_usage_are_read() {
    let response = server().await.answer().await;
    assert_eq!(response.text, "Reading.");
    assert_eq!(calls(&response), [("read", r#"{"path": "x"}"#)]);
    assert_eq!(response.usage, usage(123, 42, 100));
}

#[tokio::test]
async fn thinking_goes_back_unchanged_and_in_order_only_while_it_holds_and_to_its_model() {
    let server = server().await;
    let response = server.answer().await;
    let sent = async |response, replay_blocks| {
        replay(&server.models, response, replay_blocks).await;
        server.last().body["messages"][1]["content"].take()
    };
    let thinking = json!({ "type": "thinking", "thinking": "Let me see.", "signature": "c2ln" });
    let redacted = json!({ "type": "redacted_thinking", "data": "c2VjcmV0" });
    let text = json!({ "type": "text", "text": "Reading." });
    let input = json!({ "path": "x" });
    let call = json!({ "type": "tool_use", "id": "toolu_1", "name": "read", "input": input });
    assert_eq!(sent(&response, true).await, json!([thinking, text, redacted, call]));
    assert_eq!(sent(&response, false).await, json!([text, call]));
    let foreign = ModelResponse { model: "another-model".into(), ..response.clone() };
    assert_eq!(sent(&foreign, true).await, json!([text, call]));
}

#[tokio::test]
async fn no_call_comes_from_a_stream_that_did_not_end_well() {
    let ending_in = |last: Value| {
        let mut events = events("tool_use");
        *events.last_mut().unwrap() = last;
        events
    };
    let error = json!({ "type": "overloaded_error", "message": "Overloaded" });
    for (events, expected) in [
        (ending_in(json!({ "type": "ping" })), "cut before the end marker"),
        (ending_in(json!({ "type": "error", "error": error })), "Overloaded"),
        (events("max_tokens"), "token limit"),
        (events("refusal"), "withheld its answer (refusal)"),
    ] {
        let reason = reason_for(Provider::Anthropic, sse(&events)).await;
        assert!(reason.contains(expected), "{reason}");
    }
}
