//! A strict, scripted model behind OpenAI's streaming Chat Completions API.
//!
//! ```ignore
//! let model = FakeModel::start(|request| match request.results().as_slice() {
//!     [] => Answer::call("read_file", json!({ "path": "a.txt" })),
//!     [content, ..] => Answer::text(format!("It says {content}")).held(),
//! })
//! .await?;
//! // Start a gateway with `model.config()`, and send it "what is in a.txt?".
//! model.wait_for_count("what is in a.txt?", 2).await?;
//! model.release();
//! ```

mod answer;
mod request;

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, bail};
use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
    serve::ListenerExt,
};
use serde_json::json;
use tokio::{net::TcpSocket, sync::watch, task::JoinHandle, time::timeout};

pub use self::{
    answer::Answer,
    request::{Call, Message, ModelRequest, Role},
};
use crate::wait::DEADLINE;

/// Hundreds of turns connect at once after a recovery.
const BACKLOG: u32 = 4096;

/// All that the model has been asked.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The valid requests, oldest first.
    pub requests: Vec<Arc<ModelRequest>>,
    /// Why each of the others got a 400.
    pub violations: Vec<String>,
    /// How many answers have neither ended nor lost their caller.
    pub open: usize,
}

impl Ledger {
    /// The requests whose [`ModelRequest::user_text`] contains `marker`.
    pub fn about(&self, marker: &str) -> Vec<&ModelRequest> {
        self.requests.iter().map(Arc::as_ref).filter(|request| request.asks(marker)).collect()
    }

    pub fn count(&self, marker: &str) -> usize {
        self.about(marker).len()
    }
}

struct Shared {
    script: Box<dyn Fn(&ModelRequest) -> Answer + Send + Sync>,
    ledger: watch::Sender<Ledger>,
    released: watch::Sender<bool>,
    /// How often each step has been asked for.
    attempts: Mutex<HashMap<(String, usize), usize>>,
}

/// Serves until it is dropped, and then fails the test if any request was invalid.
pub struct FakeModel {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<std::io::Result<()>>,
}

impl FakeModel {
    /// The model name in [`FakeModel::config`].
    pub const NAME: &str = "fake";

    pub async fn start(
        script: impl Fn(&ModelRequest) -> Answer + Send + Sync + 'static,
    ) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        let listener = socket.listen(BACKLOG)?.tap_io(|stream| drop(stream.set_nodelay(true)));
        let shared = Arc::new(Shared {
            script: Box::new(script),
            ledger: watch::Sender::default(),
            released: watch::Sender::default(),
            attempts: Mutex::default(),
        });
        let routes = Router::new()
            .route("/v1/chat/completions", post(complete))
            .route("/v1/models", get(Json(json!({ "data": [{ "id": Self::NAME }] }))))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, shared, server })
    }

    /// A model that answers `echo: ` and the user's text.
    pub async fn echo() -> Result<Self> {
        Self::start(Answer::echo).await
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// A `[model]` table that names this model. More keys may be appended.
    pub fn config(&self) -> String {
        let (name, url) = (Self::NAME, self.base_url());
        format!("[model]\nprovider = \"openai\"\nname = \"{name}\"\nbase_url = \"{url}\"\n")
    }

    /// Lets every held answer go on, now and until [`FakeModel::hold`].
    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }

    /// Makes held answers wait again, as they do at the start.
    pub fn hold(&self) {
        self.shared.released.send_replace(false);
    }

    pub fn ledger(&self) -> Ledger {
        self.shared.ledger.borrow().clone()
    }

    /// How many requests had `marker` in their user text.
    pub fn count(&self, marker: &str) -> usize {
        self.shared.ledger.borrow().count(marker)
    }

    /// Removes the violations, for a test that expects some.
    pub fn take_violations(&self) -> Vec<String> {
        let mut taken = Vec::new();
        self.shared.ledger.send_modify(|ledger| taken.append(&mut ledger.violations));
        taken
    }

    /// Waits until `condition` holds. Fails at the deadline, or at once on a violation.
    pub async fn wait_for(
        &self,
        what: &str,
        condition: impl Fn(&Ledger) -> bool,
    ) -> Result<Ledger> {
        let mut changes = self.shared.ledger.subscribe();
        let settled = changes.wait_for(|ledger| !ledger.violations.is_empty() || condition(ledger));
        let met = timeout(DEADLINE, settled).await.ok().transpose()?.map(|ledger| ledger.clone());
        match met {
            Some(ledger) if ledger.violations.is_empty() => Ok(ledger),
            Some(ledger) => bail!("the model got invalid requests: {:?}", ledger.violations),
            None => {
                let Ledger { requests, open, .. } = self.ledger();
                let last: Vec<_> = requests.iter().rev().take(5).map(|r| r.user_text()).collect();
                let count = requests.len();
                bail!("timed out waiting for {what}: {count} requests, {open} open, last {last:?}")
            }
        }
    }

    /// Waits until at least `count` requests had `marker` in their user text.
    pub async fn wait_for_count(&self, marker: &str, count: usize) -> Result<Ledger> {
        let what = format!("{count} model requests about {marker:?}");
        self.wait_for(&what, |ledger| ledger.count(marker) >= count).await
    }
}

impl Drop for FakeModel {
    fn drop(&mut self) {
        self.server.abort();
        let violations = self.take_violations();
        if !thread::panicking() {
            assert!(violations.is_empty(), "the model got invalid requests: {violations:#?}");
        }
    }
}

/// Counts an answer as open for as long as it lives.
struct Open(Arc<Shared>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.ledger.send_modify(|ledger| ledger.open -= 1);
    }
}

async fn complete(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let mut request = match ModelRequest::parse(headers, &body) {
        Ok(request) => request,
        Err(violation) => {
            let violation = format!("{violation:#}");
            shared.ledger.send_modify(|ledger| ledger.violations.push(violation.clone()));
            return answer::error_response(400, &violation, HeaderMap::new());
        }
    };
    let mut number = 0;
    shared.ledger.send_modify(|ledger| {
        let mut attempts = shared.attempts.lock().expect("not poisoned");
        request.attempt = *attempts.entry(request.step()).and_modify(|it| *it += 1).or_insert(1);
        number = ledger.requests.len();
        ledger.requests.push(Arc::new(request.clone()));
        ledger.open += 1;
    });
    let open = Open(shared.clone());
    (shared.script)(&request).respond(number, open).await
}
