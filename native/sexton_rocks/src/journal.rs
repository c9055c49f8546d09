//! A small file that is overwritten in place. It makes small commits durable, and says how far
//! RocksDB's log has been synced.
//!
//! Syncing that log must also sync the file's new length, which costs a third of the time. So a small
//! batch is synced here and written to the log unsynced. RocksDB recovers its log up to the first gap
//! or damage. The journal then tells a torn end, whose batches it replays, from lost synced writes.

use crate::fault;
use rocksdb::{DB, WriteBatch, WriteOptions};
use sexton_core::{Error, Result};
use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub const FILE: &str = "JOURNAL";
const CAPACITY: usize = 256 << 10;
const PAGE: usize = 4096;
const LARGEST_RECORD: usize = 32 << 10;
/// A record starts with a checksum of the rest, its batch's length, and RocksDB's sequence number
/// before the batch. The first has no batch, and holds the number up to which the log is synced.
const HEADER: usize = 16;

pub struct Journal {
    file: File,
    /// Where the next record goes. `None` while some write is neither synced nor recorded here.
    end: Option<usize>,
}

fn io(cause: std::io::Error) -> Error {
    Error::Storage(format!("{FILE}: {cause}"))
}

impl Journal {
    /// Replays what the log lacks, and starts afresh.
    pub fn open(db: &DB) -> Result<Self> {
        for (sequence, batch) in missing(db)? {
            if sequence != db.latest_sequence_number() {
                return Err(lost(db));
            }
            db.write(batch).map_err(fault)?;
        }
        db.flush_wal(true).map_err(fault)?;
        Ok(Self { file: create(db.path()).map_err(io)?, end: None })
    }

    pub fn write(&mut self, db: &DB, batch: WriteBatch, sync: bool) -> Result<()> {
        if batch.is_empty() && (!sync || self.end.is_some()) {
            return Ok(());
        }
        let size = HEADER + batch.size_in_bytes();
        match self.end.take().filter(|end| sync && size <= LARGEST_RECORD && end + size <= CAPACITY) {
            Some(at) => {
                let synced =
                    self.record(db, at, batch.data()).and_then(|()| self.file.sync_data()).map_err(io);
                let written = synced.and_then(|()| db.write(batch).map_err(fault));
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
                    // Unsynced, since an older number is a true one too.
                    self.record(db, 0, &[]).map_err(io)?;
                    self.end = Some(HEADER);
                }
            }
        }
        Ok(())
    }

    fn record(&self, db: &DB, at: usize, batch: &[u8]) -> std::io::Result<()> {
        let (length, sequence) = (batch.len() as u32, db.latest_sequence_number());
        let mut record = [&[0; 4][..], &length.to_le_bytes(), &sequence.to_le_bytes(), batch].concat();
        let checksum = crc32fast::hash(&record[4..]);
        record[..4].copy_from_slice(&checksum.to_le_bytes());
        self.file.write_all_at(&record, at as u64)
    }

    /// Overwrites every batch that is recorded here.
    pub fn wipe(&mut self, db: &DB) -> Result<()> {
        self.end = None;
        db.flush_wal(true).map_err(fault)?;
        let wiped = self.record(db, 0, &[]).and_then(|()| zero(&self.file, HEADER));
        wiped.and_then(|()| self.file.sync_data()).map_err(io)
    }

    /// With RocksDB's log synced, the journal holds nothing of use.
    pub fn close(&self, db: &DB) -> Result<()> {
        db.flush_wal(true).map_err(fault)?;
        fs::remove_file(db.path().join(FILE)).map_err(io)
    }
}

fn create(dir: &Path) -> std::io::Result<File> {
    let file = File::create(dir.join(FILE))?;
    zero(&file, 0)?;
    file.sync_all()?;
    File::open(dir)?.sync_all()?;
    Ok(file)
}

/// Page by page, or the page cache would keep the file in large units and write those whole.
fn zero(file: &File, from: usize) -> std::io::Result<()> {
    (0..CAPACITY).step_by(PAGE).try_for_each(|page| {
        let at = page.max(from);
        file.write_all_at(&[0; PAGE][at - page..], at as u64)
    })
}

fn lost(db: &DB) -> Error {
    Error::Corrupt(format!("the log in {} has lost synced writes", db.path().display()))
}

/// The sequence number and the batch of the record at the start of `bytes`, if it is whole.
fn parse(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (checksum, checked) = bytes.split_first_chunk::<4>()?;
    let (length, rest) = checked.split_first_chunk::<4>()?;
    let (sequence, rest) = rest.split_first_chunk::<8>()?;
    let batch = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_whole = crc32fast::hash(&checked[..HEADER - 4 + batch.len()]) == u32::from_le_bytes(*checksum);
    is_whole.then_some((u64::from_le_bytes(*sequence), batch))
}

/// The recorded batches that `db` lacks. Those left from earlier laps are older than any of these.
fn missing(db: &DB) -> Result<Vec<(u64, WriteBatch)>> {
    let bytes = match fs::read(db.path().join(FILE)) {
        Err(cause) if cause.kind() == NotFound => Vec::new(),
        other => other.map_err(io)?,
    };
    let mut at = HEADER;
    let records =
        std::iter::from_fn(|| parse(bytes.get(at..)?).inspect(|(_, batch)| at += HEADER + batch.len()));
    let unapplied = records.filter(|&(sequence, _)| sequence >= db.latest_sequence_number());
    let unapplied = unapplied.map(|(sequence, batch)| (sequence, WriteBatch::from_data(batch))).collect();
    if parse(&bytes).is_some_and(|(synced, _)| synced > db.latest_sequence_number()) {
        Err(lost(db))
    } else {
        Ok(unapplied)
    }
}

/// A read-only opening cannot replay, and must not show the data without those batches.
pub fn check_replayed(db: &DB) -> Result<()> {
    if missing(db).is_ok_and(|batches| batches.is_empty()) {
        return Ok(());
    }
    let dir = db.path().display();
    Err(Error::Storage(format!("{dir} is in use or was not closed; open it for writing, and close it")))
}
