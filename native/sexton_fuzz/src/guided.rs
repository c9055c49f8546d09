//! One target under libFuzzer, which `scripts/fuzz` builds and runs.
#![no_main]

use sexton_fuzz::{Fuzzer, Target};
use std::sync::LazyLock;

static FUZZER: LazyLock<Fuzzer> = LazyLock::new(|| {
    Fuzzer::new(match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("frame") => Target::Frame,
        Ok("event") => Target::Event,
        Ok("snapshot") => Target::Snapshot,
        Ok("row") => Target::Row,
        _ => panic!("FUZZ_TARGET must be frame, event, snapshot or row"),
    })
});

fn seed_corpus() {
    let originals = FUZZER.originals();
    if let Some(corpus) = std::env::var_os("FUZZ_CORPUS").map(std::path::PathBuf::from) {
        for (number, input) in originals.iter().enumerate() {
            std::fs::write(corpus.join(format!("scene-{number}")), input).expect("the corpus is writable");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |input: &[u8]| FUZZER.run(input));
