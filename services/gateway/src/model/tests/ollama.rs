//! Ollama's format.

use super::*;

/// Thinking, text, a call, and then `last` without a line break.
fn lines(last: Value) -> String {
    let call = json!({ "function": { "index": 0, "name": "read", "arguments": { "path": "x" } } });
    let messages = [
        json!({ "role": "assistant", "content": "", "thinking": "hm" }),
        json!({ "role": "assistant", "content": "Grüße 🌍🌍" }),
        json!({ "role": "assistant", "content": "", "tool_calls": [call] }),
    ];
    let lines = messages.map(|message| json!({ "message": message, "done": false }).to_string());
    format!("{}\n{last}", lines.join("\n"))
}

fn done(reason: &str) -> Value {
    json!({ "done": true, "done_reason": reason, "prompt_eval_count": 21, "eval_count": 40 })
}

async fn server() -> Playback {
    Playback::start(Provider::Ollama, lines(done("stop"))).await
}

#[tokio::test]
async fn any_history_goes_out_in_a_valid_request_that_is_never_truncated() {
    let server = server().await;
    send_foreign_history(&server.models).await;
    let Received { uri, body, .. } = server.last();
    assert_eq!(uri, "/api/chat");
    let function = json!({ "name": "read", "description": "Reads.", "parameters": schema() });
    let expected = json!({
        "model": MODEL,
        "stream": true,
        "truncate": false,
        "shift": false,
        "options": { "num_ctx": 128_000 },
        "tools": [{ "type": "function", "function": function }],
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "look", "images": ["cG5n"] },
            { "role": "user", "content": "again" },
            { "role": "assistant", "content": "", "tool_calls": [
                { "id": "a", "function": { "name": "read", "arguments": { "path": "x" } } },
                { "id": "b", "function": { "name": "read", "arguments": {} } },
            ] },
            { "role": "tool", "tool_call_id": "a", "tool_name": "read", "content": "(no output)" },
            { "role": "tool", "tool_call_id": "b", "tool_name": "read", "content": "bad" },
            { "role": "user", "content": "note" },
        ],
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn text_calls_and_usage_are_read_and_thinking_goes_back() {
    let server = server().await;
    let response = server.answer().await;
    assert_eq!(response.text, "Grüße 🌍🌍");
    assert_eq!(calls(&response), [("read", r#"{"path":"x"}"#)]);
    assert_eq!(response.usage, usage(21, 40, 0));

    replay(&server.models, &response, true).await;
    assert_eq!(server.last().body["messages"][2]["thinking"], "hm");
}

#[tokio::test]
async fn no_call_comes_from_a_stream_that_did_not_end_well() {
    for (last, expected) in [
        (json!({ "done": false }), "cut before the end marker"),
        (json!({ "error": "the runner stopped" }), "the runner stopped"),
        (done("length"), "token limit"),
    ] {
        let reason = reason_for(Provider::Ollama, lines(last)).await;
        assert!(reason.contains(expected), "{reason}");
    }
}
