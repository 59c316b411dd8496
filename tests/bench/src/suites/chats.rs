//! Messages through each chat platform, as the tests' strict fakes play it.

use std::time::Instant;

use anyhow::Result;
use resurgo_test_support::platforms::{Chat, Kind, Said, Stage};

use super::{median, report};
use crate::{
    load::millis,
    peer::{Peer, Resurgo},
    stand_in::StandIn,
    workload::Turn,
};

const ALONE: usize = 200;
const CHATS: u32 = 100;
const MESSAGES_PER_CHAT: usize = 10;

pub(crate) async fn run() -> Result<()> {
    for kind in Kind::CHATS {
        let (stand_in, platform) = (StandIn::start()?, kind.start().await);
        let mut resurgo = Resurgo::new(&stand_in)?.with_platform(&stand_in, &*platform)?;
        resurgo.boot("first").await?;
        let stage = platform.stage();
        stage.listening().await;

        let mut times = Vec::new();
        for index in 0..ALONE {
            times.push(time(stage, [(0, Turn::of("alone", index))]).await?);
        }
        report(&format!("{kind:?}, one message"), median(times), "ms");

        let burst = (0..MESSAGES_PER_CHAT).flat_map(|index| {
            (1..=CHATS).map(move |chat| (chat, Turn::nth("burst", chat as usize, index)))
        });
        report(&format!("{kind:?}, 1,000 messages in 100 chats"), time(stage, burst).await?, "ms");
    }
    Ok(())
}

/// Milliseconds from saying them all until the last reply is in its chat.
async fn time(stage: &Stage, messages: impl IntoIterator<Item = (u32, Turn)>) -> Result<f64> {
    let (messages, before) = (Vec::from_iter(messages), stage.ledger().visible.len());
    let began = Instant::now();
    for (chat, turn) in &messages {
        stage.say(Said::new(Chat::Direct(*chat), &turn.text));
    }
    let ledger = stage.until("replies", |it| it.visible.len() == before + messages.len()).await;
    let ms = millis(began.elapsed());
    for (chat, turn) in messages {
        let answered = ledger.texts(Chat::Direct(chat)).iter().any(|it| turn.is_answered_by(it));
        anyhow::ensure!(answered, "turn {} has no right reply", turn.id);
    }
    Ok(ms)
}
