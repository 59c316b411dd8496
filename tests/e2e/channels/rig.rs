//! A cluster, a platform and a model, with the steps that the channels' tests share.

use std::thread;

use anyhow::{Context, Result, ensure};
use resurgo_proto::{
    ChannelStatus, Counts, DeliveryInfo, GetStatusRequest, GetStatusResponse,
    ListDeliveriesRequest, TurnInfo,
};
use resurgo_test_support::{
    cluster::{Cluster, Node},
    model::{Answer, FakeModel, ModelRequest},
    platforms::{CANARY, Chat, FakePlatform, Kind, Said, Stage},
    wait::eventually,
};
use serde_json::json;

pub(super) const DIRECT: Chat = Chat::Direct(1);
pub(super) const GROUP: Chat = Chat::Group(1);
pub(super) const WARNING: &str = "A reply may be missing here. Send /last to see it.";

/// The last word that the user said.
pub(super) fn topic(request: &ModelRequest) -> &str {
    request.user_text().split_whitespace().last().unwrap_or_default()
}

/// Answers `x` with `re x`. The answer to `slow` waits until the model is released.
pub(super) fn reply(request: &ModelRequest) -> Answer {
    let answer = Answer::text(format!("re {}", topic(request)));
    if topic(request) == "slow" { answer.held() } else { answer }
}

pub(super) fn send_message(text: &str, terminal: bool) -> Answer {
    Answer::call("send_message", json!({ "text": text, "final": terminal }))
}

/// Dropping it fails the test if the platform was misused, or if a log shows one of its secrets.
pub(super) struct Rig {
    pub(super) cluster: Cluster,
    pub(super) platform: Box<dyn FakePlatform>,
    pub(super) model: FakeModel,
}

impl Rig {
    /// Starts no process yet.
    pub(super) async fn new(kind: Kind, script: fn(&ModelRequest) -> Answer) -> Result<Self> {
        let (platform, model) = (kind.start().await, FakeModel::start(script).await?);
        let cluster = Cluster::new("")?;
        platform.env().into_iter().for_each(|(name, secret)| cluster.set_env(name, secret));
        cluster.set_env("RESURGO_RECOVERY__BREAKER_BOOTS", 100);
        platform.attach(&cluster.gateway.http_url());
        let rig = Self { cluster, platform, model };
        rig.configure("")?;
        Ok(rig)
    }

    pub(super) async fn start(kind: Kind, script: fn(&ModelRequest) -> Answer) -> Result<Self> {
        let rig = Self::new(kind, script).await?;
        rig.boot().await?;
        Ok(rig)
    }

    /// `more` goes at the end of the channel's table.
    pub(super) fn configure(&self, more: &str) -> Result<()> {
        self.cluster.configure(self.model.config() + &self.platform.config() + more)
    }

    pub(super) async fn boot(&self) -> Result<()> {
        self.cluster.boot().await?;
        self.stage().listening().await;
        Ok(())
    }

    /// Starts both services, and returns the one that will kill itself at `failpoint`.
    pub(super) fn spawn_failing_at(&self, failpoint: &str) -> Result<&Node> {
        let Cluster { coordinator, gateway, .. } = &self.cluster;
        let [doomed, other] = match failpoint.starts_with("coordinator.") {
            true => [coordinator, gateway],
            false => [gateway, coordinator],
        };
        doomed.spawn_failing_at(failpoint)?;
        other.spawn(&[])?;
        Ok(doomed)
    }

    /// Says `text`, if any, to services of which one dies at `failpoint`. Then kills the other.
    pub(super) async fn crash_at(&self, failpoint: &str, text: Option<&str>) -> Result<()> {
        let doomed = self.spawn_failing_at(failpoint)?;
        if let Some(text) = text {
            self.stage().listening().await;
            self.say(text);
        }
        doomed.exited().await?;
        ensure!(doomed.log().contains("failpoint"), "{} ended for another reason", doomed.name);
        self.cluster.kill().await
    }

    pub(super) fn stage(&self) -> &Stage {
        self.platform.stage()
    }

    /// The session of the owner's direct chat.
    pub(super) fn session(&self) -> String {
        format!("{}:{}", self.platform.account(), self.platform.chat_id(DIRECT))
    }

    pub(super) fn say(&self, text: &str) -> usize {
        self.stage().say(Said::new(DIRECT, text))
    }

    /// All that the bot has said in `chat`, once that is `count` messages or more.
    pub(super) async fn hear(&self, chat: Chat, count: usize) -> Vec<String> {
        let what = format!("{count} messages in {chat:?}");
        let ledger = self.stage().until(&what, |ledger| ledger.texts(chat).len() >= count).await;
        ledger.texts(chat).into_iter().map(str::to_owned).collect()
    }

    /// The bot's next message in that chat.
    pub(super) async fn answer_to(&self, said: Said) -> String {
        let (chat, before) = (said.chat, self.stage().ledger().texts(said.chat).len());
        self.stage().say(said);
        self.hear(chat, before + 1).await.swap_remove(before)
    }

    pub(super) async fn ask(&self, text: &str) -> String {
        self.answer_to(Said::new(DIRECT, text)).await
    }

    /// The direct chat, once it has `count` messages and nothing more is to come.
    pub(super) async fn outcome(&self, count: usize) -> Result<Vec<String>> {
        self.hear(DIRECT, count).await;
        self.idle().await?;
        Ok(self.hear(DIRECT, count).await)
    }

    pub(super) async fn idle(&self) -> Result<()> {
        self.until_counts("all work to end", |counts| {
            let Counts { queued_turns, running_turns, waiting_turns, interrupted_turns, .. } =
                counts;
            let turns = queued_turns + running_turns + waiting_turns + interrupted_turns;
            turns + counts.pending_deliveries == 0
        })
        .await
    }

    pub(super) async fn until_counts(
        &self,
        what: &str,
        holds: impl Fn(Counts) -> bool,
    ) -> Result<()> {
        let probe = async || {
            let counts = self.status().await?.counts.context("the status has no counts")?;
            ensure!(holds(counts), "there are {counts:?}");
            Ok(())
        };
        eventually(what, probe).await
    }

    pub(super) async fn until_channel(
        &self,
        what: &str,
        holds: impl Fn(&ChannelStatus) -> bool,
    ) -> Result<()> {
        let probe = async || {
            let channel = self.status().await?.channels.pop().context("no channel")?;
            ensure!(holds(&channel), "it is {channel:?}");
            Ok(())
        };
        eventually(what, probe).await
    }

    pub(super) async fn status(&self) -> Result<GetStatusResponse> {
        Ok(self.cluster.admin().get_status(GetStatusRequest {}).await?.into_inner())
    }

    pub(super) async fn dead_letters(&self) -> Result<Vec<DeliveryInfo>> {
        let request =
            ListDeliveriesRequest { dead_letters: true, page_size: 1000, ..Default::default() };
        Ok(self.cluster.admin().list_deliveries(request).await?.into_inner().deliveries)
    }

    /// Those of the direct chat, oldest first.
    pub(super) async fn turns(&self) -> Result<Vec<TurnInfo>> {
        Ok(self.cluster.coordinator.client().explain(&self.session()).await?.turns)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.stage().ledger().violations, [""; 0]);
            let logs = self.cluster.gateway.log() + &self.cluster.coordinator.log();
            assert_eq!(logs.lines().find(|line| line.contains(CANARY)), None);
        }
    }
}
