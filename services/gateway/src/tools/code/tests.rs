//! Scripts, well behaved and not.

use std::sync::atomic::{AtomicUsize, Ordering};

use resurgo_core::limits::TOOL_OUTPUT_BYTES;
use tokio::sync::Notify;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// `echo` answers with its arguments, and there is no other tool.
fn echo() -> Bridge {
    Arc::new(|tool, arguments| {
        async move { if tool == "echo" { Ok(arguments) } else { Err(format!("no {tool}")) } }
            .boxed()
    })
}

async fn output_of(code: &str) -> Output {
    CodeRun::start(code.into(), echo()).wait(PATIENCE).await.unwrap()
}

#[tokio::test]
async fn a_script_awaits_tools_prints_and_returns() {
    let code = r#"
        const all = await Promise.all([...Array(40).keys()].map((n) => tools.echo({ n })));
        console.log("last", JSON.parse(all[39]));
        try { await tools.other() } catch (error) { console.error(error.message) }
        return { count: all.length } // the end"#;
    let expected = "last {\"n\":39}\nno other\n{\"count\":40}";
    assert_eq!(output_of(code).await, Output::Done(expected.into()));
}

#[tokio::test]
async fn an_error_is_shown_though_nothing_awaits_it_and_not_if_it_is_caught_late() {
    let shown = "saved\n[An error that the script did not await: no other]";
    for (code, expected) in [
        ("tools.other(); return 'saved'", shown),
        ("async function main() { await tools.other() }; main(); return 'saved'", shown),
        ("const late = tools.other(); await tools.echo(); return late.catch(() => 1)", "1"),
    ] {
        assert_eq!(output_of(code).await, Output::Done(expected.into()), "{code}");
    }
    let awaited = output_of("await tools.other()").await;
    assert_eq!(awaited, Output::Failed("The script threw Error: no other".into()));
}

#[tokio::test]
async fn a_script_has_no_io_of_its_own() {
    let code = "return ['require', 'process', 'fetch', 'std', 'os'].filter(n => n in globalThis)";
    assert_eq!(output_of(code).await, Output::Done("[]".into()));
    assert!(matches!(output_of("await import('os')").await, Output::Failed(_)));
}

#[tokio::test]
async fn each_kind_of_bad_script_ends_with_its_cause() {
    for (code, cause) in [
        ("let = = 1", "SyntaxError"),
        ("console.log('a');\nnull.x", "a\nThe script threw TypeError"),
        ("\n\nthrow new Error('boom')", "script:3"),
        ("await tools.other()", "no other"),
        ("throw null", "threw null"),
        ("throw 'null'", "threw null"),
        ("const f = () => f() + 1; f()", "stack"),
        ("const a = []; for (;;) a.push(new ArrayBuffer(1e6))", "64 MiB"),
        ("globalThis.a = null; for (;;) a = { a }", "64 MiB"),
        ("await new Promise(() => {})", "nothing can resolve"),
        ("for (;;) await tools.echo()", "1000 tool calls"),
        ("await tools.echo({ text: 'x'.repeat(2e6) })", "1 MiB"),
    ] {
        let output = output_of(code).await;
        assert!(matches!(&output, Output::Failed(text) if text.contains(cause)), "{output:?}");
    }
}

#[tokio::test]
async fn no_loop_outlasts_the_cpu_limit_and_its_thread_ends() {
    for code in [
        "for (;;) {}",
        "for (;;) try { for (;;) {} } catch {}",
        "for (;;) await null",
        "for (;;) await new Promise(() => { for (;;) {} })",
        "const f = async () => { for (;;) {} }; for (;;) f().catch(() => {})",
        "const f = () => Promise.resolve().then(() => { f(); for (;;) {} }); f(); await f()",
        "for (;;) new Promise(() => { for (;;) {} })",
        "const f = (n) => { for (;;) try { n && new Promise(() => f(n - 1)) } catch {} }; f(3)",
        "for (;;) Promise.resolve({ get then() { for (;;) {} } })",
        "/(a+)+b/.test('a'.repeat(60))",
    ] {
        let console = Arc::new(Mutex::new(Capture::for_tool()));
        let limit = Duration::from_millis(20);
        let result = supervise(code.into(), &echo(), console.clone(), limit).await;
        assert!(matches!(result, Err(ScriptError::Cpu(_))), "{code}: {result:?}");
        let thread_ended = async {
            while Arc::strong_count(&console) > 1 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(Duration::from_secs(20), thread_ended).await.expect(code);
    }
}

#[tokio::test]
async fn a_flood_of_output_keeps_the_returned_value() {
    let output = output_of("for (let i = 0; i < 500; i++) console.log('x'.repeat(999)); return 7");
    let Output::Done(text) = output.await else { panic!("the script failed") };
    assert!(text.len() <= TOOL_OUTPUT_BYTES && text.ends_with("\n7"));
}

/// A tool that counts its calls, and answers each only when told to.
#[derive(Default)]
struct Gate {
    calls: AtomicUsize,
    entered: Notify,
    open: Notify,
}

fn gated(code: &str) -> (Arc<Gate>, CodeRun) {
    let gate = Arc::new(Gate::default());
    let shared = gate.clone();
    let bridge: Bridge = Arc::new(move |_, _| {
        let gate = shared.clone();
        gate.calls.fetch_add(1, Ordering::SeqCst);
        gate.entered.notify_one();
        Box::pin(async move {
            gate.open.notified().await;
            Ok("through".into())
        })
    });
    (gate, CodeRun::start(code.into(), bridge))
}

#[tokio::test]
async fn a_run_is_live_until_even_a_call_that_it_did_not_await_has_ended() {
    let (gate, mut run) = gated("tools.slow(); return 'early'");
    gate.entered.notified().await;
    assert_eq!(run.wait(Duration::from_millis(10)).await, None);
    gate.open.notify_one();
    assert_eq!(run.wait(PATIENCE).await, Some(Output::Done("early".into())));
    assert_eq!(run.wait(Duration::ZERO).await, Some(Output::Done("early".into())));
}

#[tokio::test]
async fn a_dropped_run_lets_go_of_the_bridge_at_once() {
    let (gate, run) = gated("for (;;) try { await tools.slow() } catch {}");
    gate.entered.notified().await;
    gate.open.notify_one();
    drop(run);
    assert_eq!(Arc::strong_count(&gate), 1);
    assert_eq!(gate.calls.load(Ordering::SeqCst), 1);
}
