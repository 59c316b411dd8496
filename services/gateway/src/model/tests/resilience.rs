//! Retries, fallbacks, deadlines, limits and errors, which are the same for every provider.

use std::time::Instant;

use resurgo_core::limits::RESPONSE_BYTES;
use resurgo_test_support::model::{Answer, FakeModel};
use tokio::net::TcpSocket;

use super::*;

/// The model "main" gives `answers` in order, repeating the last. The model "spare" says "spare".
async fn fake(answers: impl Into<Vec<Answer>>) -> FakeModel {
    let answers = answers.into();
    let model = FakeModel::start(move |request| match request.model.as_str() {
        "spare" => Answer::text("spare"),
        _ => answers[(request.attempt - 1).min(answers.len() - 1)].clone(),
    });
    model.await.unwrap()
}

fn main_model(server: &FakeModel) -> ModelConfig {
    let main = config(Provider::OpenAi, "main", server.base_url());
    ModelConfig { retry_for: Duration::from_secs(60), ..main }
}

fn alone(main: ModelConfig) -> Models {
    Models::new(&main).unwrap()
}

fn with_spare(server: &FakeModel, main: ModelConfig) -> Models {
    let spare = config(Provider::OpenAi, "spare", server.base_url());
    alone(ModelConfig { fallbacks: vec![ModelConfig { context_tokens: 9, ..spare }], ..main })
}

fn impatient(server: &FakeModel) -> ModelConfig {
    ModelConfig { progress_timeout: Duration::from_millis(300), ..main_model(server) }
}

async fn text(models: &Models) -> String {
    ask(models, vec![user("hi")]).await.unwrap().text
}

fn asked(server: &FakeModel) -> Vec<String> {
    server.ledger().requests.iter().map(|request| request.model.clone()).collect()
}

#[tokio::test]
async fn rate_limits_and_server_errors_are_retried_after_the_wait_that_was_asked_for() {
    let limited = Answer::error(429, "slow down").header("retry-after-ms", "500");
    let server = fake([limited, Answer::error(529, "busy"), Answer::text_in_chunks("ok", 2)]).await;
    let started = Instant::now();
    assert_eq!(text(&with_spare(&server, main_model(&server))).await, "ok");
    assert!(started.elapsed() >= Duration::from_millis(900));
    assert_eq!(asked(&server), ["main"; 3]);
}

#[tokio::test]
async fn a_fallback_answers_once_the_retry_time_is_spent() {
    let server = fake([Answer::error(500, "down")]).await;
    let main = ModelConfig { retry_for: Duration::from_millis(500), ..main_model(&server) };
    let response = ask(&with_spare(&server, main), vec![user("hi")]).await.unwrap();
    assert_eq!(response.model, "spare");
    assert_eq!(asked(&server), ["main", "main", "spare"]);
}

#[tokio::test]
async fn a_long_wait_fails_over_at_once_or_is_named() {
    let server = fake([Answer::error(429, "slow down").header("retry-after", "1800")]).await;
    assert_eq!(text(&with_spare(&server, main_model(&server))).await, "spare");
    let reason = reason(&alone(main_model(&server))).await;
    assert_eq!(reason, "the model main failed: it asks to wait 30m (HTTP 429: slow down)");
    assert_eq!(asked(&server), ["main", "spare", "main"]);
}

#[tokio::test]
async fn keep_alives_are_not_progress_and_the_text_before_them_is_discarded() {
    let server = fake([Answer::text("half").then_keep_alives()]).await;
    assert_eq!(text(&with_spare(&server, impatient(&server))).await, "spare");
    server.wait_for("the stalled call to be dropped", |ledger| ledger.open == 0).await.unwrap();
}

#[tokio::test]
async fn a_server_that_never_answers_is_reported_as_stalled() {
    let server = fake([Answer::text("late").held()]).await;
    let reason = reason(&alone(impatient(&server))).await;
    assert_eq!(reason, "the model main failed: it stalled, with no progress for 300ms");
}

#[tokio::test]
async fn text_is_passed_on_before_the_answer_ends() {
    let server = fake([Answer::text("first").then_hold().then_text(", second")]).await;
    let request = Request { setup: &setup(), messages: vec![user("hi")] };
    let models = alone(main_model(&server));
    let response = models.complete("", &request, &mut |_| server.release()).await.unwrap();
    assert_eq!(response.text, "first, second");
}

#[tokio::test]
async fn a_cut_stream_is_tried_three_times_and_yields_no_call() {
    let server = fake([Answer::text("half").then_call("read", "{}").then_cut()]).await;
    let reason = reason(&alone(main_model(&server))).await;
    assert!(reason.contains("cut before the end marker"), "{reason}");
    assert_eq!(asked(&server), ["main"; 3]);
}

#[tokio::test]
async fn the_token_limit_marks_cut_text_and_fails_cut_calls() {
    let cut = [Answer::text("half"), Answer::call("read", "{}")].map(Answer::then_token_limit);
    let server = fake(cut).await;
    let models = alone(main_model(&server));
    assert_eq!(text(&models).await, "half\n\n[The answer was cut at the model's token limit.]");
    assert!(reason(&models).await.contains("no tool ran"));
}

#[tokio::test]
async fn an_oversized_answer_fails_and_names_the_limit() {
    let server = fake([Answer::text_in_chunks(&"x".repeat(RESPONSE_BYTES + 1), 8)]).await;
    assert!(reason(&alone(main_model(&server))).await.contains("over the limit of 4 MiB"));
}

#[tokio::test]
async fn an_overflow_goes_to_the_caller_and_not_to_a_fallback() {
    let server = fake([Answer::overflow()]).await;
    let result = ask(&with_spare(&server, main_model(&server)), vec![user("hi")]).await;
    assert!(matches!(result, Err(ModelError::ContextOverflow(_))), "{result:?}");
    assert_eq!(asked(&server), ["main"]);
}

#[tokio::test]
async fn an_override_chooses_the_first_model_and_an_unknown_one_the_default() {
    let server = fake([Answer::text("main")]).await;
    let models = with_spare(&server, main_model(&server));
    assert_eq!(models.names().collect::<Vec<_>>(), ["main", "spare"]);
    let request = Request { setup: &setup(), messages: vec![user("hi")] };
    for (name, answer, context) in [("spare", "spare", 9), ("gone", "main", 128_000)] {
        assert_eq!(complete(&models, name, &request).await.unwrap().text, answer);
        assert_eq!(models.context_tokens(name), context);
    }
}

#[tokio::test]
async fn a_refusal_is_not_retried_and_shows_neither_key_nor_address() {
    let server = FakeModel::start(|request| {
        let [host, key] = ["host", "authorization"].map(|name| &request.headers[name]);
        Answer::error(401, &format!("{key:?} is wrong\nfor http://{}/v1", host.to_str().unwrap()))
    });
    let server = server.await.unwrap();
    let reason = reason(&with_key(main_model(&server))).await;
    assert!(
        reason.contains(r#"HTTP 401: "Bearer [redacted]" is wrong for [redacted]"#),
        "{reason}"
    );
    assert_eq!(asked(&server), ["main"]);
}

#[tokio::test]
async fn an_invalid_request_is_repeated_once_and_only_if_it_has_blocks_to_leave_out() {
    let server = fake([Answer::error(400, "Invalid `signature` in `thinking` block")]).await;
    let models = alone(main_model(&server));
    for (blocks, requests) in [("", 1), (r#"{"anthropic":[]}"#, 1 + 2)] {
        let (text, provider_blocks) = ("hello".into(), blocks.into());
        let response = &ModelResponse { text, provider_blocks, ..ModelResponse::default() };
        let answer = Message::Assistant { response, replay_blocks: true };
        ask(&models, vec![user("hi"), answer, user("more")]).await.unwrap_err();
        assert_eq!(asked(&server).len(), requests);
    }
}

#[tokio::test]
async fn a_check_tells_a_live_server_from_a_dead_one_without_a_call() {
    let server = FakeModel::echo().await.unwrap();
    // Bound but not listening, so that connections are refused.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = config(Provider::OpenAi, "dead", format!("http://{}", closed.local_addr().unwrap()));
    let checks = with_spare(&server, dead).check().await;
    let reason = checks[0].result.as_ref().unwrap_err();
    assert!(reason.contains("refused") && !reason.contains("127.0.0.1"), "{reason}");
    assert_eq!(checks[1].result, Ok(()));
    assert!(asked(&server).is_empty());
}

#[tokio::test]
async fn calls_and_tokens_are_counted_and_a_cancelled_call_leaves_flight() {
    let server = fake([Answer::error(500, "down"), Answer::text("ok"), Answer::text("").held()]);
    let server = server.await;
    let models = alone(ModelConfig { name: "metered".into(), ..main_model(&server) });
    text(&models).await;
    tokio::select! {
        _ = text(&models) => panic!("the answer is held"),
        waited = server.wait_for_count("hi", 3) => drop(waited.unwrap()),
    }
    let metrics = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap();
    for line in [
        r#"resurgo_model_calls_total{model="metered",outcome="ok"} 1"#,
        r#"resurgo_model_calls_total{model="metered",outcome="server_error"} 1"#,
        r#"resurgo_model_calls_in_flight{model="metered"} 0"#,
        r#"resurgo_tokens_total{kind="input",model="metered"} 100"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line}");
    }
}

#[test]
fn a_missing_key_names_its_variable() {
    let model = config(Provider::Anthropic, "main", "http://127.0.0.1".into());
    let model = ModelConfig { api_key_env: Some("KEY_THAT_IS_NEVER_SET".into()), ..model };
    let error = Models::new(&model).err().unwrap().to_string();
    assert!(error.contains("KEY_THAT_IS_NEVER_SET is not set"), "{error}");
}

#[tokio::test]
async fn with_no_model_the_offline_one_says_how_to_set_one() {
    let models = alone(ModelConfig::default());
    assert!(models.knows("offline"));
    let text = text(&models).await;
    assert!(text.contains("offline model") && text.contains("[model]"));
}

#[test]
fn a_waiting_call_holds_little_state() {
    let models = alone(ModelConfig::default());
    let request = Request { setup: &setup(), messages: Vec::new() };
    let bytes = size_of_val(&models.complete("", &request, &mut |_| {}));
    assert!(bytes < 3 * 1024, "{bytes}");
}
