//! The JavaScript side of a run. It has a thread to itself, and talks only through channels.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, mpsc::Receiver},
    time::Duration,
};

use resurgo_core::limits::{MIB, TEXT_BYTES, clip};
use rquickjs::{
    Context, Ctx, Function, Object, Promise, Runtime, Value, context::EvalOptions, qjs,
};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use crate::{lock, tools::capture::Capture};

const MEMORY_MIB: usize = 64;
const SCRIPT_STACK_BYTES: usize = 2 * MIB;
/// Far more than the script may use, so that the engine's check comes before the thread's end.
pub(super) const THREAD_STACK_BYTES: usize = 8 * MIB;
/// Also bounds both channels.
const CALLS_AT_ONCE: usize = 16;
const CALLS_A_RUN: u32 = 1000;
const MESSAGE_BYTES: usize = 800;
const REJECTIONS_KEPT: usize = 32;

pub(super) struct Call {
    pub(super) id: u32,
    pub(super) tool: String,
    pub(super) arguments: String,
}

pub(super) type Answer = (u32, Result<String, String>);

#[derive(Debug, thiserror::Error)]
pub(super) enum ScriptError {
    #[error("The script threw {0}")]
    Threw(String),
    #[error("The script ran out of its {MEMORY_MIB} MiB of memory.")]
    Memory,
    /// With no memory left even for an error, the engine throws null, just as a script can.
    #[error(
        "The script threw null. If its code does not do that, it used up its {MEMORY_MIB} MiB of memory."
    )]
    Null,
    #[error("The script used up its {0:?} of CPU time.")]
    Cpu(Duration),
    #[error("The script waits for a promise that nothing can resolve.")]
    Stuck,
    #[error("The script made more than {CALLS_A_RUN} tool calls.")]
    TooManyCalls,
    #[error("The script passed more than {} MiB of arguments to a tool.", TEXT_BYTES / MIB)]
    HugeCall,
    #[error("The script could not be run: {0}")]
    Engine(String),
}

impl From<rquickjs::Error> for ScriptError {
    fn from(error: rquickjs::Error) -> Self {
        match error {
            rquickjs::Error::Allocation => Self::Memory,
            rquickjs::Error::Exception => Self::Threw(String::new()),
            _ => Self::Engine(error.to_string()),
        }
    }
}

pub(super) struct Engine {
    pub(super) calls: UnboundedSender<Call>,
    pub(super) answers: Receiver<Answer>,
    pub(super) console: Arc<Mutex<Capture>>,
    pub(super) stop: CancellationToken,
}

impl Engine {
    /// Runs `code` as the body of an async function, and prints what that returns.
    pub(super) fn run(self, code: &str) -> Result<(), ScriptError> {
        let runtime = Runtime::new()?;
        runtime.set_memory_limit(MEMORY_MIB * MIB);
        runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
        let context = Context::full(&runtime)?;
        interrupt_on(self.stop.clone(), &context);
        let unhandled = track_rejections(&runtime);
        context.with(|ctx| {
            let console = self.console.clone();
            let print = Function::new(ctx.clone(), move |line: String| print(&console, &line))?;
            let prelude: Function = ctx.eval(include_str!("prelude.js"))?;
            let host: Object = prelude.call((print,))?;
            let show: Function = host.get("show")?;
            self.evaluate(&ctx, &host, code).map_err(|error| match error {
                ScriptError::Threw(_) => describe(ctx.catch(), &show),
                other => other,
            })
        })?;
        for (_, message) in lock(&unhandled).iter() {
            print(&self.console, &format!("[An error that the script did not await: {message}]"));
        }
        Ok(())
    }

    fn evaluate<'js>(
        &self,
        ctx: &Ctx<'js>,
        host: &Object<'js>,
        code: &str,
    ) -> Result<(), ScriptError> {
        let mut options = EvalOptions::default();
        (options.strict, options.filename) = (false, Some("script".into()));
        let main: Promise = ctx.eval_with_options(format!("(async()=>{{{code}\n}})()"), options)?;
        let (next, answer): (Function, Function) = (host.get("next")?, host.get("answer")?);
        let (mut made, mut in_flight) = (0, 0);
        loop {
            if let Err(failed) = ctx.drain_jobs() {
                return Err(ctx.throw(failed.into_value(ctx)?).into());
            }
            // After a throw no further call starts; after a return, those not awaited still run.
            let returned = main.result::<Value>().transpose()?;
            while in_flight < CALLS_AT_ONCE {
                let Some(call) = next.call::<_, Option<Object>>((made,))? else { break };
                self.start(Call {
                    id: made,
                    tool: call.get("name")?,
                    arguments: call.get("json")?,
                })?;
                (made, in_flight) = (made + 1, in_flight + 1);
            }
            if in_flight == 0 {
                let value = returned.ok_or(ScriptError::Stuck)?;
                if !value.is_undefined() {
                    let text: String = host.get::<_, Function>("show")?.call((value,))?;
                    print(&self.console, &text);
                }
                return Ok(());
            }
            let (id, result) = self.answers.recv().map_err(|_| cancelled())?;
            in_flight -= 1;
            answer.call::<_, ()>((id, result.is_ok(), result.unwrap_or_else(|error| error)))?;
        }
    }

    fn start(&self, call: Call) -> Result<(), ScriptError> {
        if call.id >= CALLS_A_RUN {
            return Err(ScriptError::TooManyCalls);
        }
        if call.tool.len() + call.arguments.len() > TEXT_BYTES {
            return Err(ScriptError::HugeCall);
        }
        self.calls.send(call).map_err(|_| cancelled())
    }
}

/// Ends the script once it has been told to stop.
///
/// A `catch` cannot swallow an interrupt, but built-ins such as the `Promise` constructor do. So the
/// script also loses its stack: it can enter no further function, and each interrupt ends one.
#[expect(unsafe_code, reason = "the safe setter needs the lock that the running script holds")]
fn interrupt_on(stop: CancellationToken, context: &Context) {
    let runtime = context.get_runtime_ptr();
    context.runtime().set_interrupt_handler(Some(Box::new(move || {
        let stopped = stop.is_cancelled();
        if stopped {
            // SAFETY: only this runtime calls the handler, so it is alive and on this thread. The
            // function sets two integers, which the engine reads afresh at each call.
            unsafe { qjs::JS_SetMaxStackSize(runtime, 1) };
        }
        stopped
    })));
}

/// The errors that nothing has caught so far, each under its promise's identity. Without these, a
/// call that lacks its `await` would fail in silence.
fn track_rejections(runtime: &Runtime) -> Arc<Mutex<Vec<(u64, String)>>> {
    let unhandled = Arc::<Mutex<Vec<_>>>::default();
    let (kept, identities) = (unhandled.clone(), RandomState::new());
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        move |_, promise, reason, caught| {
            // Before the lock, since reading a message can run the script's own code.
            let message =
                reason.as_exception().and_then(|error| error.message()).unwrap_or_default();
            let (mut kept, promise) = (lock(&kept), identities.hash_one(promise));
            if !caught && kept.len() < REJECTIONS_KEPT {
                kept.push((promise, clip(&message, MESSAGE_BYTES).to_owned()));
            } else if caught && let Some(index) = kept.iter().rposition(|(it, _)| *it == promise) {
                kept.remove(index);
            }
        },
    )));
    unhandled
}

fn cancelled() -> ScriptError {
    ScriptError::Engine("it was cancelled".into())
}

fn print(console: &Mutex<Capture>, line: &str) {
    let mut console = lock(console);
    console.push(line.as_bytes());
    console.push(b"\n");
}

fn describe<'js>(thrown: Value<'js>, show: &Function<'js>) -> ScriptError {
    if thrown.is_null() {
        return ScriptError::Null;
    }
    let stack = thrown.as_exception().and_then(|exception| exception.stack()).unwrap_or_default();
    let in_script = |frame: &&str| frame.split([' ', '(']).any(|word| word.starts_with("script:"));
    let place = stack.lines().find(in_script).unwrap_or_default().trim();
    // Showing a value takes memory too.
    match show.call::<_, String>((thrown,)).as_deref() {
        Ok("InternalError: out of memory") | Err(_) => ScriptError::Memory,
        Ok(text) => {
            let text = clip(text, MESSAGE_BYTES);
            ScriptError::Threw(format!("{text} {place:.100}").trim_end().to_owned())
        }
    }
}
