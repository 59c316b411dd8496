//! Properties of the providers' stream readers.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::model::{draft::Draft, wire};

const PROVIDERS: [Provider; 4] =
    [Provider::OpenAi, Provider::Anthropic, Provider::Gemini, Provider::Ollama];

/// An event of each kind that `provider` sends, with any text, index and count in it.
fn events(provider: Provider, text: &str, index: u8, count: u64) -> Vec<Value> {
    let function = json!({ "name": text, "arguments": text });
    match provider {
        Provider::OpenAi => {
            let call = json!({ "index": index, "id": text, "function": function });
            let more = json!({ "index": index, "function": { "arguments": text } });
            vec![
                json!({ "choices": [{ "delta": { "content": text, "reasoning_content": text } }] }),
                json!({ "choices": [{ "delta": { "tool_calls": [call] } }] }),
                json!({ "choices": [{ "delta": { "tool_calls": [more] } }] }),
                json!({ "usage": { "prompt_tokens": count, "completion_tokens": count } }),
                json!({ "choices": [{ "finish_reason": "stop" }] }),
            ]
        }
        Provider::Anthropic => {
            let start = |block| json!({ "type": "content_block_start", "content_block": block });
            let delta =
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
            let usage = json!({ "input_tokens": count, "cache_read_input_tokens": count });
            vec![
                start(json!({ "type": "text", "text": "" })),
                start(json!({ "type": "tool_use", "id": text, "name": text })),
                delta(json!({ "type": "text_delta", "text": text })),
                delta(json!({ "type": "input_json_delta", "partial_json": text })),
                json!({ "type": "message_start", "message": { "usage": usage } }),
                json!({ "type": "message_stop" }),
            ]
        }
        Provider::Gemini => {
            let part = |part| json!({ "candidates": [{ "content": { "parts": [part] } }] });
            vec![
                part(json!({ "text": text, "thoughtSignature": text })),
                part(json!({ "functionCall": { "id": text, "name": text, "args": text } })),
                json!({ "usageMetadata": { "candidatesTokenCount": count, "thoughtsTokenCount": count } }),
                json!({ "candidates": [{ "finishReason": "STOP" }] }),
            ]
        }
        Provider::Ollama => vec![
            json!({ "message": { "content": text, "thinking": text } }),
            json!({ "message": { "tool_calls": [{ "function": function }] } }),
            json!({ "done": true, "eval_count": count }),
        ],
    }
}

/// Events in any order, each with whether it is the end marker.
fn stream(provider: Provider) -> impl Strategy<Value = Vec<(Value, bool)>> {
    let count = prop_oneof![0..1000u64, Just(u64::MAX)];
    let event = ("(?s).{0,50}", 0..2u8, count).prop_flat_map(move |(text, index, count)| {
        let events = events(provider, &text, index, count);
        let end = events.len() - 1;
        select(Vec::from_iter(events.into_iter().zip((0..).map(|place| place == end))))
    });
    vec(event, 0..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_stream_fails_or_ends_in_an_answer_that_every_provider_takes_back(
        (provider, events) in select(&PROVIDERS).prop_flat_map(|it| (Just(it), stream(it))),
    ) {
        let (mut reader, mut draft) = (wire::of(provider).reader(), Draft::default());
        let read = events.iter().try_for_each(|(event, _)| reader.read(&event.to_string(), &mut draft));
        let blocks = reader.blocks(&draft).unwrap();
        let request = Request { setup: &setup(), messages: Vec::new() };
        if let Ok(answer) = read.and_then(|()| draft.settle(blocks, &request, &mut |_| {})) {
            prop_assert!(events.iter().any(|(_, is_end)| *is_end));
            let is_plain = |name: &str, longest| {
                let plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
                (1..=longest).contains(&name.len()) && name.chars().all(plain)
            };
            for (place, call) in answer.calls.iter().enumerate() {
                prop_assert!(is_plain(&call.provider_id, 40) && is_plain(&call.name, 64), "{call:?}");
                prop_assert!(answer.calls[..place].iter().all(|it| it.provider_id != call.provider_id));
            }
            let usage = answer.usage.unwrap_or_default();
            prop_assert!(usage.input_tokens.max(usage.output_tokens) < 1 << 40, "no sum can hold it");
        }
    }
}
