//! The system prompt and tool list for each kind of requester, built once and hashed.

use std::{
    collections::HashMap,
    fmt::Write,
    fs,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use jiff::tz::TimeZone;
use prost::Message;
use resurgo_core::{calendar, catalog::Builtin, claim, policy::Authority};
use resurgo_proto::{Bytes, Setup};
use resurgo_service::config::AgentConfig;
use sha2::{Digest, Sha256};

use crate::{agent::Agent, lock};

/// An edit to an instruction file shows at once, and anything else within this time.
const FRESH_FOR: Duration = Duration::from_secs(1);
const PRIVATE_FILE: &str = "MEMORY.md";

pub(crate) struct Setups {
    zone_name: String,
    cache: Mutex<HashMap<Audience, Cached>>,
}

pub(super) struct Prepared {
    pub(super) setup: Setup,
    pub(super) zone: TimeZone,
    /// The coordinator has it, so writes need only its hash.
    stored: AtomicBool,
}

/// All that a setup depends on in a claim.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Audience {
    builtins: [bool; Builtin::ALL.len()],
    owner: bool,
    private: bool,
    replies_by_tool: bool,
}

struct Cached {
    prepared: Arc<Prepared>,
    stamps: Vec<Stamp>,
    /// Just before the stamps were last found true.
    checked_at: Instant,
    built_at: Instant,
}

/// Changes when a file does.
type Stamp = Option<(SystemTime, u64)>;

impl Prepared {
    fn new(setup: Setup) -> Self {
        let zone = calendar::time_zone(&setup.timezone).unwrap_or(TimeZone::UTC);
        Self { setup, zone, stored: AtomicBool::new(false) }
    }

    pub(super) fn stored(setup: Setup) -> Self {
        Self { stored: AtomicBool::new(true), ..Self::new(setup) }
    }

    pub(super) fn is_stored(&self) -> bool {
        self.stored.load(Ordering::Relaxed)
    }

    pub(super) fn mark_stored(&self) {
        self.stored.store(true, Ordering::Relaxed);
    }
}

impl Setups {
    pub(crate) fn new(config: &AgentConfig) -> Self {
        let zone_name = config.zone().iana_name().unwrap_or("UTC").to_owned();
        Self { zone_name, cache: Mutex::default() }
    }

    pub(crate) fn zone_name(&self) -> &str {
        &self.zone_name
    }

    pub(crate) fn clear(&self) {
        lock(&self.cache).clear();
    }

    /// What a turn gets that was dispatched at `since`. Turns that came together share one look at
    /// the files.
    pub(super) async fn current(
        &self,
        agent: &Agent,
        authority: Authority<'_>,
        since: Instant,
    ) -> Arc<Prepared> {
        let audience = Audience {
            builtins: Builtin::ALL.map(|tool| authority.offers(tool.name())),
            owner: claim::is_owner(authority.claim),
            private: claim::is_private(authority.claim),
            replies_by_tool: claim::replies_by_tool(authority.claim),
        };
        if let Some(cached) = lock(&self.cache).get(&audience).filter(|it| it.checked_at > since) {
            return cached.prepared.clone();
        }

        let checked_at = Instant::now();
        let files = agent.config.agent.instruction_files.iter();
        let stamps: Vec<_> = files.map(|name| stamp(&agent.workspace.path().join(name))).collect();
        if let Some(cached) = lock(&self.cache).get_mut(&audience)
            && cached.stamps == stamps
            && cached.built_at.elapsed() < FRESH_FOR
        {
            cached.checked_at = checked_at;
            return cached.prepared.clone();
        }

        let setup = Box::pin(self.build(agent, authority, audience)).await;
        let mut cache = lock(&self.cache);
        let unchanged =
            cache.remove(&audience).map(|it| it.prepared).filter(|it| it.setup.hash == setup.hash);
        let prepared = unchanged.unwrap_or_else(|| Arc::new(Prepared::new(setup)));
        cache.insert(
            audience,
            Cached { prepared: prepared.clone(), stamps, checked_at, built_at: Instant::now() },
        );
        prepared
    }

    async fn build(&self, agent: &Agent, authority: Authority<'_>, audience: Audience) -> Setup {
        let external = agent.mcp.tools().await;
        let tools = Builtin::ALL.into_iter().map(Builtin::spec).chain(external.iter().cloned());
        let mut setup = Setup {
            hash: Bytes::new(),
            prompt: agent.redactor.redact(self.prompt(agent, audience)),
            tools: tools.filter(|tool| authority.offers(&tool.name)).collect(),
            timezone: self.zone_name.clone(),
        };
        setup.hash = Bytes::copy_from_slice(&Sha256::digest(setup.encode_to_vec())[..16]);
        setup
    }

    fn prompt(&self, agent: &Agent, audience: Audience) -> String {
        let AgentConfig { instructions, instruction_files, .. } = &agent.config.agent;
        let mut prompt = match instructions.trim() {
            "" => "You are a helpful assistant.".to_owned(),
            instructions => instructions.to_owned(),
        };
        let _ = write!(prompt, "\n\nEach message starts with its time in {}.", self.zone_name);
        if audience.replies_by_tool {
            prompt.push_str(" The user sees only what you send with `send_message`.");
        }
        for name in instruction_files {
            let is_private =
                Path::new(name).file_name().is_some_and(|it| it.eq_ignore_ascii_case(PRIVATE_FILE));
            if (audience.private || !is_private)
                && let Some(text) = agent.workspace.read_instruction(name)
            {
                let _ = write!(prompt, "\n\n# {name}\n\n{text}");
            }
        }
        prompt
    }
}

fn stamp(path: &Path) -> Stamp {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
