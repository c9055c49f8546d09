//! The quick form of each target: the same blind mutations on every run.

use fastrand::Rng;
use sexton_fuzz::{Fuzzer, Target};
use std::panic::{AssertUnwindSafe, catch_unwind};

const TRIALS: usize = 4000;

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=bytes.len());
    let end = (at + random.usize(..12)).min(bytes.len());
    match random.u32(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        // A length or a count, as large as its encoding allows.
        3 => drop(bytes.splice(at..end.min(at + 1), vec![0xff; random.usize(1..10)].into_iter().chain([1]))),
        4 => bytes[at..end].fill([0, 0xff][random.usize(..2)]),
        5 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = random.u8(..16)),
        _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
    }
}

fn fuzz(target: Target) {
    let (fuzzer, mut random) = (Fuzzer::new(target), Rng::with_seed(1));
    let originals = fuzzer.originals();
    assert!(originals.len() >= 50, "only {} scenes", originals.len());
    for original in originals.iter().cycle().take(TRIALS) {
        let (scene, mut bytes) = (&original[..2], original[2..].to_vec());
        (0..random.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
        let input = [scene, &bytes].concat();
        assert!(
            catch_unwind(AssertUnwindSafe(|| fuzzer.run(&input))).is_ok(),
            "{target:?} failed on {input:?}"
        );
    }
}

#[test]
fn frames() {
    fuzz(Target::Frame);
}

#[test]
fn events() {
    fuzz(Target::Event);
}

#[test]
fn snapshots() {
    fuzz(Target::Snapshot);
}

#[test]
fn rows() {
    fuzz(Target::Row);
}
