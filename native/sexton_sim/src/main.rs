//! `sexton_sim SEED` replays one seed with its whole trace. `sexton_sim FIRST COUNT` runs many.

use sexton_sim::{Counts, Options, describe_failure, run};
use std::process::ExitCode;

const TRACE_LINES: usize = 30;
const MOST_FAILURES: usize = 10;

fn main() -> ExitCode {
    let arguments: Result<Vec<u64>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let passed = match arguments.as_deref() {
        Ok(&[seed]) => {
            println!("{}", describe_failure(seed, Options::default(), usize::MAX));
            run(seed, Options::default()).outcome.is_ok()
        }
        Ok(&[first, count]) => run_many(first..first.saturating_add(count)),
        _ => {
            eprintln!("usage: sexton_sim SEED | sexton_sim FIRST COUNT");
            false
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_many(seeds: std::ops::Range<u64>) -> bool {
    let (mut totals, mut passed, mut failed) = (Counts::new(), 0, 0);
    for seed in seeds {
        let report = run(seed, Options::default());
        report.counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
        if report.outcome.is_ok() {
            passed += 1;
            continue;
        }
        println!("{}\n", describe_failure(seed, Options::default(), TRACE_LINES));
        failed += 1;
        if failed == MOST_FAILURES {
            break;
        }
    }
    totals.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    println!("{passed} passed, {failed} failed");
    failed == 0
}
