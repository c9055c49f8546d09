//! A small file that is overwritten in place. It makes small commits durable, and says how far
//! RocksDB's log and manifest have been synced.
//!
//! Syncing that log must also sync the file's new length, which costs a third of the time. So a small
//! batch is synced here and written to the log unsynced. RocksDB recovers its log up to the first gap
//! or damage. The journal then tells a torn end, whose batches it replays, from lost synced writes.

use crate::directory::{self, io};
use crate::fault;
use crate::manifest::Witness;
use parking_lot::Mutex;
use rocksdb::{DB, WriteBatch, WriteOptions};
use sexton_core::{Error, Result};
use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const FILE: &str = "JOURNAL";
const CAPACITY: usize = 256 << 10;
const PAGE: usize = 4096;
const LARGEST_RECORD: usize = 32 << 10;
/// A record starts with a checksum of the rest, its body's length, and a sequence number of RocksDB's.
const HEADER: usize = 16;
/// The first record has the number up to which the log is synced, and a witness to the manifest. Each
/// of the others has a batch and the number before it. A header of zeros ends them.
const BATCHES: usize = HEADER + Witness::BYTES;

pub struct Journal {
    file: File,
    path: PathBuf,
    synced: u64,
    manifest: Witness,
    /// The room for batches is made when the first one comes.
    has_room: bool,
    /// Where the next record goes. `None` while some write is neither synced nor recorded here.
    end: Option<usize>,
}

impl Journal {
    /// Replays what the log lacks, and starts afresh.
    pub fn open(db: &DB, unapplied: Vec<WriteBatch>) -> Result<Self> {
        unapplied.into_iter().try_for_each(|batch| db.write(batch)).map_err(fault)?;
        let path = db.path().join(FILE);
        let file = File::options().write(true).create(true).truncate(false).open(&path).map_err(io(&path))?;
        let manifest = Witness::default().renewed(db.path())?.unwrap_or_default();
        let mut journal = Self { file, path, synced: 0, manifest, has_room: false, end: None };
        journal.empty(db)?;
        directory::sync(db.path()).map(|()| journal)
    }

    pub fn write(&mut self, db: &DB, batch: WriteBatch, sync: bool) -> Result<()> {
        if batch.is_empty() && (!sync || self.end.is_some()) {
            return Ok(());
        }
        let size = HEADER + batch.size_in_bytes();
        match self.end.take().filter(|end| sync && size <= LARGEST_RECORD && end + size + HEADER <= CAPACITY)
        {
            Some(at) => {
                self.make_room().map_err(io(&self.path))?;
                let mut record = record(db.latest_sequence_number(), batch.data());
                record.extend([0; HEADER]);
                let synced = self.file.write_all_at(&record, at as u64).and_then(|()| self.file.sync_data());
                let written = synced.map_err(io(&self.path)).and_then(|()| db.write(batch).map_err(fault));
                // A batch that was refused must not turn up at the next opening.
                written.inspect_err(|_| _ = self.file.write_all_at(&[0; HEADER], at as u64))?;
                self.end = Some(at + size);
            }
            None => {
                let mut options = WriteOptions::default();
                options.set_sync(sync);
                if batch.is_empty() { db.flush_wal(true) } else { db.write_opt(batch, &options) }
                    .map_err(fault)?;
                if sync {
                    self.synced = db.latest_sequence_number();
                    // The batch is safe, so it is not refused if this fails.
                    self.end = self.write_first().ok().map(|()| BATCHES);
                }
            }
        }
        Ok(())
    }

    /// Syncs the log, and drops the batches that are recorded here.
    pub fn empty(&mut self, db: &DB) -> Result<()> {
        self.end = None;
        db.flush_wal(true).map_err(fault)?;
        (self.synced, self.has_room) = (db.latest_sequence_number(), false);
        let emptied = self.write_first().and_then(|()| self.file.set_len(BATCHES as u64));
        emptied.and_then(|()| self.file.sync_data()).map_err(io(&self.path))
    }

    /// It need not be synced, since an older one is true too.
    fn write_first(&self) -> std::io::Result<()> {
        self.file.write_all_at(&record(self.synced, &self.manifest.encode()), 0)
    }

    /// Page by page, or the page cache would keep the file in large units and write those whole.
    fn make_room(&mut self) -> std::io::Result<()> {
        if !self.has_room {
            for page in (0..CAPACITY).step_by(PAGE) {
                let at = page.max(BATCHES);
                self.file.write_all_at(&[0; PAGE][at - page..], at as u64)?;
            }
            self.has_room = true;
        }
        Ok(())
    }
}

/// Writers do not wait while the manifest is read.
pub fn witness_manifest(journal: &Mutex<Journal>, db: &DB) -> Result<()> {
    let last = journal.lock().manifest;
    let Some(manifest) = last.renewed(db.path())? else { return Ok(()) };
    let mut journal = journal.lock();
    journal.manifest = manifest;
    journal.write_first().map_err(io(&journal.path))
}

fn record(sequence: u64, body: &[u8]) -> Vec<u8> {
    let mut record = Vec::with_capacity(body.len() + 2 * HEADER);
    for part in [&[0; 4][..], &(body.len() as u32).to_le_bytes(), &sequence.to_le_bytes(), body] {
        record.extend_from_slice(part);
    }
    let checksum = crc32fast::hash(&record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
    record
}

/// The sequence number and the body of the record at the start of `bytes`, if it is whole.
fn parse(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (checksum, checked) = bytes.split_first_chunk::<4>()?;
    let (length, rest) = checked.split_first_chunk::<4>()?;
    let (sequence, rest) = rest.split_first_chunk::<8>()?;
    let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_whole = crc32fast::hash(&checked[..HEADER - 4 + body.len()]) == u32::from_le_bytes(*checksum);
    is_whole.then_some((u64::from_le_bytes(*sequence), body))
}

/// A journal as it was left.
pub struct Recorded {
    synced: u64,
    pub manifest: Witness,
    bytes: Vec<u8>,
}

/// `None` if it is missing or empty.
pub fn read(dir: &Path) -> Result<Option<Recorded>> {
    let path = dir.join(FILE);
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == NotFound => Vec::new(),
        other => other.map_err(io(&path))?,
    };
    match parse(&bytes).and_then(|(synced, body)| Some((synced, Witness::decode(body)?))) {
        Some((synced, manifest)) => Ok(Some(Recorded { synced, manifest, bytes })),
        None if bytes.is_empty() => Ok(None),
        None => Err(Error::Corrupt(format!("{} fails its checksum", path.display()))),
    }
}

pub fn is_in(dir: &Path) -> bool {
    read(dir).is_ok_and(|recorded| recorded.is_some())
}

impl Recorded {
    /// The batches that follow on from `latest`, or `None` if synced writes are lost before them.
    /// Those left from earlier laps are older than any of these.
    pub fn after(&self, latest: u64) -> Option<Vec<WriteBatch>> {
        let (mut at, mut next, mut batches) = (BATCHES, latest, Vec::new());
        while let Some((sequence, body)) = self.bytes.get(at..).and_then(parse) {
            at += HEADER + body.len();
            if sequence > next {
                return None;
            } else if sequence == next {
                let batch = WriteBatch::from_data(body);
                next += batch.len() as u64;
                batches.push(batch);
            }
        }
        (self.synced <= latest).then_some(batches)
    }
}
