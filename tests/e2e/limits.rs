//! Each limit from just under to far over, with the services' memory capped, and text of any kind.

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use resurgo_core::limits::{IMAGE_BYTES, KEY_BYTES, MIB, QUEUED_TURNS, TEXT_BYTES};
use resurgo_proto::{Image, SendMessageRequest, TurnStatus, entry::Body};
use resurgo_test_support::{
    cluster::{Cluster, request},
    model::{Answer, FakeModel},
    postgres::Postgres,
};
use rustix::process::{Resource, Rlimit, prlimit};
use tonic::Code;

use crate::{
    api::assert_refused,
    databases::{on_both_databases, start_on},
};

const MEMORY_CAP: usize = 384 * MIB;

on_both_databases!(a_message_at_every_limit_is_stored_whole, any_unicode_text_comes_back_unchanged,);

/// A service that needs more then fails to allocate, and dies.
fn cap_memory(cluster: &Cluster) -> Result<()> {
    let cap = Some(MEMORY_CAP as u64);
    for node in [&cluster.gateway, &cluster.coordinator] {
        prlimit(Some(node.pid()?), Resource::Data, Rlimit { current: cap, maximum: cap })?;
    }
    Ok(())
}

fn with_images(sizes: &[usize]) -> SendMessageRequest {
    let image = |&size| Image { media_type: "image/png".into(), data: vec![7; size].into() };
    SendMessageRequest { images: sizes.iter().map(image).collect(), ..request("s", "look", "") }
}

async fn a_message_at_every_limit_is_stored_whole(postgres: Option<&Postgres>) -> Result<()> {
    let cluster = start_on(postgres, String::new()).await?;
    cap_memory(&cluster)?;
    let (key, text) = ("é".repeat(KEY_BYTES / 2), "🔥".repeat(TEXT_BYTES / 4));
    let images = with_images(&[IMAGE_BYTES - 1, 1]).images;
    let full = SendMessageRequest { images, wait: true, ..request(&key, &text, &key) };

    let client = cluster.client();
    assert_eq!(client.call(full.clone()).await?.status(), TurnStatus::Completed);
    assert!(client.call(full.clone()).await?.duplicate);
    let Some(Body::Input(input)) = client.entries(&key).await?.swap_remove(0).body else {
        panic!("the first entry is no input")
    };
    assert!(input.text == full.text && input.images == full.images);
    Ok(())
}

#[tokio::test]
async fn a_message_over_a_limit_is_refused_with_its_name() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cap_memory(&cluster)?;
    let client = cluster.client();
    let long = |bytes| "x".repeat(bytes);
    let context = [(long(1), long(MIB))].into();
    for (message, limit) in [
        (request("s", &long(TEXT_BYTES + 1), ""), "1 MiB"),
        (request("s", &long(15 * MIB), ""), "1 MiB"),
        (request("s", &long(MEMORY_CAP + MIB), ""), "1 MiB"),
        (with_images(&[IMAGE_BYTES, 1]), "10 MiB"),
        (with_images(&[IMAGE_BYTES; 4]), "10 MiB"),
        (with_images(&[1; 101]), "limit of 100"),
        (request(&long(KEY_BYTES + 1), "hello", ""), "200 bytes"),
        (request(&long(8 * MIB), "hello", ""), "200 bytes"),
        (request("s", "hello", &long(KEY_BYTES + 1)), "200 bytes"),
        (request("s", "hello", &long(8 * MIB)), "200 bytes"),
        (SendMessageRequest { context, ..request("s", "hello", "") }, "16 KiB"),
    ] {
        assert_refused(client.call(message).await, Code::InvalidArgument, "LIMIT_EXCEEDED", limit);
    }
    assert_eq!(client.ask("s", "hello", "").await?.status(), TurnStatus::Completed);
    assert_eq!(client.entries("s").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_full_queue_refuses_messages_but_takes_commands_and_repeats() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    cap_memory(&cluster)?;
    let client = cluster.client();
    client.send("s", "running", "running").await?;

    let flood = (0..10 * QUEUED_TURNS).map(|_| client.call(request("s", "queued", "")));
    let (queued, refused): (Vec<_>, _) = join_all(flood).await.into_iter().partition(Result::is_ok);
    assert_eq!(queued.len(), QUEUED_TURNS);
    for answer in refused {
        assert_refused(answer, Code::ResourceExhausted, "QUEUE_FULL", "limit of 100");
    }
    assert!(client.send("s", "running", "running").await?.duplicate);
    assert_eq!(client.send("s", "/stop", "").await?.reply, "Stopped.");
    assert_eq!(client.send("s", "room again", "").await?.status(), TurnStatus::Running);
    Ok(())
}

#[tokio::test]
async fn turns_beyond_a_gateways_limit_wait_durably_and_uncharged() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config() + "[gateway]\nmax_turns = 5").await?;
    let client = cluster.client();
    let names = Vec::from_iter((0..100).map(|number| format!("<{number}>")));
    let turns = try_join_all(names.iter().map(|name| client.send(name, name, "key"))).await?;
    assert_eq!(turns.iter().filter(|turn| turn.status() == TurnStatus::Running).count(), 5);
    model.wait_for("5 open calls", |ledger| ledger.open == 5).await?;

    cluster.restart().await?;
    cap_memory(&cluster)?;
    model.release();
    for turn in try_join_all(names.iter().map(|name| client.ask(name, name, "key"))).await? {
        assert_eq!(turn.status(), TurnStatus::Completed);
    }
    assert_eq!(model.ledger().requests.len(), 105);
    Ok(())
}

async fn any_unicode_text_comes_back_unchanged(postgres: Option<&Postgres>) -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = start_on(postgres, model.config()).await?;
    // Every scalar value up to the emoji, NUL first, and the last ones of all.
    let text = String::from_iter(('\0'..'\u{1fb00}').chain('\u{10fff0}'..=char::MAX));
    // They differ only after a NUL, in case, or in normal form.
    let keys = ["k\0a", "k\0b", "k", "K", "\u{e9}", "e\u{301}"];
    let session = "'; DROP TABLE turns; -- \u{202e}%_\\ 🔥";
    let client = cluster.client();
    for key in keys {
        assert!(!client.ask(session, "/help", key).await?.duplicate, "{key:?}");
    }
    let turn = client.ask(session, &text, "all").await?;
    assert!(turn.reply.ends_with(&text));
    let transcript = client.entries(session).await?;

    cluster.restart().await?;
    assert!(client.entries(session).await? == transcript);
    assert!(client.ask(session, &text, "all").await?.reply == turn.reply);
    assert!(client.ask(session, "/last", "").await?.reply == turn.reply);
    for key in keys {
        assert!(client.ask(session, "/help", key).await?.duplicate, "{key:?}");
    }
    assert_eq!(cluster.cli_json(&["sessions"]).await?["sessions"][0]["session"], session);
    Ok(())
}
