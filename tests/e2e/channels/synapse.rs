//! Matrix against a real homeserver.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use resurgo_proto::GetStatusRequest;
use resurgo_test_support::{
    cluster::Cluster, model::FakeModel, platforms::PHOTO, wait::eventually,
};
use serde_json::{Value, json};

use super::{
    homeserver::{Synapse, User},
    rig::reply,
};

const ROOMS: usize = 4;
const MESSAGES_A_WAVE: usize = 5;
/// Each wave of messages ends in one of these.
const FAILPOINTS: [&str; 10] = [
    "channel-before-store",
    "channel-after-store",
    "channel-before-ack",
    "channel-after-ack",
    "gateway.after_model:3",
    "coordinator.after_commit.sending:2",
    "channel-before-send:7",
    "channel-after-send:7",
    "coordinator.before_commit.receipt:2",
    "coordinator.after_commit.input",
];

struct Scene {
    cluster: Cluster,
    model: FakeModel,
    owner: User,
    bot: User,
    _server: Synapse,
}

impl Scene {
    async fn start() -> Result<Self> {
        let (server, model) = (Synapse::start().await?, FakeModel::start(reply).await?);
        let (owner, bot) = (server.register("owner").await?, server.register("bot").await?);
        let channel = format!("api_url = {:?}\nowners = [{:?}]", server.url(), owner.id);
        let recovery = "breaker_boots = 100\nmax_attempts = 9";
        let cluster = Cluster::new(format!(
            "{}[channels.matrix]\n{channel}\n[recovery]\n{recovery}",
            model.config()
        ))?;
        cluster.set_env("MATRIX_ACCESS_TOKEN", &bot.token);
        cluster.boot().await?;
        Ok(Self { cluster, model, owner, bot, _server: server })
    }

    /// A room that the bot has joined.
    async fn room(&self) -> Result<String> {
        let room = self.owner.create_room(&self.bot).await?;
        let joined = async || {
            ensure!(self.owner.members(&room).await?.contains(&self.bot.id));
            Ok(())
        };
        eventually("the bot to join", joined).await?;
        Ok(room)
    }

    async fn say(&self, room: &str, text: &str) -> Result<String> {
        self.owner.send(room, json!({ "msgtype": "m.text", "body": text })).await
    }

    /// The contents of the bot's messages, once there are `count` and no more are to come.
    async fn replies(&self, room: &str, count: usize) -> Result<Vec<Value>> {
        let probe = async || {
            let status = self.cluster.admin().get_status(GetStatusRequest {}).await?.into_inner();
            let counts = status.counts.context("the status has no counts")?;
            let turns = counts.queued_turns + counts.running_turns + counts.interrupted_turns;
            ensure!(turns + counts.pending_deliveries == 0, "there are {counts:?}");
            let replies = self.owner.messages_from(&self.bot, room).await?;
            ensure!(replies.len() >= count, "there are {replies:#?}");
            Ok(replies)
        };
        eventually(&format!("{count} replies"), probe).await
    }
}

#[tokio::test]
#[ignore = "needs Synapse"]
async fn two_hundred_messages_under_repeated_kills_get_two_hundred_replies_in_order() -> Result<()>
{
    let scene = Scene::start().await?;
    let rooms = try_join_all((0..ROOMS).map(|_| scene.room())).await?;
    let Cluster { coordinator, gateway, .. } = &scene.cluster;
    for (wave, failpoint) in FAILPOINTS.into_iter().enumerate() {
        let doomed = if failpoint.starts_with("coordinator.") { coordinator } else { gateway };
        doomed.kill().await?;
        doomed.spawn_failing_at(failpoint)?;
        try_join_all(rooms.iter().map(async |room| {
            for number in wave * MESSAGES_A_WAVE..(wave + 1) * MESSAGES_A_WAVE {
                scene.say(room, &number.to_string()).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        doomed.exited().await?;
        doomed.start().await?;
    }

    let numbers = 0..FAILPOINTS.len() * MESSAGES_A_WAVE;
    let expected = Vec::from_iter(numbers.map(|number| json!(format!("re {number}"))));
    for room in &rooms {
        let replies = scene.replies(room, expected.len()).await?;
        assert_eq!(Vec::from_iter(replies.iter().map(|it| it["body"].clone())), expected);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Synapse"]
async fn typing_markup_threads_photos_and_gaps_work_on_a_real_server() -> Result<()> {
    let scene = Scene::start().await?;
    let room = scene.room().await?;
    let root = scene.say(&room, "slow").await?;
    let typing = async || {
        ensure!(scene.owner.sees_typing(&scene.bot, &room).await?);
        Ok(())
    };
    eventually("the bot to type", typing).await?;
    scene.model.release();
    scene.say(&room, "**bold**").await?;
    assert_eq!(scene.replies(&room, 2).await?[1]["formatted_body"], "re <b>bold</b>");

    scene.cluster.gateway.stop().await?;
    let photo = json!({
        "msgtype": "m.image", "body": "photo", "filename": "a.png",
        "url": scene.owner.upload(PHOTO).await?,
        "m.relates_to": { "rel_type": "m.thread", "event_id": root },
    });
    scene.owner.send(&room, photo).await?;
    // These push the photo out of the timeline that a sync gives.
    for _ in 0..100 {
        let notice = json!({ "msgtype": "m.notice", "body": "noise" });
        scene.owner.send(&room, notice).await?;
    }
    scene.cluster.gateway.start().await?;

    let answer = &scene.replies(&room, 3).await?[2];
    assert!(answer["body"] == "re photo" && answer["m.relates_to"]["event_id"] == root);
    assert_eq!(scene.model.ledger().about("photo")[0].messages[0].images.len(), 1);
    Ok(())
}
