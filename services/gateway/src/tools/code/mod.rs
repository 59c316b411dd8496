//! Code Mode: JavaScript that the model wrote, whose only way out is the tools that it is given.
//!
//! The script runs on a thread of its own. A supervisor on the async runtime makes its tool calls
//! and watches its CPU time from outside, so a run ends on time even while the engine is busy.

mod engine;
#[cfg(test)]
mod tests;

use std::{
    fs,
    future::poll_fn,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    task::Poll,
    thread,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{Semaphore, mpsc::unbounded_channel, oneshot},
    task::JoinHandle,
    time::{interval, timeout},
};
use tokio_util::sync::CancellationToken;

use self::engine::{Call, Engine, ScriptError};
use super::{Output, capture::Capture, process::stat_field};
use crate::lock;

const CPU_LIMIT: Duration = Duration::from_secs(10);
const CPU_CHECK_EVERY: Duration = Duration::from_millis(100);
const PLACE_WAIT: Duration = Duration::from_mins(2);
/// Further runs wait for a place.
static PLACES: Semaphore = Semaphore::const_new(16);

/// Makes one tool call, given the tool's name and its arguments as JSON. An error is thrown.
pub type Bridge =
    Arc<dyn Fn(String, String) -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// A running script. Once it has been dropped, none of its tool calls starts or goes on.
pub struct CodeRun {
    /// Polled only under this lock, so that `drop` can end it at once. Aborting a task would let a
    /// poll that is under way go on.
    supervisor: Arc<Mutex<Option<BoxFuture<'static, Output>>>>,
    task: JoinHandle<Output>,
    output: Option<Output>,
}

impl CodeRun {
    pub fn start(code: String, bridge: Bridge) -> Self {
        let supervisor = Arc::new(Mutex::new(Some(run(code, bridge).boxed())));
        let polled = supervisor.clone();
        let task = tokio::spawn(poll_fn(move |context| {
            lock(&polled).as_mut().map_or(Poll::Pending, |run| run.poll_unpin(context))
        }));
        Self { supervisor, task, output: None }
    }

    /// What the script printed and returned, or `None` if it is still running after `up_to`.
    pub async fn wait(&mut self, up_to: Duration) -> Option<Output> {
        if self.output.is_none() {
            let ended = timeout(up_to, &mut self.task).await.ok()?;
            let broken = |error| Output::MayHaveRun(format!("The run broke off: {error}"));
            self.output = Some(ended.unwrap_or_else(broken));
        }
        self.output.clone()
    }
}

impl Drop for CodeRun {
    fn drop(&mut self) {
        lock(&self.supervisor).take();
        self.task.abort();
    }
}

async fn run(code: String, bridge: Bridge) -> Output {
    let console = Arc::new(Mutex::new(Capture::for_tool()));
    let result = supervise(code, &bridge, console.clone(), CPU_LIMIT).await;
    let printed = lock(&console).text();
    match result {
        Ok(()) if printed.is_empty() => {
            Output::Done("The script printed and returned nothing.".into())
        }
        Ok(()) => Output::Done(printed.strip_suffix('\n').unwrap_or(&printed).to_owned()),
        Err(error) => Output::Failed(format!("{printed}{error}")),
    }
}

async fn supervise(
    code: String,
    bridge: &Bridge,
    console: Arc<Mutex<Capture>>,
    cpu_limit: Duration,
) -> Result<(), ScriptError> {
    let (calls, mut requested) = unbounded_channel();
    let (answer, answers) = mpsc::channel();
    let stop = CancellationToken::new();
    let stop_engine = stop.clone().drop_guard();
    let engine = Engine { calls, answers, console, stop };
    let (stat, mut ended) =
        spawn(engine, code).await.map_err(|error| ScriptError::Engine(error.to_string()))?;

    let mut in_flight = FuturesUnordered::new();
    let mut checks = interval(CPU_CHECK_EVERY);
    let result = loop {
        tokio::select! {
            biased;
            _ = checks.tick() => if cpu_time(&stat) >= cpu_limit {
                break Err(ScriptError::Cpu(cpu_limit));
            },
            Some(Call { id, tool, arguments }) = requested.recv() => {
                in_flight.push(bridge(tool, arguments).map(move |result| (id, result)));
            }
            Some(result) = in_flight.next() => drop(answer.send(result)),
            result = &mut ended => {
                break result.unwrap_or_else(|_| Err(ScriptError::Engine("it crashed".into())));
            }
        }
    };
    drop((stop_engine, answer));
    // The run has not ended while a call of its own could still have an effect.
    in_flight.count().await;
    result
}

type Ended = oneshot::Receiver<Result<(), ScriptError>>;

/// Starts the engine's thread. Returns the path of that thread's `stat` file, and its result.
async fn spawn(engine: Engine, code: String) -> io::Result<(PathBuf, Ended)> {
    let crowded = |_| io::Error::other("too many other scripts are running; try again later");
    let place = timeout(PLACE_WAIT, PLACES.acquire()).await.map_err(crowded)?;
    let (announce, announced) = oneshot::channel();
    let (end, ended) = oneshot::channel();
    let builder = thread::Builder::new().stack_size(engine::THREAD_STACK_BYTES);
    builder.name("code-mode".into()).spawn(move || {
        let _place = place;
        if announce.send(fs::canonicalize("/proc/thread-self/stat")).is_ok() {
            let _ = end.send(engine.run(&code));
        }
    })?;
    Ok((announced.await.map_err(io::Error::other)??, ended))
}

/// Zero for a thread that has ended.
fn cpu_time(stat: &Path) -> Duration {
    const USER_AND_SYSTEM_FIELDS: [usize; 2] = [14, 15];
    const MILLIS_A_TICK: u64 = 10;
    let stat = fs::read(stat).unwrap_or_default();
    let ticks = USER_AND_SYSTEM_FIELDS.iter().filter_map(|&field| stat_field(&stat, field));
    Duration::from_millis(ticks.sum::<u64>() * MILLIS_A_TICK)
}
