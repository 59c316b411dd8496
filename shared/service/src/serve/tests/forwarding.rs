//! Calls that pass through a server in the middle.

use std::time::Duration;

use resurgo_proto::ErrorReason;
use tokio::sync::watch;
use tonic::service::Routes;

use super::*;
use crate::forward::{Forward, Target};

/// A server that lets every role in, and forwards to whatever the sender holds.
fn middle(wait: Duration) -> (Running, watch::Sender<Option<Target>>) {
    let (target, targets) = watch::channel(None);
    let forward = Forward::<CoordinatorServiceServer<()>>::watching(targets, wait);
    (Running::start(routes().add(&TokenRole::ALL, forward), TlsConfig::default()), target)
}

fn pair() -> (Running, Running) {
    let ((middle, target), leader) = (middle(Duration::ZERO), Running::echo(TlsConfig::default()));
    target.send_replace(Some(leader.channel().into()));
    (middle, leader)
}

#[tokio::test]
async fn answers_and_refusals_come_back_unchanged_under_the_callers_token() {
    let (middle, _leader) = pair();
    client(middle.channel(), "peer").read_entries(ReadEntriesRequest::default()).await.unwrap();
    assert_eq!(refusal(middle.channel(), "peer").await, Refused::not_found("nothing for peer"));
    assert_eq!(refusal(middle.channel(), "chat").await.reason, ErrorReason::Forbidden);
}

#[tokio::test]
async fn a_stream_runs_both_ways_and_ends_cleanly() {
    let (middle, _leader) = pair();
    let (up, mut down) = open_link(middle.channel()).await;
    drop(up);
    assert!(down.message().await.unwrap().is_none());
}

#[tokio::test]
async fn a_leader_that_goes_away_ends_streams_and_new_calls_as_unavailable() {
    let (middle, leader) = pair();
    let (_up, mut down) = open_link(middle.channel()).await;
    leader.stop().await;

    let broken = from_status(&down.message().await.unwrap_err());
    assert!(broken.is_retryable() && broken.message.contains("broke"), "{broken}");
    let refused = refusal(middle.channel(), "peer").await;
    assert!(refused.is_retryable() && refused.message.contains("cannot be reached"), "{refused}");
}

#[tokio::test]
async fn without_a_target_the_coordinator_is_unavailable() {
    let (middle, _target) = middle(Duration::ZERO);
    assert_eq!(refusal(middle.channel(), "peer").await.reason, ErrorReason::CoordinatorUnavailable);
}

#[tokio::test]
async fn a_waiting_call_is_served_here_once_this_process_leads() {
    let (middle, target) = middle(Duration::from_mins(1));
    let call = tokio::spawn(refusal(middle.channel(), "admin"));
    while target.receiver_count() < 2 {
        tokio::task::yield_now().await;
    }
    target.send_replace(Some(Target::Local(Routes::new(CoordinatorServiceServer::new(Echo)))));
    assert_eq!(call.await.unwrap().message, "nothing for admin");
}

#[tokio::test]
async fn a_call_does_not_circle_for_ever() {
    let (middle, target) = middle(Duration::ZERO);
    target.send_replace(Some(middle.channel().into()));
    let refused = refusal(middle.channel(), "peer").await;
    assert!(refused.is_retryable() && refused.message.contains("do not agree"), "{refused}");
}
