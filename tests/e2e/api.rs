//! `ChatService` as a client meets it: refusals, roles, commands, the queue and what a model sees.

use std::fs;

use anyhow::{Context, Result};
use futures::stream;
use jiff::Timestamp;
use resurgo_proto::{
    GetStatusRequest, Image, ListEntriesRequest, SendMessageRequest, SessionState, TurnStatus,
    WatchSessionRequest,
};
use resurgo_test_support::{
    cluster::{CHAT_TOKEN, Cluster, PEER_TOKEN, request},
    model::{Answer, FakeModel},
};
use tonic::{Code, Status, transport::Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};
use tonic_types::StatusExt;

#[track_caller]
pub(crate) fn assert_refused<T>(answer: Result<T, Status>, code: Code, reason: &str, words: &str) {
    let Err(status) = answer else { panic!("it was not refused with {reason}") };
    let named = status.get_details_error_info().map(|info| info.reason);
    assert_eq!((status.code(), named.as_deref()), (code, Some(reason)), "{}", status.message());
    assert!(status.message().contains(words), "{}", status.message());
}

#[tokio::test]
async fn a_bad_request_is_refused_by_name_and_leaves_no_trace() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let client = cluster.client();
    let hello = || request("s", "hello", "key");
    let pdf = Image { media_type: "application/pdf".into(), data: "%PDF".into() };
    for (bad, words) in [
        (request("s", " \n", "key"), "the message is empty"),
        (request("", "hello", "key"), "the session key is empty"),
        (request("s\0", "hello", "key"), "control character"),
        (SendMessageRequest { model: "other".into(), ..hello() }, "no model \"other\""),
        (SendMessageRequest { images: vec![pdf], ..hello() }, "image/png"),
    ] {
        assert_refused(client.call(bad).await, Code::InvalidArgument, "INVALID_INPUT", words);
    }
    let first = client.ask("s", "hello", "key").await?;
    assert!(!first.duplicate && first.status() == TurnStatus::Completed);

    let reused = client.call(request("s", "goodbye", "key")).await;
    assert_refused(reused, Code::AlreadyExists, "KEY_REUSED", "use a new key");
    assert!(!client.ask("other", "goodbye", "key").await?.duplicate);
    assert_eq!(client.entries("s").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn each_token_opens_only_the_services_of_its_role() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let unknown = (Code::Unauthenticated, "UNAUTHENTICATED");
    let forbidden = (Code::PermissionDenied, "FORBIDDEN");
    for (token, (code, reason)) in [("", unknown), ("guess", unknown), (PEER_TOKEN, forbidden)] {
        let sent = cluster.gateway.client_with(token).call(request("s", "hello", "")).await;
        assert_refused(sent, code, reason, "token");
    }
    for node in [&cluster.gateway, &cluster.coordinator] {
        for (token, (code, reason)) in
            [("guess", unknown), (CHAT_TOKEN, forbidden), (PEER_TOKEN, forbidden)]
        {
            let status = node.client_with(token).admin().get_status(GetStatusRequest {}).await;
            assert_refused(status, code, reason, "token");
        }
        node.client().admin().get_status(GetStatusRequest {}).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_chat_role_reaches_only_its_own_sessions_and_is_no_owner() -> Result<()> {
    let model = FakeModel::echo().await?;
    let cluster = Cluster::start(model.config()).await?;
    let (admin, guest) = (cluster.client(), cluster.gateway.client_with(CHAT_TOKEN));
    admin.ask("private", "from the owner", "key").await?;

    for session in ["private", "telegram:1", "cron:1"] {
        let list = ListEntriesRequest { session: session.into(), ..Default::default() };
        let watch = WatchSessionRequest { session: session.into(), after: Some(0) };
        for answer in [
            guest.call(request(session, "from the owner", "key")).await.map(drop),
            guest.call(request(session, "/last", "")).await.map(drop),
            guest.chat().list_entries(list).await.map(drop),
            guest.chat().watch_session(watch).await.map(drop),
        ] {
            assert_refused(answer, Code::PermissionDenied, "FORBIDDEN", "admin token");
        }
    }
    guest.ask("public", "from a guest", "").await?;
    assert!(guest.ask("public", "/approve 00000000000", "").await?.reply.contains("Only an owner"));
    assert_eq!(admin.entries("public").await?, guest.entries("public").await?);
    let ledger = model.ledger();
    assert!(ledger.about("owner")[0].offers("exec") && ledger.about("guest")[0].tools.is_empty());
    Ok(())
}

#[tokio::test]
async fn queued_messages_run_one_at_a_time_and_in_order() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    let texts = Vec::from_iter((0..8).map(|number| format!("message {number}")));
    for (place, text) in texts.iter().enumerate() {
        let status = if place == 0 { TurnStatus::Running } else { TurnStatus::Queued };
        assert_eq!(client.send("s", text, text).await?.status(), status);
    }
    model.release();
    client.ask("s", &texts[7], &texts[7]).await?;

    let requests = model.ledger().requests;
    assert_eq!(requests.len(), texts.len());
    for (place, (request, text)) in requests.iter().zip(&texts).enumerate() {
        assert!(request.asks(text) && request.messages.len() == 2 * place + 1, "{}", request.body);
    }
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    Ok(())
}

#[tokio::test]
async fn commands_bypass_the_queue_and_never_reach_the_model() -> Result<()> {
    let model = FakeModel::start(|request| match request.asks("slow") {
        true => Answer::echo(request).held(),
        false => Answer::echo(request),
    })
    .await?;
    let cluster = Cluster::start(model.config()).await?;
    let client = cluster.client();
    let command = async |text| anyhow::Ok(client.send("s", text, "").await?.reply);
    let first = client.ask("s", "/etc/hosts is a file", "").await?.reply;
    client.send("s", "slow", "slow").await?;
    client.send("s", "queued", "queued").await?;
    model.wait_for_count("slow", 1).await?;

    assert!(command("/status").await?.starts_with("Running a turn. Queued messages: 1."));
    assert!(command("/help").await?.contains("/stop"));
    assert!(command("/deny nonsense").await?.starts_with("Nothing was done"));
    assert_eq!(command("/last").await?, first);
    assert_eq!(command("/stop").await?, "Stopped.");
    model.wait_for("the stopped call to end", |ledger| ledger.open == 0).await?;

    cluster.restart().await?;
    for text in ["slow", "queued"] {
        assert_eq!(client.ask("s", text, text).await?.status(), TurnStatus::Stopped);
    }
    client.ask("s", "after the stop", "").await?;
    command("/reset").await?;
    assert_eq!(command("/last").await?, "There is no reply yet.");
    client.ask("s", "afresh", "").await?;

    let ledger = model.ledger();
    assert_eq!((ledger.requests.len(), ledger.about("afresh")[0].messages.len()), (4, 1));
    assert!(!ledger.about("after the stop")[0].body.contains("/status"));
    Ok(())
}

#[tokio::test]
async fn a_client_that_hangs_up_does_not_stop_its_turn() -> Result<()> {
    let model = FakeModel::start(|request| Answer::echo(request).held()).await?;
    let cluster = Cluster::start(model.config()).await?;
    let mut send = cluster.command(&["send", "--session", "s", "--key", "key", "slow"]).spawn()?;
    model.wait_for_count("slow", 1).await?;
    send.kill().await?;

    let client = cluster.client();
    assert!(client.send("s", "/status", "").await?.reply.starts_with("Running a turn"));
    model.release();
    let explained = client.wait_for_state("s", SessionState::Idle).await?;
    assert_eq!((explained.turns[0].status(), model.count("slow")), (TurnStatus::Completed, 1));
    Ok(())
}

#[tokio::test]
async fn images_and_a_model_override_survive_a_crash_and_the_override_lasts_one_turn() -> Result<()>
{
    let usual = FakeModel::echo().await?;
    let seeing = FakeModel::start(|_| Answer::text("A cat.").held()).await?;
    let url = seeing.base_url();
    let config = format!("{}[[model.fallbacks]]\nname = 'eye'\nbase_url = '{url}'", usual.config());
    let cluster = Cluster::start(config).await?;
    let client = cluster.client();
    let images = vec![Image { media_type: "image/png".into(), data: "pixels".into() }];
    let photo = SendMessageRequest { images, model: "eye".into(), ..request("s", "", "key") };
    client.call(photo.clone()).await?;
    seeing.wait_for_count("", 1).await?;
    cluster.restart().await?;
    seeing.release();

    assert_eq!(client.insist(SendMessageRequest { wait: true, ..photo }).await?.reply, "A cat.");
    client.ask("s", "thanks", "").await?;
    let (seen, later) = (seeing.ledger().requests, usual.ledger().requests);
    assert_eq!((seen.len(), later.len(), &*seen[1].model), (2, 1, "eye"));
    assert_eq!(seen[1].messages[0].images, ["data:image/png;base64,cGl4ZWxz"]);
    Ok(())
}

#[tokio::test]
async fn the_prompt_holds_the_instruction_files_and_memory_only_for_an_owner() -> Result<()> {
    let model = FakeModel::echo().await?;
    let config = model.config() + "[agent]\ninstructions = 'Be brief.'\ntimezone = 'Asia/Tokyo'";
    let cluster = Cluster::start(format!("\u{feff}{}", config.replace('\n', "\r\n"))).await?;
    let write = |name, text: &[u8]| fs::write(cluster.workspace().join(name), text);
    write("AGENTS.md", "\u{feff}First rule.\r\nSecond rule.\r\n".as_bytes())?;
    write("USER.md", b"Not UTF-8: caf\xe9")?;
    write("MEMORY.md", b"The owner's secret.")?;
    cluster.client().ask("s", "from the owner", "").await?;
    cluster.gateway.client_with(CHAT_TOKEN).ask("public", "from a guest", "").await?;
    write("SOUL.md", b"Added later.")?;
    cluster.client().ask("s", "again", "").await?;

    let ledger = model.ledger();
    let [owner, guest, again] = ["owner", "guest", "again"].map(|it| &ledger.about(it)[0].system);
    assert!(owner.starts_with("Be brief.") && owner.contains("Asia/Tokyo"), "{owner}");
    assert!(owner.contains("First rule.\nSecond rule.") && owner.contains("caf"), "{owner:?}");
    assert!(!owner.contains(['\r', '\u{feff}']), "{owner:?}");
    assert!(owner.contains("secret") && !guest.contains("secret") && guest.contains("First rule."));
    assert!(again.contains("Added later."));

    let admitted = Timestamp::from_millisecond(cluster.client().entries("s").await?[0].time_ms)?;
    let in_tokyo = admitted.in_tz("Asia/Tokyo")?.strftime("%a %Y-%m-%d %H:%M").to_string();
    assert_eq!(ledger.about("again")[0].messages[0].text, format!("[{in_tokyo}] from the owner"));
    Ok(())
}

#[tokio::test]
async fn a_transcript_is_paged_from_either_end_and_hides_what_was_archived() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let client = cluster.client();
    for text in ["old", "/new", "one", "two"] {
        client.ask("s", text, "").await?;
    }
    let all = || ListEntriesRequest { session: "s".into(), ..Default::default() };
    for (range, numbers, more) in [
        (all(), 3..=8, false),
        (ListEntriesRequest { include_archived: true, ..all() }, 1..=8, false),
        (ListEntriesRequest { page_size: 4, ..all() }, 3..=6, true),
        (ListEntriesRequest { page_size: 2, after: 6, ..all() }, 7..=8, false),
        (ListEntriesRequest { page_size: 3, newest: true, ..all() }, 6..=8, true),
        (ListEntriesRequest { page_size: 3, newest: true, before: 6, ..all() }, 3..=5, false),
        (ListEntriesRequest { page_size: u32::MAX, before: u64::MAX, ..all() }, 3..=8, false),
    ] {
        let page = client.chat().list_entries(range.clone()).await?.into_inner();
        let found = Vec::from_iter(page.entries.iter().map(|entry| entry.number));
        assert_eq!((found, page.more, page.last_number), (numbers.collect(), more, 8), "{range:?}");
    }
    let beyond =
        client.chat().list_entries(ListEntriesRequest { after: u64::MAX, ..all() }).await?;
    assert!(beyond.get_ref().entries.is_empty());
    Ok(())
}

#[tokio::test]
async fn health_and_reflection_need_no_token_and_health_follows_readiness() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let health = async |url| {
        let mut client = HealthClient::new(Endpoint::from_shared(url)?.connect().await?);
        anyhow::Ok(client.check(HealthCheckRequest::default()).await?.into_inner().status())
    };
    for (node, own) in [(&cluster.gateway, "Chat"), (&cluster.coordinator, "Coordinator")] {
        assert_eq!(health(node.url()).await?, ServingStatus::Serving);
        let channel = Endpoint::from_shared(node.url())?.connect().await?;
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let list = stream::iter([ServerReflectionRequest { message_request, host: String::new() }]);
        let mut answers = ServerReflectionClient::new(channel).server_reflection_info(list).await?;
        let answer = answers.get_mut().message().await?.context("no answer")?.message_response;
        let Some(MessageResponse::ListServicesResponse(list)) = answer else {
            panic!("{answer:?}")
        };
        for service in [own, "Admin"].map(|name| format!("resurgo.v1.{name}Service")) {
            assert!(list.service.iter().any(|listed| listed.name == service), "{list:?}");
        }
    }
    cluster.coordinator.kill().await?;
    cluster.gateway.not_ready_because("no link").await?;
    assert_eq!(health(cluster.gateway.url()).await?, ServingStatus::NotServing);
    cluster.gateway.request(reqwest::Method::GET, "/healthz").send().await?.error_for_status()?;
    Ok(())
}
