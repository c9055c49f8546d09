//! A cluster of the replicas that ship, on a simulated clock, disk and network. One seed picks the
//! cluster, the workload and the faults, and replays them exactly.

mod checks;
mod cluster;
mod disk;
mod expectations;
mod faults;
mod features;
mod healing;
mod network;
mod oracle;
mod reel;
mod workload;

pub use cluster::{Cluster, Counts, Outcome, Violation, address};
pub use faults::Temper;
pub use network::Parcel;
pub use reel::Reel;
pub use workload::one_write;

use sexton_core::Rule;
use sexton_core::crdt::Kind;

/// What a run may be asked to do differently from what its seed would pick.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub without: Option<Rule>,
    pub only: Option<Kind>,
    pub temper: Option<Temper>,
    /// Leaves out everything but plain writes.
    pub plain: bool,
    pub trace: bool,
    pub record: bool,
}

pub struct Report {
    pub outcome: Outcome,
    /// Steps, faults and rare branches.
    pub counts: Counts,
    pub trace: Vec<String>,
    pub reels: Vec<Reel>,
}

/// Runs one seed: faults and writes, then healing.
pub fn run(seed: u64, options: Options) -> Report {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut plan = faults::Plan::new(&mut random, options);
    let mut cluster = Cluster::new(random.u64(..), plan.founders, plan.spares, options);
    let mut workload =
        workload::Workload::new(&mut random, options.only, features::Features::new(seed, options.plain));
    let outcome = plan.play(&mut cluster, &mut workload).and_then(|()| healing::heal(&mut cluster));
    Report {
        outcome,
        counts: cluster.counts,
        trace: cluster.trace.unwrap_or_default(),
        reels: cluster.reels.unwrap_or_default(),
    }
}

/// Runs a failing seed again, and says what went wrong and what led up to it.
pub fn describe_failure(seed: u64, options: Options, lines: usize) -> String {
    let Report { outcome, trace, .. } = run(seed, Options { trace: true, ..options });
    let recent = trace[trace.len().saturating_sub(lines)..].join("\n");
    let verdict = outcome.err().map_or("passed".into(), |Violation(what)| what);
    format!("{recent}\nseed {seed}: {verdict}\nreplay: cargo run --release -p sexton_sim -- {seed}")
}
