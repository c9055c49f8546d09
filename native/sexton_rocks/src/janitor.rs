//! Sees to it that deleted rows leave the disk. Left alone, an idle RocksDB keeps them for weeks.

use crate::journal::{self, Journal};
use crate::{family, flush, property};
use crossbeam::channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB};
use sexton_core::storage::{Batch, Space};
use sexton_core::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A store is quiet when a whole tick passes without a write.
const TICK: Duration = Duration::from_secs(1);
/// Less than this is not worth a flush or a prompt compaction.
const TRIFLE: u64 = 256 << 10;
/// The least time between compactions of a space that is being written.
const BUSY_REST: Duration = Duration::from_secs(30);
/// The bounds of the wait before a few deleted rows, which may be large, are compacted.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(24 * 3600));

#[derive(Default)]
struct Tally {
    writes: AtomicU64,
    deleted: [AtomicU64; Space::COUNT],
}

pub struct Janitor {
    tally: Arc<Tally>,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Janitor {
    pub fn start(db: Arc<DB>, journal: Arc<Mutex<Journal>>) -> Result<Self> {
        let (tally, (stop, stopped)) = (Arc::<Tally>::default(), bounded(0));
        let shared = tally.clone();
        let thread = std::thread::Builder::new().name("sexton-janitor".into()).spawn(move || {
            let mut chores = Space::ALL.map(|space| Chore::new(&db, space));
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let quiet = shared.writes.swap(0, Relaxed) == 0;
                if quiet
                    && Space::ALL.iter().map(|&space| buffered_bytes(&db, space)).sum::<u64>() > TRIFLE * 8
                {
                    // A failure here fails the next write.
                    _ = flush(&db);
                }
                for (chore, deleted) in chores.iter_mut().zip(&shared.deleted) {
                    chore.tend(&db, deleted.swap(0, Relaxed), quiet);
                }
                // The last witness still holds if this fails.
                _ = journal::witness_manifest(&journal, &db);
            }
        });
        Ok(Self { tally, stop, thread: thread.map_err(|cause| Error::Storage(cause.to_string()))? })
    }

    pub fn note(&self, batch: &Batch) {
        self.tally.writes.fetch_add(1, Relaxed);
        for (space, deleted) in Space::ALL.into_iter().zip(&self.tally.deleted) {
            let changes = batch.changes(space);
            let spans = changes.cleared.iter().map(|span| span.rows.min(u32::MAX.into())).sum::<u64>();
            deleted
                .fetch_add(spans + changes.rows.values().filter(|row| row.is_none()).count() as u64, Relaxed);
        }
    }

    pub fn stop(self) {
        drop(self.stop);
        drop(self.thread.join());
    }
}

struct Chore {
    space: Space,
    deleted: u64,
    since: Instant,
    patience: Duration,
}

impl Chore {
    fn new(db: &DB, space: Space) -> Self {
        // Deletes from before a restart are still owed their compaction.
        let owed =
            db.property_value_cf(family(db, space), "rocksdb.aggregated-table-properties").ok().flatten();
        let deleted =
            owed.and_then(|text| text.split_once("# deletions=")?.1.split(';').next()?.parse().ok());
        Self { space, deleted: deleted.unwrap_or(0), since: Instant::now(), patience: PATIENCE.0 }
    }

    fn tend(&mut self, db: &DB, deleted: u64, quiet: bool) {
        if self.deleted == 0 {
            self.since = Instant::now();
        }
        self.deleted += deleted;
        if self.deleted == 0 {
            return;
        }
        let (before, waited) = (bytes(db, self.space), self.since.elapsed());
        let mostly_garbage =
            before > TRIFLE && self.deleted * 4 >= property(db, self.space, "rocksdb.estimate-num-keys");
        let patience = if mostly_garbage { Duration::ZERO } else { self.patience };
        let due = waited >= if quiet { patience } else { patience.max(BUSY_REST) };
        if due && before > TRIFLE {
            _ = flush(db);
            let mut options = CompactOptions::default();
            options.set_exclusive_manual_compaction(false);
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            db.compact_range_cf_opt(family(db, self.space), None::<&[u8]>, None::<&[u8]>, &options);
            // A trickle of deletes must not have a large table rewritten over and over.
            let paid_off = bytes(db, self.space) < before - before / 8;
            self.patience = if paid_off { PATIENCE.0 } else { (self.patience * 4).min(PATIENCE.1) };
            self.deleted = 0;
        }
    }
}

fn buffered_bytes(db: &DB, space: Space) -> u64 {
    property(db, space, "rocksdb.cur-size-all-mem-tables")
}

fn bytes(db: &DB, space: Space) -> u64 {
    buffered_bytes(db, space) + property(db, space, "rocksdb.live-sst-files-size")
}
