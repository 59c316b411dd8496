//! Runs seeds: one with its trace, or many on all cores.

use std::{
    collections::BTreeMap,
    num::NonZero,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use crate::{ledger::Digest, world::World};

/// A sweep stops once this many seeds have failed.
const FAILURES: usize = 20;

/// How one seed went.
#[derive(Debug)]
pub struct Outcome {
    /// The violations, or the panic that cut the run short.
    pub failures: Vec<String>,
    pub reached: Vec<String>,
    /// Empty unless it was asked for.
    pub trace: String,
}

impl Outcome {
    pub fn trace_hash(&self) -> Digest {
        Digest::of(&self.trace)
    }
}

pub fn simulate(seed: u64, traced: bool) -> Outcome {
    let mut world = World::of_seed(seed, traced);
    let run = catch_unwind(AssertUnwindSafe(|| {
        world.run_fault_phase();
        world.settle();
        world.violations().iter().map(ToString::to_string).collect()
    }));
    let failures = run.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        vec![format!("Panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default())]
    });
    Outcome {
        failures,
        reached: Vec::from_iter(world.reached),
        trace: world.trace.unwrap_or_default(),
    }
}

/// How a range of seeds went.
#[derive(Debug, Default)]
pub struct Sweep {
    pub seeds: u64,
    /// The first failure of each seed that has one.
    pub failures: BTreeMap<u64, String>,
    /// In how many seeds each kind of fault, decision and ending occurred.
    pub reached: BTreeMap<String, u64>,
}

pub fn sweep(seeds: Range<u64>) -> Sweep {
    let (next, sweep) = (AtomicU64::new(seeds.start), Mutex::new(Sweep::default()));
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in taken.take_while(|seed| *seed < seeds.end) {
            let Outcome { failures, reached, .. } = simulate(seed, false);
            let mut sweep = sweep.lock().expect("nothing panics while it counts");
            sweep.seeds += 1;
            sweep.failures.extend(failures.into_iter().next().map(|failure| (seed, failure)));
            reached.into_iter().for_each(|what| *sweep.reached.entry(what).or_default() += 1);
            if sweep.failures.len() >= FAILURES {
                break;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    sweep.into_inner().expect("nothing panics while it counts")
}

#[cfg(test)]
mod tests {
    use resurgo_core::recovery::{Decision, Failure, Resend};

    use super::*;
    use crate::world::Fault;

    #[test]
    fn two_thousand_seeds_keep_every_promise_and_reach_every_fault_and_decision() {
        let sweep = sweep(0..2000);
        assert!(sweep.failures.is_empty(), "{:#?}", sweep.failures);

        let faults = Fault::ALL.iter().map(|fault| format!("{fault:?}"));
        // The other row needs a damaged store: the scenarios cover it.
        let decisions = [
            Decision::Hold,
            Decision::KeepWaiting,
            Decision::Fail(Failure::OtherOwner),
            Decision::Fail(Failure::SubagentTooOld),
            Decision::Resend(Resend::UnknownEffect(String::new())),
            Decision::Resend(Resend::NoMessageAuthority),
            Decision::Resend(Resend::StaleApproval),
            Decision::Resend(Resend::HookGate),
            Decision::Tombstone,
            Decision::Resume { restart_safe: true },
            Decision::Resume { restart_safe: false },
        ];
        let events = [
            "an attempt went Together",
            "an attempt went InWave",
            "an attempt went Alone",
            "the gateway declined the dispatch",
            "a dispatch was offered again",
            "a boot was fenced",
            "a turn was handed over",
            "the breaker tripped",
            "history was compacted",
            "a send was repeated under its key",
            "a send was looked for in the history",
            "DELIVERY_STATE_DEAD",
            "DELIVERY_STATE_UNKNOWN",
            "NOTICE_KIND_STOPPED",
            "NOTICE_KIND_REPORT",
            "NOTICE_KIND_EVIDENCE",
        ];
        let others = decisions.iter().map(Decision::reason).chain(events).map(str::to_owned);
        let missed = faults.chain(others).filter(|what| !sweep.reached.contains_key(what));
        assert_eq!(Vec::from_iter(missed), [""; 0]);
    }

    #[test]
    fn a_seed_always_gives_the_same_trace_and_no_other_seed_does() {
        let hashes = |seed| simulate(seed, true).trace_hash();
        let mut first = Vec::from_iter((0..50).map(hashes));
        assert_eq!(first, Vec::from_iter((0..50).map(hashes)));
        first.sort();
        first.dedup();
        assert_eq!(first.len(), 50);
    }

    #[test]
    fn keeping_a_trace_does_not_change_the_run() {
        for seed in 0..10 {
            assert_eq!(simulate(seed, true).reached, simulate(seed, false).reached);
        }
    }
}
