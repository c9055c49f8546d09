//! Each file of a store is damaged in each way. The store then either reads whole, or names that file.

use sexton_core::storage::{Batch, OwnedRows, Rows, Space, Span, Storage};
use sexton_core::{Error, Result};
use sexton_rocks::{Rocks, Tuning};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const TUNING: Tuning = Tuning { memory: 3 << 20, compression: true };
const SPACES: [Space; 3] = [Space::Records, Space::Cells, Space::History];

type Files = BTreeMap<String, Vec<u8>>;

fn files(dir: &Path) -> Files {
    let file =
        |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, fs::read(entry.path()).ok()?));
    fs::read_dir(dir).unwrap().flatten().filter_map(file).collect()
}

/// As a killed process would leave them, once the background work has settled.
fn files_at_rest(dir: &Path) -> Files {
    loop {
        let before = files(dir);
        std::thread::sleep(std::time::Duration::from_millis(1500));
        if files(dir) == before {
            return before;
        }
    }
}

fn write(rocks: &Rocks, round: u32, size: usize) {
    let (mut batch, mut random) = (Batch::default(), fastrand::Rng::with_seed(round.into()));
    batch.put(Space::Records, &[1], &round.to_be_bytes());
    batch.clear(Space::History, Span::prefix(&round.wrapping_sub(9).to_be_bytes(), 0));
    batch.put(Space::History, &round.to_be_bytes(), &[1; 20]);
    batch.put(
        Space::Cells,
        &[random.u8(..100)],
        &std::iter::repeat_with(|| random.u8(..)).take(size).collect::<Vec<_>>(),
    );
    rocks.write(&batch, true).unwrap();
}

fn rows(rocks: &Rocks) -> Result<Vec<OwnedRows>> {
    let scanned = SPACES.map(|space| Ok(rocks.page(space, &[], &[0xff], usize::MAX)?.0));
    let fetched = (0..100).map(|key| Ok((vec![key], rocks.get(Space::Cells, &[key])?.unwrap_or_default())));
    scanned.into_iter().chain([fetched.collect()]).collect()
}

/// `None` stands for a missing file. A long run tries many more places.
fn damaged_forms(bytes: &[u8]) -> Vec<(String, Option<Vec<u8>>)> {
    let (count, length) = (if std::env::var_os("SOAK").is_some() { 150 } else { 3 }, bytes.len());
    let mut random = fastrand::Rng::with_seed(length as u64);
    // The ends of files hold what is easiest to lose unnoticed.
    let near_end = (0..count).map(|step| length.saturating_sub(1 + step * 900 / count));
    let mut places: Vec<_> = (0..count).map(|_| random.usize(..=length)).chain(near_end).chain([0]).collect();
    places.retain(|&at| at < length);
    places.sort();
    places.dedup();
    let forms = places.into_iter().flat_map(|at| {
        let mut flipped = bytes.to_vec();
        flipped[at] ^= 1 << random.u8(..8);
        [(format!("flipped at {at}"), Some(flipped)), (format!("cut at {at}"), Some(bytes[..at].to_vec()))]
    });
    forms.chain([("missing".into(), None)]).collect()
}

/// Returns the names of the files whose damage was reported.
fn try_all_damage(whole: &Files, expected: &[OwnedRows]) -> Vec<String> {
    let (mut reported, mut faults) = (Vec::new(), Vec::new());
    let is_read = |name: &&String| !name.starts_with("LOG") && !name.starts_with("OPTIONS");
    for name in whole.keys().filter(is_read) {
        for (how, form) in damaged_forms(&whole[name]) {
            let (dir, mut damaged) = (tempfile::tempdir().unwrap(), whole.clone());
            let named = if form.is_none() && name.ends_with(".log") { ".log file is missing" } else { name };
            match form {
                Some(bytes) => damaged.insert(name.clone(), bytes),
                None => damaged.remove(name),
            };
            damaged.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
            let opened = Rocks::open(dir.path(), TUNING);
            assert!(
                opened.is_ok() || files(dir.path()) == damaged,
                "{name} {how}: a refused open changed files"
            );
            match opened.and_then(|rocks| rows(&rocks)) {
                Ok(rows) if rows == expected => {}
                Err(Error::Corrupt(text)) if text.contains(named) => reported.push(name.clone()),
                other => faults.push(format!("{name} {how}: {:?}", other.map(|_| "wrong rows"))),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    reported
}

#[track_caller]
fn assert_among(names: &[String], kinds: &[&str]) {
    assert!(kinds.iter().all(|kind| names.iter().any(|name| name.contains(kind))), "{names:?}");
}

/// With table files at several levels, and rows in more than one log.
fn filled(dir: &Path) -> Rocks {
    let rocks = Rocks::open(dir, TUNING).unwrap();
    (0..50).for_each(|round| write(&rocks, round, 300));
    assert_eq!(rocks.purge(vec![(Space::Cells, Span::prefix(&[], 0))]).wait(), &Ok(()));
    (50..70).for_each(|round| write(&rocks, round, 40_000));
    (70..90).for_each(|round| write(&rocks, round, 300));
    rocks
}

#[test]
fn after_a_clean_close() {
    let dir = tempfile::tempdir().unwrap();
    let expected = rows(&filled(dir.path())).unwrap();
    assert_among(&try_all_damage(&files(dir.path()), &expected), &[".sst", "MANIFEST", "CURRENT", "JOURNAL"]);
}

#[test]
fn after_a_kill() {
    let dir = tempfile::tempdir().unwrap();
    let rocks = filled(dir.path());
    let reported = try_all_damage(&files_at_rest(dir.path()), &rows(&rocks).unwrap());
    assert_among(&reported, &[".sst", ".log", "MANIFEST", "CURRENT", "JOURNAL"]);
}
