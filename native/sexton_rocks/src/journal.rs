//! A small file that is overwritten in place, to make small commits durable.
//!
//! Syncing RocksDB's log must also sync the file's new length, which costs a third of the time. So a
//! small batch is synced here and written to that log unsynced. After a power cut, the batches that
//! the log lacks are replayed from here.

use crate::fault;
use rocksdb::{DB, WriteBatch, WriteOptions};
use sexton_core::{Error, Result};
use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub const FILE: &str = "JOURNAL";
const CAPACITY: usize = 256 << 10;
const LARGEST_RECORD: usize = 32 << 10;
/// A checksum of the rest, the batch's length, and RocksDB's sequence number before the batch.
const HEADER: usize = 16;

#[derive(Default)]
pub struct Journal {
    file: Option<File>,
    /// Where the next record goes. `None` while some write is neither synced nor recorded here.
    end: Option<usize>,
}

fn io(cause: std::io::Error) -> Error {
    Error::Storage(format!("{FILE}: {cause}"))
}

impl Journal {
    pub fn write(&mut self, db: &DB, batch: WriteBatch, sync: bool) -> Result<()> {
        let size = HEADER + batch.size_in_bytes();
        if batch.is_empty() && (!sync || self.end.is_some()) {
            return Ok(());
        }
        let place = self.end.take().filter(|end| sync && size <= LARGEST_RECORD && end + size <= CAPACITY);
        let Some(at) = place else {
            let mut options = WriteOptions::default();
            options.set_sync(sync);
            if batch.is_empty() { db.flush_wal(true) } else { db.write_opt(batch, &options) }
                .map_err(fault)?;
            self.end = sync.then_some(0);
            return Ok(());
        };
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(create(db.path()).map_err(io)?),
        };
        let length = (batch.size_in_bytes() as u32).to_le_bytes();
        let mut record =
            [&[0; 4][..], &length, &db.latest_sequence_number().to_le_bytes(), batch.data()].concat();
        let checksum = crc32fast::hash(&record[4..]);
        record[..4].copy_from_slice(&checksum.to_le_bytes());
        let synced = file.write_all_at(&record, at as u64).and_then(|()| file.sync_data()).map_err(io);
        // A batch that was refused must not turn up at the next opening.
        synced
            .and_then(|()| db.write(batch).map_err(fault))
            .inspect_err(|_| _ = file.write_all_at(&[0; HEADER], at as u64))?;
        self.end = Some(at + size);
        Ok(())
    }
}

fn create(dir: &Path) -> std::io::Result<File> {
    let file = File::create(dir.join(FILE))?;
    // Page by page, or the page cache would keep it in large units and write those whole.
    (0..CAPACITY).step_by(4096).try_for_each(|at| file.write_all_at(&[0; 4096], at as u64))?;
    file.sync_all()?;
    File::open(dir)?.sync_all()?;
    Ok(file)
}

/// The recorded batches that `db` lacks. Records left from earlier laps are older than anything it lacks.
fn missing(db: &DB) -> Result<Vec<(u64, WriteBatch)>> {
    let bytes = match fs::read(db.path().join(FILE)) {
        Err(cause) if cause.kind() == NotFound => Vec::new(),
        other => other.map_err(io)?,
    };
    let mut rest = &bytes[..];
    let records = std::iter::from_fn(|| {
        let (checksum, checked) = rest.split_first_chunk::<4>()?;
        let (length, after) = checked.split_first_chunk::<4>()?;
        let (sequence, after) = after.split_first_chunk::<8>()?;
        let (batch, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        rest = after;
        let is_whole = crc32fast::hash(&checked[..HEADER - 4 + batch.len()]) == u32::from_le_bytes(*checksum);
        is_whole.then(|| (u64::from_le_bytes(*sequence), batch))
    });
    let unapplied = records.filter(|&(sequence, _)| sequence >= db.latest_sequence_number());
    Ok(unapplied.map(|(sequence, batch)| (sequence, WriteBatch::from_data(batch))).collect())
}

pub fn replay(db: &DB) -> Result<()> {
    for (sequence, batch) in missing(db)? {
        if sequence != db.latest_sequence_number() {
            return Err(Error::Corrupt(format!("the log in {} has lost synced writes", db.path().display())));
        }
        db.write(batch).map_err(fault)?;
    }
    discard(db)
}

/// Syncs RocksDB's log, after which the journal holds nothing of use.
pub fn discard(db: &DB) -> Result<()> {
    let path = db.path().join(FILE);
    if !path.exists() {
        return Ok(());
    }
    db.flush_wal(true).map_err(fault)?;
    fs::remove_file(path).map_err(io)
}

/// A read-only opening cannot replay, and must not show the data without those batches.
pub fn check_replayed(db: &DB) -> Result<()> {
    if missing(db)?.is_empty() {
        return Ok(());
    }
    Err(Error::Storage(format!(
        "{} is in use or lost power, and must first be opened for writing and closed",
        db.path().display()
    )))
}
