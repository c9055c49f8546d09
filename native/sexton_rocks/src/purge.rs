//! Removes deleted rows from every file, and checks each step, since RocksDB reports on few of them.

use crate::directory::{self, LOG, MANIFEST, TABLE};
use crate::journal::Journal;
use crate::raw::{self, Table};
use crate::tuning::MANIFEST_LIMITS;
use crate::{family, fault, flush, manifest, property};
use crossbeam::channel::{Sender, unbounded};
use parking_lot::Mutex;
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, WriteBatch};
use sexton_core::storage::{Purge, Space, Span};
use sexton_core::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const LAST_LEVEL: i32 = 6;
const POLL: Duration = Duration::from_millis(10);
/// RocksDB tells nobody when it cannot remove a file. One that stays this long, unused, is such a file.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);

struct Request {
    spans: Vec<(Space, Span)>,
    /// The sequence number of the last write that it concerns.
    horizon: u64,
    outcome: Purge,
}

pub struct Purger {
    requests: Sender<Request>,
    closing: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Purger {
    pub fn start(db: Arc<DB>, journal: Arc<Mutex<Journal>>) -> Result<Self> {
        let ((requests, asked), closing) = (unbounded::<Request>(), Arc::<AtomicBool>::default());
        let worker = Worker { db, journal, closing: closing.clone() };
        let thread = std::thread::Builder::new().name("sexton-purger".into()).spawn(move || {
            while let Ok(first) = asked.recv() {
                let together: Vec<_> = [first].into_iter().chain(asked.try_iter()).collect();
                let outcome = worker.purge(&together).or_else(|error| worker.check_open().and(Err(error)));
                together.iter().for_each(|request| _ = request.outcome.set(outcome.clone()));
            }
        });
        Ok(Self { requests, closing, thread: thread.map_err(|cause| Error::Storage(cause.to_string()))? })
    }

    pub fn ask(&self, spans: Vec<(Space, Span)>, horizon: u64) -> Purge {
        let outcome = Purge::default();
        if self.requests.send(Request { spans, horizon, outcome: outcome.clone() }).is_err() {
            _ = outcome.set(Err(Error::Closed));
        }
        outcome
    }

    pub fn interrupt(&self) {
        self.closing.store(true, Relaxed);
    }

    pub fn stop(self) {
        drop(self.requests);
        drop(self.thread.join());
    }
}

struct Worker {
    db: Arc<DB>,
    journal: Arc<Mutex<Journal>>,
    closing: Arc<AtomicBool>,
}

impl Worker {
    fn purge(&self, requests: &[Request]) -> Result<()> {
        self.check_open()?;
        flush(&self.db)?;
        let mut tables = raw::tables(&self.db);
        for Request { spans, horizon, .. } in requests {
            for (space, span) in spans {
                let is_suspect = |table: &&Table| table.space == *space && may_hold(table, span, *horizon);
                while let Some(table) = tables.iter().filter(is_suspect).min_by_key(|table| table.level) {
                    tables = self.compact_away(table, span, *horizon)?;
                }
            }
        }
        let stale = self.stale_files()?;
        self.replace_logs()?;
        // The next step is the judge of this one.
        _ = manifest::remove_replaced(self.db.path());
        self.await_removal(stale)
    }

    /// Moves the table's rows down, or rewrites it if it is at the bottom. Returns the tables after that.
    fn compact_away(&self, table: &Table, span: &Span, horizon: u64) -> Result<Vec<Table>> {
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        // RocksDB passes over a table that has no key in the range, so its first key is the sure way.
        let first_key = (table.keys.start(), table.keys.start());
        let ranges = if table.level == LAST_LEVEL {
            options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
            self.await_snapshots(*table.sequences.end())?;
            vec![first_key]
        } else {
            options.set_bottommost_level_compaction(BottommostLevelCompaction::Skip);
            self.await_snapshots(horizon)?;
            vec![(&span.from, &span.to), first_key]
        };
        for (from, to) in ranges {
            self.db.compact_range_cf_opt(family(&self.db, table.space), Some(from), Some(to), &options);
            let tables = raw::tables(&self.db);
            if !tables.iter().any(|other| other.name == table.name && other.level == table.level) {
                return Ok(tables);
            }
        }
        // A failed compaction stops RocksDB, which then gives the cause to whoever flushes.
        flush(&self.db)?;
        Err(Error::Storage(format!("{} could not be compacted", self.db.path().join(&table.name).display())))
    }

    /// Until none is older than `sequence`.
    fn await_snapshots(&self, sequence: u64) -> Result<()> {
        let snapshots = |name| property(&self.db, Space::Records, name);
        while snapshots("rocksdb.num-snapshots") > 0
            && snapshots("rocksdb.oldest-snapshot-sequence") < sequence
        {
            self.pause()?;
        }
        self.check_open()
    }

    /// The logs and manifests, and the table files, of which those in use are known to be clean.
    fn stale_files(&self) -> Result<Vec<String>> {
        let mut names = directory::names(self.db.path())?;
        names.retain(|name| directory::is_numbered(name, &[LOG, TABLE, MANIFEST]));
        Ok(names)
    }

    /// Starts a new log, and a new manifest: the old one has the first and last keys of dead tables.
    fn replace_logs(&self) -> Result<()> {
        // Only a flush that has something to write does either. No row has this key.
        let mut filler = WriteBatch::default();
        filler.delete(Span::prefix(&[], 0).to);
        // Most of the syncing is done here, where writers need not wait for it.
        self.db.flush_wal(true).map_err(fault)?;
        self.journal.lock().empty(&self.db)?;
        raw::set_options(&self.db, MANIFEST_LIMITS.map(|(name, _)| (name, 0)))?;
        let written = self.journal.lock().write(&self.db, filler, true);
        written.and_then(|()| flush(&self.db)).and(raw::set_options(&self.db, MANIFEST_LIMITS))
    }

    fn await_removal(&self, mut names: Vec<String>) -> Result<()> {
        let (dir, mut unused_since) = (self.db.path(), Instant::now());
        loop {
            let tables = raw::tables(&self.db);
            names.retain(|name| {
                !tables.iter().any(|table| table.name == *name) && dir.join(name).try_exists().unwrap_or(true)
            });
            let Some(name) = names.first() else {
                return directory::sync(dir);
            };
            if self.uses_other_files() {
                unused_since = Instant::now();
            } else if unused_since.elapsed() > REMOVAL_PATIENCE {
                return Err(Error::Storage(format!("{} could not be removed", dir.join(name).display())));
            }
            self.pause()?;
        }
    }

    /// A scan keeps the tables that it began with, and a compaction's are not listed until it ends.
    fn uses_other_files(&self) -> bool {
        property(&self.db, Space::Records, "rocksdb.num-running-compactions") > 0
            || Space::ALL.iter().any(|&space| property(&self.db, space, "rocksdb.num-live-versions") > 1)
    }

    fn pause(&self) -> Result<()> {
        std::thread::sleep(POLL);
        self.check_open()
    }

    fn check_open(&self) -> Result<()> {
        if self.closing.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }
}

/// Whether the table may hold something of the span that was dead by `horizon`. RocksDB zeroes a row's
/// sequence number only when it has dropped all that the row replaced, and it keeps no delete at zero.
fn may_hold(table: &Table, span: &Span, horizon: u64) -> bool {
    let is_settled = table.level == LAST_LEVEL && *table.sequences.end() == 0;
    let overlaps = *table.keys.start() < span.to && *table.keys.end() >= span.from;
    overlaps && *table.sequences.start() <= horizon && !is_settled
}
