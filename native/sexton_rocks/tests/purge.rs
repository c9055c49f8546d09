use sexton_core::Error;
use sexton_core::storage::{Batch, Purge, Rows, Space, Span, Storage};
use sexton_rocks::{Rocks, Tuning};
use std::fs;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TUNING: Tuning = Tuning { memory: 16 << 20, compression: false };
/// RocksDB stores a key as its difference from the one before, so the marker is well inside ours.
const MARKER: &[u8] = b"#forget-me-7f3a9c#";

fn open() -> (TempDir, Rocks) {
    let dir = tempfile::tempdir().unwrap();
    let rocks = Rocks::open(dir.path(), TUNING).unwrap();
    (dir, rocks)
}

fn write(rocks: &Rocks, change: impl FnOnce(&mut Batch)) {
    let mut batch = Batch::default();
    change(&mut batch);
    rocks.write(&batch, true).unwrap();
}

fn plain(number: u32) -> Vec<u8> {
    [&[1][..], &number.to_be_bytes()].concat()
}

/// Sorts just after `plain(number)`.
fn marked(number: u32) -> Vec<u8> {
    [&plain(number), MARKER].concat()
}

fn only(key: &[u8]) -> Span {
    Span { from: key.to_vec(), to: [key, &[0]].concat(), rows: 1 }
}

/// Rows 1 to `count`, in scattered order.
fn fill(rocks: &Rocks, count: u32) {
    let numbers: Vec<_> = (0..u64::from(count)).map(|step| (step * 7919 % u64::from(count)) as u32).collect();
    for chunk in numbers.chunks(1000) {
        write(rocks, |batch| chunk.iter().for_each(|n| batch.put(Space::Cells, &plain(n + 1), &[7; 120])));
    }
}

fn count(rocks: &Rocks) -> usize {
    rocks.page(Space::Cells, &[], &[0xff], usize::MAX).unwrap().0.len()
}

fn start(rocks: &Rocks, cells: impl IntoIterator<Item = Span>) -> Purge {
    let whole = [Space::Records, Space::History].map(|space| (space, Span::prefix(&[], 0)));
    rocks.purge(cells.into_iter().map(|span| (Space::Cells, span)).chain(whole).collect())
}

fn purge(rocks: &Rocks, cells: impl IntoIterator<Item = Span>) {
    assert_eq!(start(rocks, cells).wait(), &Ok(()));
}

/// The files that hold the marker, raw or in hex.
fn holders(dir: &Path) -> Vec<String> {
    let hex: String = MARKER.iter().map(|byte| format!("{byte:02x}")).collect();
    let needles = [MARKER.to_vec(), hex.to_uppercase().into(), hex.into()];
    let files = fs::read_dir(dir).unwrap().flatten().filter(|file| {
        let bytes = fs::read(file.path()).unwrap_or_default();
        needles
            .iter()
            .any(|needle| bytes.windows(needle.len()).any(|part| part[0] == needle[0] && part == needle))
    });
    files.map(|file| file.file_name().into_string().unwrap()).collect()
}

#[track_caller]
fn assert_held_by(dir: &Path, kinds: &[&str]) {
    let holders = holders(dir);
    assert!(kinds.iter().all(|kind| holders.iter().any(|name| name.contains(kind))), "{holders:?}");
    assert_eq!(holders.is_empty(), kinds.is_empty(), "{holders:?}");
}

#[test]
fn a_row_leaves_every_kind_of_file_wherever_it_sorts() {
    for number in [0, 500, 1000] {
        let ((dir, rocks), key) = (open(), marked(number));
        fill(&rocks, 1000);
        write(&rocks, |batch| batch.put(Space::Cells, &key, MARKER));
        purge(&rocks, [only(&key)]);
        assert_held_by(dir.path(), if number == 500 { &[".sst"] } else { &[".sst", "MANIFEST"] });
        write(&rocks, |_| ());
        write(&rocks, |batch| batch.delete(Space::Cells, &key));
        assert_held_by(dir.path(), &[".sst", ".log", "JOURNAL"]);
        purge(&rocks, [only(&key)]);
        assert_held_by(dir.path(), &[]);
        drop(rocks);
        assert_eq!(count(&Rocks::open(dir.path(), TUNING).unwrap()), 1000);
        assert_held_by(dir.path(), &[]);
    }
}

#[test]
fn overwritten_values_leave_whole_spaces() {
    let (dir, rocks) = open();
    for value in [MARKER, b"new"] {
        for space in [Space::Records, Space::History] {
            write(&rocks, |batch| batch.put(space, &plain(1), value));
        }
        purge(&rocks, []);
        assert_held_by(dir.path(), if value == MARKER { &[".sst"] } else { &[] });
    }
    assert_eq!(rocks.get(Space::History, &plain(1)), Ok(Some(b"new".into())));
}

/// With no other rows, RocksDB would only move the file that holds the delete.
#[test]
fn the_bounds_of_a_range_delete_leave_too() {
    let key = marked(500);
    let between = |from: &[u8], to: &[u8]| Span { from: from.into(), to: to.into(), rows: 0 };
    for (span, left) in
        [(only(&key), 1000), (between(&key, &plain(601)), 900), (between(&plain(1), &key), 500)]
    {
        for rows in [0, 1000] {
            let (dir, rocks) = open();
            fill(&rocks, rows);
            purge(&rocks, [Span::prefix(&[], 0)]);
            write(&rocks, |batch| batch.clear(Space::Cells, span.clone()));
            assert_held_by(dir.path(), &[".log"]);
            purge(&rocks, [only(&key)]);
            assert_held_by(dir.path(), &[]);
            assert_eq!(count(&rocks), left.min(rows as usize));
        }
    }
}

#[test]
fn thousands_of_spans_are_purged_among_writes() {
    let (dir, rocks) = open();
    let erased: Vec<_> = (0..3000).map(|step| marked(step * 33)).collect();
    write(&rocks, |batch| erased.iter().for_each(|key| batch.put(Space::Cells, key, MARKER)));
    fill(&rocks, 100_000);
    write(&rocks, |batch| erased.iter().for_each(|key| batch.clear(Space::Cells, only(key))));
    assert_held_by(dir.path(), &[".sst"]);
    let empty = (0..3000).map(|step| only(&[&[2][..], &plain(step)].concat()));
    let outcome = start(&rocks, erased.iter().map(|key| only(key)).chain(empty));
    while outcome.get().is_none() {
        fill(&rocks, 100);
    }
    assert_eq!(outcome.wait(), &Ok(()));
    assert_held_by(dir.path(), &[]);
    assert_eq!(count(&rocks), 100_000);
}

/// A store with one marked row in a table file, and what deletes that row and starts its purge.
fn with_marked_row() -> (TempDir, Rocks, fn(&Rocks) -> Purge) {
    let (dir, rocks) = open();
    write(&rocks, |batch| batch.put(Space::Cells, &marked(5), MARKER));
    purge(&rocks, []);
    (dir, rocks, |rocks| {
        write(rocks, |batch| batch.delete(Space::Cells, &marked(5)));
        start(rocks, [only(&marked(5))])
    })
}

#[track_caller]
fn assert_waits(outcome: &Purge) {
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(outcome.get(), None);
}

#[test]
fn it_waits_for_an_older_snapshot() {
    let (dir, rocks, erase) = with_marked_row();
    let snapshot = rocks.snapshot();
    let outcome = erase(&rocks);
    let _newer = rocks.snapshot();
    assert_waits(&outcome);
    assert_eq!(snapshot.get(Space::Cells, &marked(5)), Ok(Some(MARKER.into())));
    drop(snapshot);
    assert_eq!(outcome.wait(), &Ok(()));
    assert_held_by(dir.path(), &[]);
}

#[test]
fn it_waits_for_a_scan() {
    let (dir, rocks, erase) = with_marked_row();
    let (started, outcomes) = mpsc::channel();
    let scanned = rocks.scan_prefix(Space::Cells, &[], &mut |_, _| {
        let outcome = erase(&rocks);
        assert_waits(&outcome);
        assert_held_by(dir.path(), &[".sst"]);
        Ok(started.send(outcome).is_ok())
    });
    assert_eq!((scanned, outcomes.try_recv().unwrap().wait()), (Ok(()), &Ok(())));
    assert_held_by(dir.path(), &[]);
}

#[test]
fn what_a_crash_left_behind_goes_too() {
    let (dir, rocks) = open();
    drop(rocks);
    let leave = |name| fs::write(dir.path().join(name), MARKER).unwrap();
    ["000002.dbtmp", "OPTIONS-000003.dbtmp"].into_iter().for_each(leave);
    let rocks = Rocks::open(dir.path(), TUNING).unwrap();
    leave("MANIFEST-000002");
    purge(&rocks, []);
    assert_held_by(dir.path(), &[]);
}

#[test]
fn closing_ends_it() {
    let (_dir, rocks, erase) = with_marked_row();
    let _snapshot = rocks.snapshot();
    let outcomes = [erase(&rocks), erase(&rocks)];
    drop(rocks);
    assert!(outcomes.iter().all(|outcome| outcome.get() == Some(&Err(Error::Closed))));
}

#[test]
fn a_failed_compaction_is_an_error() {
    let (dir, rocks, erase) = with_marked_row();
    let table = dir.path().join(holders(dir.path()).into_iter().find(|name| name.ends_with(".sst")).unwrap());
    let mut bytes = fs::read(&table).unwrap();
    bytes[3] ^= 1;
    fs::write(&table, bytes).unwrap();
    assert!(erase(&rocks).wait().as_ref().is_err_and(Error::is_fault));
}

#[test]
#[ignore = "prints timings"]
fn one_key_among_a_million() {
    let dir = tempfile::tempdir().unwrap();
    let rocks = Rocks::open(dir.path(), Tuning { memory: 256 << 20, compression: false }).unwrap();
    for number in [400_000, 700_000] {
        write(&rocks, |batch| batch.put(Space::Cells, &marked(number), MARKER));
        fill(&rocks, 1_000_000);
        write(&rocks, |batch| batch.clear(Space::Cells, only(&marked(number))));
        let (began, outcome, mut waits) =
            (Instant::now(), start(&rocks, [only(&marked(number))]), Vec::new());
        while outcome.get().is_none() {
            let (before, key) = (Instant::now(), plain(waits.len() as u32 * 7919 % 1_000_000));
            write(&rocks, |batch| batch.put(Space::Cells, &key, &[7; 120]));
            waits.push(before.elapsed());
        }
        waits.sort();
        println!(
            "{:?}; write p99 {:?}, worst {:?}",
            began.elapsed(),
            waits[waits.len() * 99 / 100],
            waits.last()
        );
        assert_eq!(outcome.wait(), &Ok(()));
        assert_held_by(dir.path(), &[]);
    }
}
