use sexton_core::Rule;
use sexton_core::crdt::Kind;
use sexton_sim::{Counts, Options, Temper, describe_failure, run};

/// Every seed that has ever failed: with more than plain writes, and without.
const FEATURE_REGRESSIONS: &[u64] = &[
    265, 340, 379, 617, 958, 1006, 1352, 2256, 2600, 4016, 10141, 17929, 32576, 33455, 43572, 52893, 58549,
    67106,
];
const REGRESSIONS: &[u64] = &[
    55, 177, 204, 864, 5856, 6194, 7685, 8207, 10081, 10817, 11199, 13709, 13900, 19119, 30606, 32970, 62883,
    69813, 84861,
];

fn pass(seeds: impl IntoIterator<Item = u64>, options: Options) -> Counts {
    let mut totals = Counts::new();
    for seed in seeds {
        let report = run(seed, options);
        assert!(report.outcome.is_ok(), "{options:?}\n{}", describe_failure(seed, options, 30));
        report.counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
    }
    totals
}

#[test]
fn the_promises_hold_and_the_rare_branches_are_reached() {
    let counts = pass(0..5000, Options::default());
    for branch in [
        "a stray's original arrived",
        "an absence was a stray",
        "behind a fence",
        "gave up on a sponsor",
        "history that the group lacks",
        "its own epoch was retired",
        "met a copy of its own disk",
        "refused a departed member's frame",
        "refused a timestamp below the floor",
        "refused an event behind the fence",
        "strays issued again",
        "strays set aside",
        "the sponsor lost the attempt",
        "a rejoin took several commits",
        "dropped old versions",
        "erased values checked",
        "forwarded a read at a snapshot",
        "quorum reads checked",
        "range deletes",
        "refused a put over the budget",
        "rejoined from condensed history",
        "snapshot reads checked",
    ] {
        assert!(counts.get(branch).is_some_and(|&count| count > 0), "never reached: {branch}");
    }
}

#[test]
fn seeds_that_once_failed_pass() {
    let plain = Options { plain: true, ..Options::default() };
    pass(REGRESSIONS.iter().copied(), plain);
    pass(FEATURE_REGRESSIONS.iter().copied(), Options::default());
    pass([261], Options { temper: Some(Temper::Churning), ..plain });
}

#[test]
fn a_seed_replays_exactly() {
    let traced = Options { trace: true, ..Options::default() };
    assert!((0..20).all(|seed| run(seed, traced).trace == run(seed, traced).trace));
}

/// Any causal order of delivery, with sweeps and retirements anywhere, against a model that keeps all.
#[test]
fn every_type_reads_as_the_model() {
    for kind in Kind::ALL {
        let counts = pass(
            0..100,
            Options { only: Some(kind), temper: Some(Temper::Steady), plain: true, ..Options::default() },
        );
        let has_tombstones = !matches!(
            kind,
            Kind::MaxRegister
                | Kind::MinRegister
                | Kind::GCounter
                | Kind::PnCounter
                | Kind::GSet
                | Kind::TwoPSet
        );
        assert_eq!(counts.contains_key("discarded tombstones"), has_tombstones, "{kind:?}");
        assert!(counts["reaped epochs"] > 0 && counts["writes acknowledged"] > 1000, "{kind:?}");
    }
}

/// Finds a seed that breaks a promise without the rule, and keeps them all with it.
fn is_needed(rule: Rule, temper: Temper) {
    let with = Options { temper: Some(temper), plain: true, ..Options::default() };
    let without = Options { without: Some(rule), ..with };
    let seed = (0..20_000).find(|&seed| run(seed, without).outcome.is_err()).expect("no seed needs the rule");
    println!("without {rule:?}: {}", describe_failure(seed, without, 0));
    pass([seed], with);
}

#[test]
fn a_report_must_be_caught_up_with() {
    is_needed(Rule::CaughtUp, Temper::Steady);
}

#[test]
fn a_report_must_have_the_same_view() {
    is_needed(Rule::SameView, Temper::Churning);
}

#[test]
fn events_must_come_from_members() {
    is_needed(Rule::MembersOnly, Temper::Churning);
}

#[test]
fn only_durable_events_may_be_shipped() {
    is_needed(Rule::DurableOnly, Temper::Churning);
}

#[test]
fn the_fence_is_needed() {
    is_needed(Rule::Fence, Temper::Copying);
}
