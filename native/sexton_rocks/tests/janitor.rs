use sexton_core::storage::{Batch, Space, Span, Storage};
use sexton_rocks::{Rocks, Tuning};
use std::path::Path;
use std::time::{Duration, Instant};

const TUNING: Tuning = Tuning { memory: 64 << 20, compression: false };

fn each_key(rocks: &Rocks, change: impl Fn(&mut Batch, Space, Vec<u8>)) {
    let mut batch = Batch::default();
    for &space in Space::GENERATIONAL {
        (0..100_u32).for_each(|key| change(&mut batch, space, key.to_be_bytes().into()));
    }
    rocks.write(&batch, true).unwrap();
}

/// With a megabyte in a table file in each space.
fn filled(dir: &Path) -> Rocks {
    each_key(&Rocks::open(dir, TUNING).unwrap(), |batch, space, key| {
        batch.put(space, &key, &vec![1; 10_000])
    });
    let rocks = Rocks::open(dir, TUNING).unwrap();
    assert!(rocks.disk_bytes() > 6_000_000);
    rocks
}

#[track_caller]
fn assert_shrinks(rocks: &Rocks) {
    let began = Instant::now();
    while rocks.disk_bytes() > 900_000 {
        assert!(began.elapsed() < Duration::from_secs(60), "{} bytes are left", rocks.disk_bytes());
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn every_space_shrinks_unasked() {
    let changes: [fn(&mut Batch, Space, Vec<u8>); 3] = [
        |batch, space, key| batch.delete(space, &key),
        |batch, space, key| batch.clear(space, Span::prefix(&key, 1)),
        |batch, space, key| batch.put(space, &key, &[2]),
    ];
    for change in changes {
        let dir = tempfile::tempdir().unwrap();
        let rocks = filled(dir.path());
        each_key(&rocks, change);
        assert_shrinks(&rocks);
    }
}

#[test]
fn overwrites_from_before_a_restart_count() {
    let dir = tempfile::tempdir().unwrap();
    each_key(&filled(dir.path()), |batch, space, key| batch.put(space, &key, &[2]));
    assert_shrinks(&Rocks::open(dir.path(), TUNING).unwrap());
}

#[test]
fn new_rows_cause_no_rewrite() {
    let dir = tempfile::tempdir().unwrap();
    let rocks = filled(dir.path());
    let files = std::fs::read_dir(dir.path()).unwrap().flatten().map(|entry| entry.path());
    let tables: Vec<_> = files.filter(|path| path.extension().is_some_and(|kind| kind == "sst")).collect();
    each_key(&rocks, |batch, space, key| batch.put(space, &[key, vec![0]].concat(), &[2]));
    std::thread::sleep(Duration::from_secs(4));
    assert!(tables.len() >= 6 && tables.iter().all(|table| table.exists()));
}
