//! Sexton's [`Storage`] on RocksDB: one column family for each space.

mod damage;
mod directory;
mod janitor;
mod journal;
mod manifest;
mod purge;
mod raw;
mod tuning;

pub use directory::{create, destroy};
pub use tuning::Tuning;

use janitor::Janitor;
use journal::Journal;
use parking_lot::Mutex;
use purge::Purger;
use rocksdb::perf::{PerfStatsLevel, set_perf_stats};
use rocksdb::{ColumnFamily, DB, ErrorKind, FlushOptions, ReadOptions, Snapshot, WriteBatch};
use sexton_core::storage::{Batch, Purge, Rows, Space, Span, Storage, Visit};
use sexton_core::{Error, Result};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

const FAMILIES: [&str; Space::COUNT] =
    ["default", "cells", "tombstones", "history", "versions", "expiries", "condensed"];

fn family(db: &DB, space: Space) -> &ColumnFamily {
    db.cf_handle(FAMILIES[space as usize]).expect("every family is opened")
}

fn property(db: &DB, space: Space, name: &str) -> u64 {
    db.property_int_value_cf(family(db, space), name).ok().flatten().unwrap_or(0)
}

/// A log file goes only once every family in it is flushed.
fn flush(db: &DB) -> Result<()> {
    db.flush_cfs_opt(&Space::ALL.map(|space| family(db, space)), &FlushOptions::default()).map_err(fault)
}

fn fault(error: rocksdb::Error) -> Error {
    match error.kind() {
        ErrorKind::Corruption => Error::Corrupt(error.into_string()),
        // RocksDB has no code for a lock that is held.
        ErrorKind::IOError if error.as_ref().contains("/LOCK: ") && is_contention(error.as_ref()) => {
            Error::DirInUse
        }
        _ => Error::Storage(error.into_string()),
    }
}

fn is_contention(message: &str) -> bool {
    message.contains("While lock file") || message.contains("lock hold by")
}

pub struct Rocks {
    db: Arc<DB>,
    /// `None` when read-only.
    writer: Option<Writer>,
    _claim: Option<File>,
}

struct Writer {
    journal: Arc<Mutex<Journal>>,
    janitor: Janitor,
    purger: Purger,
    _alone: File,
}

impl Rocks {
    /// Opens the directory, and creates it if it is missing.
    pub fn open(dir: &Path, tuning: Tuning) -> Result<Self> {
        let dir = directory::prepare(dir)?;
        Self::open_prepared(&dir, tuning, Some(directory::claim(&dir, File::try_lock_shared)?))
    }

    /// The same, for Bondy's cells. RocksDB's lock is enough, since they are never opened read-only.
    pub fn open_projection(dir: &Path, tuning: Tuning) -> Result<Self> {
        Self::open_prepared(&directory::prepare_projection(dir)?, tuning, None)
    }

    fn open_prepared(dir: &Path, tuning: Tuning, _claim: Option<File>) -> Result<Self> {
        let _alone = directory::claim_for_writing(dir)?;
        // Opening for writing discards whatever RocksDB cannot account for, so damage is looked for first.
        let families = if directory::is_new(dir) { Vec::new() } else { damage::inspect(dir, tuning)?.1 };
        directory::remove_drafts(dir)?;
        // A newer release may have added families. They are opened so that its format can be named.
        let others = families.into_iter().filter(|name| !FAMILIES.contains(&name.as_str()));
        let families = tuning.families(FAMILIES.map(String::from).into_iter().chain(others));
        let (mut options, brake) = (tuning.database(), raw::Brake::default());
        brake.fit(&mut options);
        let db = Arc::new(DB::open_cf_descriptors(&options, dir, families).map_err(fault)?);
        brake.connect(&db);
        let journal = Arc::new(Mutex::new(Journal::open(&db, damage::unapplied(&db)?)?));
        let janitor = Janitor::start(db.clone(), journal.clone())?;
        let purger = Purger::start(db.clone(), journal.clone())?;
        Ok(Self { db, writer: Some(Writer { journal, janitor, purger, _alone }), _claim })
    }

    /// Changes no file.
    pub fn open_read_only(dir: &Path, tuning: Tuning) -> Result<Self> {
        Self::open_without(dir, tuning, 0)
    }

    /// The same, to serve reads after a failed write, which the disk may have left in the journal.
    pub fn open_after_fault(dir: &Path, tuning: Tuning) -> Result<Self> {
        Self::open_without(dir, tuning, 1)
    }

    fn open_without(dir: &Path, tuning: Tuning, refused_batches: usize) -> Result<Self> {
        let dir = directory::existing(dir)?;
        let _claim = Some(directory::claim(&dir, File::try_lock_shared)?);
        let found = damage::inspect(&dir, tuning);
        // Files that are being written may look damaged.
        let (db, _) = found.or_else(|error| directory::claim_for_writing(&dir).and(Err(error)))?;
        if !FAMILIES.iter().all(|name| db.cf_handle(name).is_some()) {
            return Err(Error::NotADatabase);
        }
        if damage::unapplied(&db)?.len() > refused_batches {
            let dir = dir.display();
            let remedy = "open it for writing, and close it";
            return Err(Error::Storage(format!("{dir} is in use or was not closed; {remedy}")));
        }
        Ok(Self { db: Arc::new(db), writer: None, _claim })
    }
}

impl Drop for Rocks {
    fn drop(&mut self) {
        if let Some(Writer { journal, janitor, purger, _alone }) = self.writer.take() {
            purger.interrupt();
            raw::stop_manual_compactions(&self.db);
            let emptied = journal.lock().empty(&self.db);
            // With nothing to replay, the next open is quick. If this fails the log still has it all.
            _ = flush(&self.db);
            self.db.cancel_all_background_work(true);
            janitor.stop();
            purger.stop();
            _ = emptied.and_then(|()| journal::witness_manifest(&journal, &self.db));
        }
    }
}

/// Otherwise RocksDB counts, on this thread, every comparison of two keys.
fn stop_counting() {
    set_perf_stats(PerfStatsLevel::Disable);
}

fn scan(db: &DB, mut options: ReadOptions, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
    if from >= to {
        return Ok(());
    }
    stop_counting();
    options.set_iterate_upper_bound(to);
    let mut rows = db.raw_iterator_cf_opt(family(db, space), options);
    rows.seek(from);
    while let Some((key, value)) = rows.item()
        && visit(key, value)?
    {
        rows.next();
    }
    rows.status().map_err(fault)
}

impl Rows for Rocks {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        stop_counting();
        self.db.get_cf(family(&self.db, space), key).map_err(fault)
    }

    fn scan(&self, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        scan(&self.db, ReadOptions::default(), space, from, to, visit)
    }
}

impl Storage for Rocks {
    fn write(&self, batch: &Batch, sync: bool) -> Result<()> {
        let Writer { journal, janitor, .. } = self.writer.as_ref().ok_or(Error::ReadOnly)?;
        let (mut rows, mut deleted) = (WriteBatch::with_capacity_bytes(batch.bytes()), [0; Space::COUNT]);
        for (space, deleted) in Space::ALL.into_iter().zip(&mut deleted) {
            let (family, changes) = (family(&self.db, space), batch.changes(space));
            for span in &changes.cleared {
                rows.delete_range_cf(family, &span.from, &span.to);
                *deleted += span.rows.clamp(1, u32::MAX.into());
            }
            for (key, value) in changes.sorted() {
                match value {
                    Some(value) => rows.put_cf(family, key, value),
                    None => rows.delete_cf(family, key),
                }
                *deleted += u64::from(value.is_none());
            }
        }
        stop_counting();
        journal.lock().write(&self.db, rows, sync)?;
        janitor.note(batch, deleted);
        Ok(())
    }

    fn snapshot(&self) -> Box<dyn Rows> {
        Box::new(Frozen::new(self.db.clone(), |db| db.snapshot()))
    }

    fn purge(&self, spans: Vec<(Space, Span)>) -> Purge {
        match &self.writer {
            Some(writer) => writer.purger.ask(spans, self.db.latest_sequence_number()),
            None => Arc::new(Err(Error::ReadOnly).into()),
        }
    }

    fn disk_bytes(&self) -> u64 {
        directory::bytes(self.db.path())
    }
}

self_cell::self_cell!(
    struct Frozen {
        owner: Arc<DB>,
        #[covariant]
        dependent: Snapshot,
    }
);

impl Rows for Frozen {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.borrow_dependent().get_cf(family(self.borrow_owner(), space), key).map_err(fault)
    }

    fn scan(&self, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_snapshot(self.borrow_dependent());
        options.fill_cache(false);
        scan(self.borrow_owner(), options, space, from, to, visit)
    }
}
