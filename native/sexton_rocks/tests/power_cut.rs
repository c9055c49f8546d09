use sexton_core::Error;
use sexton_core::storage::{Batch, Rows, Space, Storage};
use sexton_rocks::{Rocks, Tuning};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

const TUNING: Tuning = Tuning { memory: 64 << 20, compression: true };

fn put(rocks: &Rocks, key: u32, size: usize, sync: bool) {
    let mut batch = Batch::default();
    batch.put(Space::Cells, &key.to_be_bytes(), &vec![key as u8; size]);
    rocks.write(&batch, sync).unwrap();
}

fn keys(rocks: &Rocks) -> Vec<u32> {
    let (rows, _) = rocks.page(Space::Cells, &[], &[0xff], usize::MAX).unwrap();
    assert!(rows.iter().all(|(key, value)| value.last() == key.last()));
    rows.into_iter().map(|(key, _)| u32::from_be_bytes(key.try_into().unwrap())).collect()
}

fn log_length(dir: &Path) -> (String, u64) {
    let mut files = fs::read_dir(dir).unwrap().flatten();
    let log = files.find(|file| file.path().extension().is_some_and(|extension| extension == "log")).unwrap();
    (log.file_name().into_string().unwrap(), log.metadata().unwrap().len())
}

/// A copy of the open directory, with its log cut back to `length`.
fn after_power_cut(dir: &Path, length: u64) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(dir).unwrap().flatten() {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    File::options().write(true).open(copy.path().join(log_length(dir).0)).unwrap().set_len(length).unwrap();
    copy
}

#[test]
fn synced_writes_survive_the_loss_of_the_log_s_unsynced_end() {
    let dir = tempfile::tempdir().unwrap();
    let rocks = Rocks::open(dir.path(), TUNING).unwrap();
    // Several laps of the journal, with unsynced writes among them; then one that syncs the log itself.
    (0..600).for_each(|key| put(&rocks, key, 2000, key % 250 != 0));
    put(&rocks, 600, 100_000, true);
    let synced = log_length(dir.path()).1;
    (601..650).for_each(|key| put(&rocks, key, 100, true));
    for length in [synced, synced + 1, synced + 1000, log_length(dir.path()).1] {
        let copy = after_power_cut(dir.path(), length);
        let is_whole = length == log_length(dir.path()).1;
        assert_eq!(Rocks::open_read_only(copy.path(), TUNING).is_ok(), is_whole);
        assert_eq!(keys(&Rocks::open(copy.path(), TUNING).unwrap()), (0..650).collect::<Vec<_>>());
    }
}

#[test]
fn damage_is_a_torn_end_only_beyond_what_was_synced() {
    let dir = tempfile::tempdir().unwrap();
    let rocks = Rocks::open(dir.path(), TUNING).unwrap();
    (0..3).for_each(|key| put(&rocks, key, 100_000, true));
    let synced = log_length(dir.path()).1;
    (3..50).for_each(|key| put(&rocks, key, 1000, true));
    let with_hole = |at| {
        let (name, length) = log_length(dir.path());
        let copy = after_power_cut(dir.path(), length);
        File::options()
            .write(true)
            .open(copy.path().join(name))
            .unwrap()
            .write_all_at(&[0xee; 4096], at)
            .unwrap();
        Rocks::open(copy.path(), TUNING).map(|reopened| keys(&reopened))
    };
    assert_eq!(with_hole(synced + 5000), Ok((0..50).collect()));
    assert!(matches!(with_hole(synced - 5000), Err(Error::Corrupt(_))));
}
