//! Gemini's format.

use super::*;

const STAND_IN: &str = "skip_thought_signature_validator";

fn parts(parts: Value) -> Value {
    json!({ "candidates": [{ "content": { "role": "model", "parts": parts }, "index": 0 }] })
}

/// A thought, text, and two calls without ids, of which only the first is signed.
fn events(finish_reason: Option<&str>) -> String {
    let counts = json!({
        "promptTokenCount": 15, "cachedContentTokenCount": 5, "candidatesTokenCount": 6,
        "thoughtsTokenCount": 30,
    });
    let read = json!({ "name": "read", "args": { "path": "x" } });
    sse(&[
        parts(json!([{ "text": "hm", "thought": true }, { "text": "Read" }])),
        parts(json!([{ "text": "ing." }, { "functionCall": read, "thoughtSignature": "c2ln" }])),
        parts(json!([{ "functionCall": { "name": "list" } }])),
        json!({ "candidates": [{ "finishReason": finish_reason }], "usageMetadata": counts }),
    ])
}

async fn server() -> Playback {
    Playback::start(Provider::Gemini, events(Some("STOP"))).await
}

#[tokio::test]
async fn any_history_goes_out_in_a_valid_request() {
    let server = server().await;
    send_foreign_history(&server.models).await;
    let Received { uri, headers, body, .. } = server.last();
    assert_eq!(uri, "/v1beta/models/test-model:streamGenerateContent?alt=sse");
    assert_eq!(headers["x-goog-api-key"], KEY);
    let tool = json!({ "name": "read", "description": "Reads.", "parametersJsonSchema": schema() });
    let call = |id, args| json!({ "id": id, "name": "read", "args": args });
    let result = |id, response| json!({ "id": id, "name": "read", "response": response });
    let expected = json!({
        "systemInstruction": { "parts": [{ "text": "Be brief." }] },
        "tools": [{ "functionDeclarations": [tool] }],
        "contents": [
            { "role": "user", "parts": [
                { "inlineData": { "mimeType": "image/png", "data": "cG5n" } },
                { "text": "look" },
            ] },
            { "role": "user", "parts": [{ "text": "again" }] },
            { "role": "model", "parts": [
                { "functionCall": call("a", json!({ "path": "x" })), "thoughtSignature": STAND_IN },
                { "functionCall": call("b", json!({})) },
            ] },
            { "role": "user", "parts": [
                { "functionResponse": result("a", json!({ "output": "(no output)" })) },
                { "functionResponse": result("b", json!({ "error": "bad" })) },
            ] },
            { "role": "user", "parts": [{ "text": "note" }] },
        ],
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn thoughts_stay_out_of_the_text_but_count_as_output() {
    let response = server().await.answer().await;
    assert_eq!(response.text, "Reading.");
    assert_eq!(calls(&response), [("read", r#"{"path":"x"}"#), ("list", "{}")]);
    assert_ne!(response.calls[0].provider_id, response.calls[1].provider_id);
    assert_eq!(response.usage, usage(15, 36, 5));
}

#[tokio::test]
async fn a_signature_goes_back_on_its_own_call_while_it_holds() {
    let server = server().await;
    let response = server.answer().await;
    for (replay_blocks, expected) in [(true, "c2ln"), (false, STAND_IN)] {
        replay(&server.models, &response, replay_blocks).await;
        let parts = &server.last().body["contents"][1]["parts"];
        let signatures = [0, 1, 2].map(|part| parts[part]["thoughtSignature"].as_str());
        assert_eq!(signatures, [None, Some(expected), None]);
    }
}

#[tokio::test]
async fn no_call_comes_from_a_stream_that_did_not_end_well() {
    let blocked = sse(&[json!({ "promptFeedback": { "blockReason": "BLOCKLIST" } })]);
    let error = sse(&[json!({ "error": { "code": 503, "message": "The model is overloaded." } })]);
    for (stream, expected) in [
        (events(None), "cut before the end marker"),
        (events(None) + &error, "overloaded"),
        (events(Some("MAX_TOKENS")), "token limit"),
        (events(Some("MALFORMED_FUNCTION_CALL")), "MALFORMED_FUNCTION_CALL"),
        (events(Some("SAFETY")), "withheld its answer (SAFETY)"),
        (blocked, "withheld its answer (BLOCKLIST)"),
    ] {
        let reason = reason_for(Provider::Gemini, stream).await;
        assert!(reason.contains(expected), "{reason}");
    }
}
