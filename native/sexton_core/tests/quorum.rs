//! The planner against brute force: every quorum of seeded random clusters is read, before and after.

use fastrand::Rng;
use sexton_core::quorum::{Cluster, Member, Rank, Version, decide, pinned};
use std::collections::BTreeSet;

const CLUSTERS: u64 = 100_000;
const KEYS: [u8; 3] = *b"xyz";

type Counts = [u64; 5];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Write {
    key: u8,
    deleted: bool,
    origin: usize,
    seen: Counts,
}

impl Version for Write {
    type Id = usize;

    fn key(&self) -> &[u8] {
        std::slice::from_ref(&self.key)
    }

    fn value_bytes(&self) -> usize {
        if self.deleted { 0 } else { 7 }
    }

    fn rank(&self) -> Rank<usize> {
        let (sum, origin, seq) = self.order();
        Rank { sum: sum.into(), origin, seq }
    }

    fn vector(&self) -> impl Iterator<Item = (usize, u64)> {
        entries(self.seen)
    }
}

impl Write {
    fn order(&self) -> (u64, usize, u64) {
        (self.seen.iter().sum(), self.origin, self.seen[self.origin])
    }

    fn within(&self, frontier: &Counts) -> bool {
        self.seen.iter().zip(frontier).all(|(count, limit)| count <= limit)
    }
}

fn entries(counts: Counts) -> impl Iterator<Item = (usize, u64)> {
    counts.into_iter().enumerate()
}

/// Writers hear from each other only now and then, so many writes are concurrent.
fn history(random: &mut Rng, writers: usize) -> Vec<Write> {
    let mut clocks = [Counts::default(); 5];
    let length = random.usize(1..=12);
    let write = |_| {
        let (origin, peer) = (random.usize(..writers), random.usize(..writers));
        if random.bool() {
            clocks[origin] = std::array::from_fn(|id| clocks[origin][id].max(clocks[peer][id]));
        }
        clocks[origin][origin] += 1;
        Write {
            key: KEYS[random.usize(..KEYS.len())],
            deleted: random.u8(..4) == 0,
            origin,
            seen: clocks[origin],
        }
    };
    (0..length).map(write).collect()
}

struct Case {
    seed: u64,
    pins: Vec<Counts>,
    before: Cluster<Write>,
    after: Cluster<Write>,
}

fn cases() -> impl Iterator<Item = Case> {
    (0..CLUSTERS).map(|seed| {
        let random = &mut Rng::with_seed(seed);
        let (size, density) = (random.usize(3..=5), random.u8(3..=10));
        let writes = history(random, size);
        let frontier = |random: &mut Rng| writes[random.usize(..writes.len())].seen;
        let pins = Vec::from_iter((0..random.usize(..3)).map(|_| frontier(random)));
        let members = Vec::from_iter((0..size).map(|id| {
            let mut versions = Vec::from_iter(writes.iter().copied().filter(|_| random.u8(..10) < density));
            random.shuffle(&mut versions);
            Member { id, up: random.u8(..5) > 0, vector: entries(frontier(random)).collect(), versions }
        }));
        let vectors = pins.iter().map(|&pin| entries(pin).collect()).collect();
        let before = Cluster { r: random.usize(2..=3), pins: vectors, budget: None, members };
        let mut after = before.clone();
        after.reclaim(&Vec::from_iter(before.plan().reclaimed.into_iter().copied()));
        Case { seed, pins, before, after }
    })
}

fn up(cluster: &Cluster<Write>) -> Vec<usize> {
    cluster.members.iter().filter(|member| member.up).map(|member| member.id).collect()
}

fn quorums(cluster: &Cluster<Write>) -> Vec<Vec<usize>> {
    let up = up(cluster);
    let subset = |bits: u32| (0..up.len()).filter(|bit| bits >> bit & 1 == 1).map(|bit| up[bit]).collect();
    (0..1u32 << up.len()).filter(|bits| bits.count_ones() as usize == cluster.r).map(subset).collect()
}

fn held(cluster: &Cluster<Write>, ids: &[usize], key: u8) -> impl Iterator<Item = Write> {
    ids.iter().flat_map(|&id| &cluster.members[id].versions).copied().filter(move |write| write.key == key)
}

fn read(cluster: &Cluster<Write>, ids: &[usize], key: u8) -> Option<Write> {
    held(cluster, ids, key).max_by_key(Write::order)
}

fn every_read(cluster: &Cluster<Write>) -> Vec<[Option<Write>; 3]> {
    quorums(cluster).iter().map(|quorum| KEYS.map(|key| read(cluster, quorum, key))).collect()
}

/// The newest version of each key among these members, and the newest under each pin.
fn essential(cluster: &Cluster<Write>, ids: &[usize], pins: &[Counts]) -> Vec<Write> {
    let newest =
        |pin, key| held(cluster, ids, key).filter(|write| write.within(pin)).max_by_key(Write::order);
    pins.iter().chain([&[u64::MAX; 5]]).flat_map(|pin| KEYS.map(|key| newest(pin, key))).flatten().collect()
}

/// The quorums that hold nothing newer than a version.
fn exposing(cluster: &Cluster<Write>, write: &Write) -> Vec<Vec<usize>> {
    let mut quorums = quorums(cluster);
    quorums.retain(|quorum| held(cluster, quorum, write.key).all(|other| other.order() <= write.order()));
    quorums
}

#[test]
fn no_read_changes_and_a_second_pass_takes_nothing() {
    let mut changed = 0;
    for Case { seed, before, after, .. } in cases() {
        assert_eq!(every_read(&before), every_read(&after), "seed {seed}");
        let (first, second) = (before.plan(), after.plan());
        assert!(second.reclaimed.is_empty(), "seed {seed}");
        assert_eq!((first.retained, first.blocked_by), (second.retained, second.blocked_by), "seed {seed}");
        changed += u64::from(!first.reclaimed.is_empty());
    }
    assert!(changed > CLUSTERS / 4, "only {changed} plans took anything");
}

#[test]
fn exactly_the_newest_the_pinned_and_the_exposed_versions_stay() {
    let mut saved_by_a_pin = 0;
    for Case { seed, pins, before, after } in cases() {
        let essential = essential(&before, &up(&before), &pins);
        let no_quorum = quorums(&before).is_empty();
        for (was, is) in before.members.iter().zip(&after.members) {
            let mut expected = was.versions.clone();
            expected.retain(|write| {
                let needed = !was.up || no_quorum || !exposing(&after, write).is_empty();
                saved_by_a_pin += u64::from(!needed && essential.contains(write));
                needed || essential.contains(write)
            });
            assert_eq!(expected, is.versions, "seed {seed}");
        }
    }
    assert!(saved_by_a_pin > CLUSTERS / 10, "pins saved only {saved_by_a_pin} copies");
}

#[test]
fn blockers_are_the_quorums_that_expose_a_superseded_version() {
    let mut blocked = 0;
    for Case { seed, before, .. } in cases() {
        let (plan, up) = (before.plan(), up(&before));
        let blockers = |key| {
            let newest = read(&before, &up, key)?;
            let superseded = held(&before, &up, key).filter(|write| *write != newest);
            let ids = BTreeSet::from_iter(superseded.flat_map(|write| exposing(&before, &write)).flatten());
            (!ids.is_empty()).then(|| (newest, Vec::from_iter(ids)))
        };
        let expected = Vec::from_iter(KEYS.into_iter().filter_map(blockers));
        let named = Vec::from_iter(plan.blocked_by.into_iter().map(|(newest, ids)| (*newest, ids)));
        assert_eq!(expected, named, "seed {seed}");
        assert_eq!(plan.lagging, expected.iter().flat_map(|(_, ids)| ids).copied().collect(), "seed {seed}");
        assert_eq!(plan.no_quorum, quorums(&before).is_empty(), "seed {seed}");
        assert_eq!(plan.is_unsafe, plan.no_quorum || !expected.is_empty(), "seed {seed}");
        blocked += u64::from(!expected.is_empty());
    }
    assert!(blocked > CLUSTERS / 10, "only {blocked} plans were blocked");
}

#[test]
fn recovery_moves_only_what_is_essential_and_hides_the_compaction() {
    let (mut sent, mut pushed) = (0, 0);
    for Case { seed, pins, mut before, mut after } in cases() {
        let Some(id) = before.members.iter().position(|member| !member.up) else { continue };
        let everyone = [up(&before), vec![id]].concat();
        let needed = essential(&before, &everyone, &pins);
        let recovery = after.recovery(id).unwrap();
        for write in recovery.send.iter().chain(&recovery.push) {
            assert!(needed.contains(write), "seed {seed}");
        }
        after.recover(&recovery);
        assert!(needed.iter().all(|write| after.members[id].versions.contains(write)), "seed {seed}");
        for (was, is) in before.members.iter().zip(&after.members) {
            assert!(was.id == id || was.vector == is.vector, "seed {seed}");
            assert!(!is.up || after.members[id].vector.covers(was.vector.entries()), "seed {seed}");
        }
        before.recover(&before.recovery(id).unwrap());
        assert_eq!(every_read(&before), every_read(&after), "seed {seed}");
        sent += recovery.send.len();
        pushed += recovery.push.len();
    }
    assert!(sent.min(pushed) > 1000, "sent {sent}, pushed {pushed}");
}

#[test]
fn the_order_is_total_transitive_and_causal() {
    for seed in 0..2000 {
        let writes = history(&mut Rng::with_seed(seed), 5);
        for (a, b) in writes.iter().flat_map(|a| writes.iter().map(move |b| (a, b))) {
            assert_eq!(a == b, a.rank().cmp(&b.rank()).is_eq(), "seed {seed}");
            assert_eq!(a.rank() < b.rank(), b.rank() > a.rank(), "seed {seed}");
            assert!(!a.within(&b.seen) || a.rank() <= b.rank(), "seed {seed}");
            for c in writes.iter().filter(|c| a.rank() < b.rank() && b.rank() < c.rank()) {
                assert!(a.rank() < c.rank(), "seed {seed}");
            }
        }
    }
}

#[test]
fn the_rule_takes_any_stamps_and_any_number_of_members() {
    let versions = [(40, 0..98), (30, 0..99), (20, 0..100), (10, 0..100)];
    let pinned = pinned(&versions, [15, 5], |pin, (time, _)| time <= pin);
    let verdict = decide(&versions, |(_, holders)| holders.clone(), pinned, 100, 2);
    assert_eq!(verdict.keep, [true, true, false, true]);
    assert_eq!((verdict.is_unsafe, verdict.blockers), (true, vec![98, 99]));
}
