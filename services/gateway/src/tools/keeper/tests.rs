//! The record protocol. The test plays the keeper; a keeper that a gateway starts can only fail.

use std::{fs, pin::pin, thread};

use futures::FutureExt;
use resurgo_proto::TaskState;
use resurgo_test_support::wait::until;
use tempfile::TempDir;

use super::*;

fn keepers() -> (TempDir, Keepers) {
    let folder = tempfile::tempdir().unwrap();
    let config = ToolsConfig { keeper_dir: folder.path().into(), ..ToolsConfig::default() };
    let redactor = Redactor::new(["hunter22".into()]);
    (folder, Keepers::with_program(&config, redactor, "false".into()).unwrap())
}

fn task(cancel: bool) -> RunTask {
    RunTask { task: 7, call_id: "c1".into(), command: "true".into(), timeout_seconds: 0, cancel }
}

fn succeeded(output: &str) -> Outcome {
    Outcome { state: TaskState::Succeeded, output: output.into() }
}

#[test]
fn one_of_many_racing_keepers_gets_the_record_and_never_looks_dead() {
    let (folder, _) = keepers();
    let record = Record::of_call(folder.path(), "c1");
    let race = || (record.claim().unwrap(), record.outcome().unwrap());
    let results = thread::scope(|scope| [(); 8].map(|()| scope.spawn(race)).map(|r| r.join()));
    let results = results.map(Result::unwrap);
    assert_eq!(results.iter().filter(|(custody, _)| custody.is_some()).count(), 1);
    assert!(results.iter().all(|(_, outcome)| outcome.is_none()));
}

#[tokio::test]
async fn every_caller_gets_a_live_keepers_outcome_without_secrets() {
    let (folder, keepers) = keepers();
    let custody = Record::of_call(folder.path(), "c1").claim().unwrap().unwrap();
    let task = task(false);
    let mut early = pin!(keepers.run(&task));
    assert!((&mut early).now_or_never().is_none());
    custody.finish(succeeded("key=hunter22")).unwrap();
    let expected = succeeded("key=[redacted]").into_report(7);
    assert_eq!(early.await, expected);
    assert_eq!(keepers.run(&task).await, expected);
}

#[tokio::test]
async fn a_keeper_that_died_before_or_while_writing_its_outcome_is_lost() {
    let (folder, keepers) = keepers();
    let record = Record::of_call(folder.path(), "c1");
    record.claim().unwrap().unwrap().finish(succeeded("done")).unwrap();
    let whole = fs::read(&record.path).unwrap();
    for length in 0..whole.len() {
        fs::write(&record.path, &whole[..length]).unwrap();
        assert_eq!(keepers.run(&task(false)).await.state(), TaskState::Lost);
    }
}

#[tokio::test]
async fn a_command_cancelled_before_its_start_never_starts() {
    let (folder, keepers) = keepers();
    assert_eq!(keepers.run(&task(true)).await.state(), TaskState::Cancelled);
    assert_eq!(keepers.run(&task(false)).await.state(), TaskState::Cancelled);
    assert!(Record::of_call(folder.path(), "c1").claim().unwrap().is_none());
}

#[tokio::test]
async fn a_late_cancel_reaches_the_keeper_and_does_not_replace_the_real_outcome() {
    let (folder, keepers) = keepers();
    let record = Record::of_call(folder.path(), "c1");
    record.claim().unwrap().unwrap().finish(succeeded("done")).unwrap();
    assert_eq!(keepers.run(&task(true)).await.state(), TaskState::Succeeded);
    assert!(record.cancel_requested());
}

#[tokio::test]
async fn a_keeper_that_leaves_no_record_fails_the_task_for_good() {
    let (folder, keepers) = keepers();
    let report = keepers.run(&task(false)).await;
    assert_eq!(report.state(), TaskState::Failed);
    assert!(report.output.contains("never started"), "{report:?}");
    assert!(Record::of_call(folder.path(), "c1").claim().unwrap().is_none());
}

#[test]
fn any_call_id_names_its_own_file_inside_the_folder() {
    let (folder, _) = keepers();
    for id in ["", "..", "../x", "a.b", "a%2eb", "a.c", "A.c"] {
        let record = Record::of_call(folder.path(), id);
        assert_eq!(record.path.parent(), Some(folder.path()));
        assert!(record.claim().unwrap().is_some(), "{id}");
    }
}

#[tokio::test]
async fn only_old_records_without_a_keeper_are_pruned() {
    let (folder, keepers) = keepers();
    let [live, ended] = ["live", "ended"].map(|id| Record::of_call(folder.path(), id));
    let _custody = live.claim().unwrap();
    ended.forestall(succeeded("done")).unwrap();
    wait_for_outcome(&ended).await.unwrap();
    [&live, &ended].iter().for_each(|record| fs::create_dir(record.temp_folder()).unwrap());
    let remaining_after = |days: u64| {
        record::prune(folder.path(), SystemTime::now() + Duration::from_hours(24 * days)).unwrap();
        [&live, &ended].map(|record| (record.path.exists(), record.temp_folder().exists()))
    };
    assert_eq!(remaining_after(6), [(true, true), (true, true)]);
    assert_eq!(remaining_after(8), [(true, true), (false, false)]);
    assert_eq!(identity::of(folder.path()).unwrap(), keepers.id());
}

#[tokio::test]
async fn a_task_sets_off_the_pruning_but_not_the_first_after_a_start() {
    let (folder, keepers) = keepers();
    let old = Record::of_call(folder.path(), "old");
    old.forestall(succeeded("done")).unwrap();
    let long_ago = SystemTime::now() - Duration::from_hours(8 * 24);
    fs::File::open(&old.path).unwrap().set_modified(long_ago).unwrap();
    keepers.run(&task(true)).await;
    assert!(old.path.exists());

    *lock(&keepers.0.pruned).as_mut().unwrap() -= PRUNE_EVERY;
    keepers.run(&task(true)).await;
    until("the old record to go", || !old.path.exists()).await.unwrap();
    assert!(Record::of_call(folder.path(), "c1").path.exists());
}
