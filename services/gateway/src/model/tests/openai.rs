//! The Chat Completions format.

use super::*;

fn delta(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }], "usage": null })
}

fn call_delta(call: Value) -> Value {
    delta(json!({ "content": null, "tool_calls": [call] }))
}

fn finish(reason: &str) -> Value {
    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] })
}

async fn play(events: &[Value]) -> Playback {
    Playback::start(Provider::OpenAi, sse(events) + "data: [DONE]\n\n").await
}

#[tokio::test]
async fn any_history_goes_out_in_a_valid_request() {
    let server = play(&[finish("stop")]).await;
    send_foreign_history(&server.models).await;
    let Received { uri, headers, body, .. } = server.last();
    assert_eq!(uri, "/chat/completions");
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert!(headers.contains_key("content-length"));
    let call = |id, arguments| {
        let function = json!({ "name": "read", "arguments": arguments });
        json!({ "type": "function", "id": id, "function": function })
    };
    let calls = [call("a", r#"{"path":"x"}"#), call("b", "{}")];
    let function = json!({ "name": "read", "description": "Reads.", "parameters": schema() });
    let expected = json!({
        "model": MODEL,
        "stream": true,
        "stream_options": { "include_usage": true },
        "tools": [{ "type": "function", "function": function }],
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": [
                { "type": "text", "text": "look" },
                { "type": "image_url", "image_url": { "url": "data:image/png;base64,cG5n" } },
            ] },
            { "role": "user", "content": "again" },
            { "role": "assistant", "content": null, "tool_calls": calls },
            { "role": "tool", "tool_call_id": "a", "content": "(no output)" },
            { "role": "tool", "tool_call_id": "b", "content": "bad" },
            { "role": "user", "content": "note" },
        ],
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn each_setup_is_sent_as_itself_and_an_empty_one_not_at_all() {
    let server = play(&[finish("stop")]).await;
    for (hash, prompt) in [("1", "a"), ("2", "b"), ("1", "a"), ("", "c"), ("", "d"), ("", "")] {
        let setup = &Setup { hash: hash.into(), prompt: prompt.into(), ..Setup::default() };
        complete(&server.models, "", &Request { setup, messages: vec![user("hi")] }).await.unwrap();
        let body = server.last().body;
        assert_eq!(body["messages"][0]["content"], if prompt.is_empty() { "hi" } else { prompt });
        assert!(body.get("tools").is_none());
    }
}

#[tokio::test]
async fn interleaved_calls_text_and_usage_are_assembled_and_reasoning_goes_back() {
    let counts = json!({
        "prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": { "cached_tokens": 2 },
    });
    let server = play(&[
        delta(json!({ "reasoning_content": "hm" })),
        delta(json!({ "content": "Grüße 🌍🌍\u{0}" })),
        call_delta(json!({ "index": 0, "id": "a", "function": { "name": "read" } })),
        call_delta(json!({ "index": 1, "id": "b", "function": { "name": "list" } })),
        call_delta(json!({ "index": 0, "function": { "arguments": "{\"path\"" } })),
        call_delta(json!({ "index": 0, "function": { "name": "read", "arguments": ":1}" } })),
        finish("tool_calls"),
        json!({ "choices": [], "usage": counts }),
    ])
    .await;
    let response = server.answer().await;
    assert_eq!((response.text.as_str(), response.model.as_str()), ("Grüße 🌍🌍\u{0}", MODEL));
    assert_eq!(calls(&response), [("read", r#"{"path":1}"#), ("list", "{}")]);
    assert_eq!(response.usage, usage(9, 4, 2));

    replay(&server.models, &response, false).await;
    assert_eq!(server.last().body["messages"][2]["reasoning_content"], "hm");
}

#[tokio::test]
async fn missing_repeated_and_odd_ids_and_names_are_replaced() {
    let call = |id, name| call_delta(json!({ "id": id, "function": { "name": name } }));
    let made = [call("a", "read"), call("a", "list"), call("", "list"), call("f.g:0", "f.g")];
    let server = play(&[&made[..], &[finish("stop")]].concat()).await;
    let first = server.answer().await;
    let ids: Vec<_> = first.calls.iter().map(|call| call.provider_id.as_str()).collect();
    assert_eq!(ids.iter().map(|id| id.len()).collect::<Vec<_>>(), [1, 9, 9, 9], "{ids:?}");
    assert_eq!(first.calls[3].name, "unknown_f_g");

    let earlier = Message::Result { call: &first.calls[0], result: &ToolResult::default() };
    let second = ask(&server.models, vec![earlier]).await.unwrap();
    assert_ne!(second.calls[0].provider_id, "a");
}

#[tokio::test]
async fn a_stream_needs_a_finish_reason_and_no_error() {
    let text = delta(json!({ "content": "half" }));
    for (last, expected) in [
        (text.clone(), "cut before the end marker"),
        (json!({ "error": { "message": "upstream died" } }), "upstream died"),
        (finish("content_filter"), "withheld its answer (content_filter)"),
        (json!({ "choices": 7 }), "malformed JSON"),
    ] {
        let reason = reason(&play(&[text.clone(), last]).await.models).await;
        assert!(reason.contains(expected), "{reason}");
    }
    let reason = reason_for(Provider::OpenAi, "<html>hello</html>".into()).await;
    assert!(reason.contains("check provider and base_url"), "{reason}");
}

#[tokio::test]
async fn calls_in_a_row_share_one_connection() {
    let server = play(&[finish("stop")]).await;
    server.answer().await;
    let first = server.last().peer;
    server.answer().await;
    assert_eq!(server.last().peer, first);
}
