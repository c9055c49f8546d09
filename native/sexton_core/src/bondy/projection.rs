//! One shard of Bondy's cells.
//!
//! `Cells` holds the frames. `Tombstones` holds a hint, with its time, for each frame that looked emptied
//! when it was put. A later put leaves the hint alone, which spares every put a delete; the sweep checks.

use super::frame::{Emptied, Stored};
use super::layout::{self, Cell, Scope};
use crate::cache::Cache;
use crate::storage::{Batch, Space, Span, Storage};
use crate::{Error, Result, codec, keys, records};
use parking_lot::{Mutex, RwLock};

/// A database keeps its format under another key, so neither takes the other's rows for its own.
const FORMAT_KEY: &[u8] = b"projection_format";

/// The most bytes in a bucket and a key together.
const KEY_LIMIT: usize = 1 << 20;
/// Well below the size at which RocksDB drops a row from a batch.
const FRAME_LIMIT: usize = 1 << 30;
/// A longer key would take too long to hash on a normal scheduler.
const CACHED_KEY_LIMIT: usize = 16 << 10;

pub struct Projection {
    pub(super) cache: Cache,
    /// `None` once closed.
    storage: RwLock<Option<Box<dyn Storage>>>,
    /// The cache takes one writer at a time, and no put may come between a verdict and its delete.
    writer: Mutex<()>,
}

impl Projection {
    pub const FORMAT: u32 = 1;

    pub fn open(storage: Box<dyn Storage>, cache_bytes: usize) -> Result<Self> {
        let format = storage.get(Space::Records, FORMAT_KEY)?;
        match format.map(|row| codec::decode("format", &row)).transpose()? {
            Some(found) if found > Self::FORMAT => {
                return Err(Error::NewerFormat { found, supported: Self::FORMAT });
            }
            Some(_) => {}
            None => {
                records::check_empty(&*storage)?;
                let mut batch = Batch::default();
                batch.put_encoded(Space::Records, FORMAT_KEY, &Self::FORMAT);
                storage.write(&batch, true)?;
            }
        }
        Ok(Self {
            cache: Cache::new(cache_bytes),
            storage: RwLock::new(Some(storage)),
            writer: Mutex::new(()),
        })
    }

    /// Waits for the calls under way, and returns once the storage has been let go.
    pub fn close(&self) {
        let mut storage = self.storage.write();
        self.cache.clear();
        // If this fails, Bondy's log still holds whatever it has not seen synced.
        storage.take().map(|storage| storage.write(&Batch::default(), true));
    }

    pub fn with_storage<T>(&self, work: impl FnOnce(&dyn Storage) -> Result<T>) -> Result<T> {
        work(self.storage.read().as_deref().ok_or(Error::Closed)?)
    }

    /// Commits the batch that `fill` makes, with no other write in between.
    pub(super) fn commit(&self, fill: impl FnOnce(&dyn Storage, &mut Batch) -> Result<()>) -> Result<()> {
        self.with_storage(|storage| {
            let (_writer, mut batch) = (self.writer.lock(), Batch::default());
            fill(storage, &mut batch)?;
            let cells = batch.changes(Space::Cells);
            let rows = cells.rows().map(|(key, row)| (key, Some(row.unwrap_or_default())));
            let result = self.cache.write_through(rows, || storage.write(&batch, false));
            if !cells.cleared.is_empty() {
                self.cache.clear();
            }
            result
        })
    }

    /// Reads a cell without waiting for anything, or returns `None` if it cannot.
    pub fn get_cached<T>(&self, cell: Cell, with: impl FnOnce(Option<Stored>) -> T) -> Option<Result<T>> {
        if cell.bucket.len() + cell.key.len() > CACHED_KEY_LIMIT {
            return None;
        }
        self.cache.read(&cell.row_key(), |row| row.map(Stored::unpack).transpose().map(with))
    }

    pub fn get<T>(&self, cell: Cell, with: impl FnOnce(Option<Stored>) -> T) -> Result<T> {
        let key = cell.row_key();
        let row = self.with_storage(|storage| self.cache.fill(&key, || storage.get(Space::Cells, &key)))?;
        row.as_deref().map(Stored::unpack).transpose().map(with)
    }

    /// Puts and then deletes, all or none.
    pub fn write(&self, puts: &[(Cell, &[u8])], deletes: &[Cell]) -> Result<()> {
        self.commit(|_, batch| {
            for (cell, frame) in puts {
                if cell.bucket.len() + cell.key.len() > KEY_LIMIT {
                    return Err(Error::TooLarge("key", KEY_LIMIT));
                }
                if frame.len() > FRAME_LIMIT {
                    return Err(Error::TooLarge("frame", FRAME_LIMIT));
                }
                if let Some((_, hlc)) = Emptied::of(frame) {
                    batch.put_encoded(Space::Tombstones, &cell.row_key(), &hlc);
                }
                batch.put(Space::Cells, &cell.row_key(), &Stored::pack(frame));
            }
            for cell in deletes.iter().filter(|cell| cell.bucket.len() + cell.key.len() <= KEY_LIMIT) {
                batch.delete(Space::Tombstones, &cell.row_key());
                batch.delete(Space::Cells, &cell.row_key());
            }
            Ok(())
        })
    }

    /// Makes every write that has returned survive a power cut.
    pub fn sync(&self) -> Result<()> {
        self.with_storage(|storage| storage.write(&Batch::default(), true))
    }

    /// Visits the first `limit` cells of `low`'s bucket with `low.key <= key < high`.
    pub fn range(
        &self,
        low: Cell,
        high: Option<&[u8]>,
        mut limit: usize,
        mut visit: impl FnMut(&[u8], Stored),
    ) -> Result<()> {
        let prefix = layout::bucket_prefix(low.bucket);
        let to = high.map_or_else(|| keys::prefix_end(&prefix), |key| Cell { key, ..low }.row_key());
        self.with_storage(|storage| {
            storage.scan(Space::Cells, &low.row_key(), &to, &mut |row_key, row| {
                if limit > 0 {
                    visit(&row_key[prefix.len()..], Stored::unpack(row)?);
                    limit -= 1;
                }
                Ok(limit > 0)
            })
        })
    }

    /// Visits the first `limit` cells in scope that come after a cell.
    pub fn cells(
        &self,
        scope: &Scope,
        after: Option<Cell>,
        mut limit: usize,
        mut visit: impl FnMut(Cell),
    ) -> Result<()> {
        self.with_storage(|storage| {
            scope.walk(storage, Space::Cells, after, |cell, _| {
                if limit > 0 {
                    visit(cell);
                    limit -= 1;
                }
                Ok(limit > 0)
            })
        })
    }

    /// Removes every bucket in scope, at once.
    pub fn clear(&self, scope: &Scope) -> Result<()> {
        self.commit(|storage, batch| {
            for space in [Space::Cells, Space::Tombstones] {
                let mut from = Vec::new();
                while let Some(bucket) = scope.next_bucket(storage, space, &from)? {
                    let span = Span::prefix(&layout::bucket_prefix(&bucket), 1);
                    from = span.to.clone();
                    batch.clear(space, span);
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Memory;

    fn refusal(key: &[u8], format: u32) -> Option<Error> {
        let (storage, mut batch) = (Memory::default(), Batch::default());
        batch.put_encoded(Space::Records, key, &format);
        storage.write(&batch, false).unwrap();
        Projection::open(Box::new(storage), 1 << 20).err()
    }

    #[test]
    fn opens_only_its_own_format() {
        assert_eq!(refusal(FORMAT_KEY, 1), None);
        assert_eq!(refusal(FORMAT_KEY, 2), Some(Error::NewerFormat { found: 2, supported: 1 }));
        assert_eq!(refusal(records::FORMAT, 1), Some(Error::NotADatabase));
    }
}
