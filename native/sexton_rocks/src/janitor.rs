//! Sees to it that dead rows leave the disk. Left alone, an idle RocksDB keeps them for weeks.

use crate::journal::{self, Journal};
use crate::{family, flush, property, raw};
use crossbeam::channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use rocksdb::perf::{PerfContext, PerfMetric, PerfStatsLevel, set_perf_stats};
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, ReadOptions};
use sexton_core::storage::{Batch, Space};
use sexton_core::{Error, Result};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A store is quiet when a whole tick passes without a write.
const TICK: Duration = Duration::from_secs(1);
/// A store that has been quiet for this many ticks, and is owed nothing, is looked at only that often.
const IDLE_TICKS: u64 = 8;
/// Less than this is not worth a flush or a prompt compaction.
const TRIFLE: u64 = 256 << 10;
/// The least time between compactions of a space that is being written.
const BUSY_REST: Duration = Duration::from_secs(30);
/// The bounds of the wait before a few deleted rows, which may be large, are compacted.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(24 * 3600));

/// What has happened to a space since the last tick.
#[derive(Default)]
struct Activity {
    deleted: u64,
    rows: u64,
    /// The keys of the first, second, fourth and so on of those rows.
    sample: Vec<Vec<u8>>,
}

/// `None` until there is a write.
type Tally = Mutex<Option<[Activity; Space::COUNT]>>;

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
            let mut quiet_ticks = 0;
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let activities = shared.lock().take();
                let quiet = activities.is_none();
                quiet_ticks = if quiet { quiet_ticks + 1 } else { 0 };
                if quiet_ticks > IDLE_TICKS
                    && quiet_ticks % IDLE_TICKS != 0
                    && !chores.iter().any(|chore| chore.is_owed() && chore.is_sizeable)
                {
                    continue;
                }
                if quiet
                    && Space::ALL.iter().map(|&space| buffered_bytes(&db, space)).sum::<u64>() > TRIFLE * 8
                {
                    // A failure here fails the next write.
                    _ = flush(&db);
                }
                for (chore, activity) in chores.iter_mut().zip(activities.unwrap_or_default()) {
                    chore.tend(&db, &activity, quiet);
                }
                // The last witness still holds if this fails.
                _ = journal::witness_manifest(&journal, &db);
            }
        });
        Ok(Self { tally, stop, thread: thread.map_err(|cause| Error::Storage(cause.to_string()))? })
    }

    /// Notes a write, which deleted that many rows from each space.
    pub fn note(&self, batch: &Batch, deleted: [u64; Space::COUNT]) {
        for (activity, space) in self.tally.lock().get_or_insert_default().iter_mut().zip(Space::ALL) {
            let changes = batch.changes(space);
            let next = |sample: &[_]| ((1 << sample.len()) - 1 - activity.rows) as usize;
            while next(&activity.sample) < changes.len() {
                activity
                    .sample
                    .extend(changes.rows().nth(next(&activity.sample)).map(|(key, _)| key.to_vec()));
            }
            activity.rows += changes.len() as u64;
            activity.deleted += deleted[space as usize];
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
    overwritten: u64,
    /// It held more than a trifle when last looked at.
    is_sizeable: bool,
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
        // So are overwrites, of which the newer files' first and last keys give a hint.
        let newer = raw::tables(db).into_iter().filter(|table| table.space == space && table.level == 0);
        let mut bounds = newer.flat_map(|table| <[_; 2]>::from(table.keys.into_inner()));
        let overwritten = bounds.any(|key| hides_a_row(db, space, &key)).into();
        Self {
            space,
            deleted: deleted.unwrap_or(0),
            overwritten,
            is_sizeable: true,
            since: Instant::now(),
            patience: PATIENCE.0,
        }
    }

    fn is_owed(&self) -> bool {
        self.deleted + self.overwritten > 0
    }

    fn tend(&mut self, db: &DB, activity: &Activity, quiet: bool) {
        if !self.is_owed() {
            self.since = Instant::now();
        }
        let hiding = activity.sample.iter().filter(|key| hides_a_row(db, self.space, key)).count();
        self.overwritten += activity.rows * hiding as u64 / activity.sample.len().max(1) as u64;
        self.deleted += activity.deleted;
        if !self.is_owed() {
            return;
        }
        let (before, waited) = (bytes(db, self.space), self.since.elapsed());
        self.is_sizeable = before > TRIFLE;
        // While overwrites go on, RocksDB's own flushes and compactions drop most of them.
        let dead = self.deleted + if quiet { self.overwritten } else { 0 };
        let mostly_garbage =
            self.is_sizeable && dead * 4 >= property(db, self.space, "rocksdb.estimate-num-keys");
        let patience = if mostly_garbage { Duration::ZERO } else { self.patience };
        let due = waited >= if quiet { patience } else { patience.max(BUSY_REST) };
        if due && self.is_sizeable {
            _ = flush(db);
            let mut options = CompactOptions::default();
            options.set_exclusive_manual_compaction(false);
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            db.compact_range_cf_opt(family(db, self.space), None::<&[u8]>, None::<&[u8]>, &options);
            // A trickle of deletes must not have a large table rewritten over and over.
            let paid_off = bytes(db, self.space) < before - before / 8;
            self.patience = if paid_off { PATIENCE.0 } else { (self.patience * 4).min(PATIENCE.1) };
            (self.deleted, self.overwritten) = (0, 0);
        }
    }
}

/// Whether the key has a row, and an older one beneath it, which only an iterator's counters show.
/// The records are rewritten by every commit, and are too small to matter.
fn hides_a_row(db: &DB, space: Space, key: &[u8]) -> bool {
    if space == Space::Records {
        return false;
    }
    let (mut options, mut counters) = (ReadOptions::default(), PerfContext::default());
    options.set_iterate_upper_bound([key, &[0]].concat());
    options.fill_cache(false);
    let mut rows = db.raw_iterator_cf_opt(family(db, space), options);
    rows.seek(key);
    set_perf_stats(PerfStatsLevel::EnableCount);
    counters.reset();
    if rows.valid() {
        rows.next();
    }
    // Stepping off the row itself counts as one.
    counters.metric(PerfMetric::InternalKeySkippedCount) > 1
}

fn buffered_bytes(db: &DB, space: Space) -> u64 {
    property(db, space, "rocksdb.cur-size-all-mem-tables")
}

fn bytes(db: &DB, space: Space) -> u64 {
    buffered_bytes(db, space) + property(db, space, "rocksdb.live-sst-files-size")
}
