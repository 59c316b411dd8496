//! `reply_mode = "message_tool"`: intents, receipts and mirrors, through two crashes in a row.

use anyhow::Result;
use resurgo_proto::{Mirror, SessionState, TurnStatus, entry::Body};
use resurgo_test_support::{
    model::{Answer, ModelRequest},
    platforms::{Call, Fault, Kind, Said, Sender},
};

use super::rig::{DIRECT, Rig, send_message, topic};

fn speak(request: &ModelRequest) -> Answer {
    match (topic(request), &request.results()[..]) {
        ("report" | "slow" | "hint", []) => send_message("working", false),
        ("report", [_]) => send_message("done", true),
        ("slow", [_]) => send_message("done", true).held(),
        ("hint" | "muse", _) => Answer::text("a private thought"),
        (_, [failure]) => send_message(failure, true),
        (topic, _) => send_message(&format!("re {topic}"), true),
    }
}

async fn rig(kind: Kind) -> Result<Rig> {
    let rig = Rig::new(kind, speak).await?;
    rig.configure("reply_mode = 'message_tool'")?;
    Ok(rig)
}

async fn mirrors(rig: &Rig) -> Result<Vec<Mirror>> {
    let entries = rig.cluster.client().entries(&rig.session()).await?;
    let mirrors = entries.into_iter().filter_map(|entry| match entry.body {
        Some(Body::Mirror(mirror)) => Some(mirror),
        _ => None,
    });
    Ok(mirrors.collect())
}

async fn assert_reported_once(rig: &Rig) -> Result<()> {
    rig.boot().await?;
    assert_eq!(rig.outcome(2).await?, ["working", "done"]);
    assert_eq!(rig.turns().await?[0].status(), TurnStatus::Completed);
    assert_eq!(rig.model.count("report"), 2);

    let [progress, terminal] = &mirrors(rig).await?[..] else { panic!("not two mirrors") };
    assert!(!progress.terminal && terminal.terminal && progress.call_id != terminal.call_id);
    assert_eq!(terminal.text, "done");
    assert!(terminal.source_message_id.ends_with('1'), "{terminal:?}");
    Ok(())
}

on!(Telegram, Webhook: a_recorded_receipt_has_completed_its_turn);
async fn a_recorded_receipt_has_completed_its_turn(kind: Kind) -> Result<()> {
    let rig = rig(kind).await?;
    rig.crash_at("coordinator.after_commit.mirror:2", Some("report")).await?;
    rig.cluster.boot().await?;
    rig.cluster.kill().await?;
    assert_reported_once(&rig).await
}

on!(Slack, Matrix, DedupingWebhook: a_lost_receipt_is_recovered_and_completes_its_turn);
async fn a_lost_receipt_is_recovered_and_completes_its_turn(kind: Kind) -> Result<()> {
    let rig = rig(kind).await?;
    rig.crash_at("channel-after-send:2", Some("report")).await?;
    rig.crash_at("coordinator.before_commit.mirror", None).await?;
    assert_reported_once(&rig).await
}

on!(Telegram, Webhook: an_unknown_terminal_send_is_never_repeated);
async fn an_unknown_terminal_send_is_never_repeated(kind: Kind) -> Result<()> {
    let rig = rig(kind).await?;
    rig.crash_at("channel-after-send:2", Some("report")).await?;
    rig.crash_at("coordinator.before_commit.dead_letter", None).await?;
    rig.boot().await?;

    let [_, done, notice] = &rig.outcome(3).await?[..] else { panic!("not three messages") };
    assert_eq!(done, "done");
    assert!(notice.contains("send_message") && notice.contains("may have run"), "{notice}");
    assert_eq!(rig.turns().await?[0].status(), TurnStatus::NeedsResend);
    assert_eq!((rig.model.count("report"), rig.stage().ledger().send_requests), (2, 3));
    assert_eq!(rig.ask("again").await, "re again");
    Ok(())
}

#[tokio::test]
async fn neither_a_progress_send_nor_an_earlier_receipt_completes_an_interrupted_turn() -> Result<()>
{
    let rig = rig(Kind::Telegram).await?;
    rig.boot().await?;
    assert_eq!(rig.ask("first").await, "re first");
    rig.say("slow");
    for calls in [2, 3] {
        rig.model.wait_for_count("slow", calls).await?;
        rig.cluster.restart().await?;
    }
    let ledger = rig.model.wait_for_count("slow", 4).await?;
    assert!(ledger.about("slow")[3].has_restart_note());
    assert_eq!(rig.turns().await?[1].status(), TurnStatus::Running);

    rig.model.release();
    assert_eq!(rig.outcome(3).await?, ["re first", "working", "done"]);
    Ok(())
}

#[tokio::test]
async fn the_late_receipt_of_a_stopped_turn_does_not_complete_the_next() -> Result<()> {
    let rig = rig(Kind::Matrix).await?;
    rig.boot().await?;
    rig.stage().fail(Call::Send, Fault::AcceptAndWithhold, 1);
    assert_eq!(rig.ask("first").await, "re first");
    rig.say("/stop");
    rig.say("second");
    rig.model.wait_for_count("second", 1).await?;
    rig.cluster.client().wait_for_state(&rig.session(), SessionState::Waiting).await?;

    rig.cluster.kill().await?;
    rig.crash_at("coordinator.after_commit.receipt", None).await?;
    rig.boot().await?;
    assert_eq!(rig.outcome(3).await?, ["re first", "Stopped.", "re second"]);
    let mirrored = Vec::from_iter(mirrors(&rig).await?.into_iter().map(|mirror| mirror.text));
    assert_eq!(mirrored, ["re second"]);
    Ok(())
}

#[tokio::test]
async fn the_agent_speaks_only_through_the_tool_and_hears_of_a_refused_send() -> Result<()> {
    let rig = rig(Kind::Webhook).await?;
    rig.boot().await?;
    rig.say("hint");
    assert_eq!(rig.outcome(1).await?, ["working"]);
    assert_eq!(rig.ask("/last").await, "working");
    assert_eq!(rig.ask("muse").await, "The agent finished without sending a message.");

    let guest = Said { sender: Sender::Guest, ..Said::new(DIRECT, "guest") };
    assert_eq!(rig.answer_to(guest).await, "re guest");

    rig.stage().fail(Call::Send, Fault::Refuse, 1);
    assert!(rig.ask("refused").await.contains("was not delivered: HTTP 403"));
    Ok(())
}
