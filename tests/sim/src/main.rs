//! Runs a range of seeds on all cores, or one seed with its trace.

use std::{env, ops::Range, process::ExitCode, time::Instant};

use resurgo_sim::{simulate, sweep};

const USAGE: &str = "usage: resurgo-sim FIRST..END   run these seeds, such as 0..100000
       resurgo-sim SEED         print the trace of one";

fn main() -> ExitCode {
    let argument = Vec::from_iter(env::args().skip(1)).join(" ");
    let range = argument.split_once("..").and_then(|(first, end)| {
        Some(first.parse().ok()?..end.parse().ok()?).filter(|range| !range.is_empty())
    });
    let passed = match (range, argument.parse()) {
        (Some(seeds), _) => run_many(seeds),
        (None, Ok(seed)) => run_one(seed),
        (None, Err(_)) => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_one(seed: u64) -> bool {
    let outcome = simulate(seed, true);
    println!("{}trace hash: {}", outcome.trace, outcome.trace_hash());
    outcome.failures.iter().for_each(|failure| println!("FAILED {failure}"));
    outcome.failures.is_empty()
}

fn run_many(seeds: Range<u64>) -> bool {
    let began = Instant::now();
    let sweep = sweep(seeds);
    sweep.reached.iter().for_each(|(what, seeds)| println!("{seeds:>9} {what}"));
    sweep
        .failures
        .iter()
        .for_each(|(seed, failure)| println!("FAILED seed {seed}: {failure:.300}"));
    println!("{} seeds in {:.1?}, {} failed", sweep.seeds, began.elapsed(), sweep.failures.len());
    sweep.failures.is_empty()
}
