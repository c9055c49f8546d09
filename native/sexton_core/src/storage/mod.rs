//! What a replica needs from a storage engine: sorted rows, atomic batches and snapshots.

mod batch;
mod changes;
mod memory;

pub use batch::{Batch, Span};
pub use changes::{Change, Changes};
pub use memory::Memory;

use crate::{Result, keys};
use std::sync::{Arc, OnceLock};

/// The column families.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Records,
    Cells,
    Tombstones,
    History,
    /// The superseded versions of versioned tables.
    Versions,
    /// The cells that expire, by time.
    Expiries,
    /// History that is kept by key, for members that are away.
    Condensed,
}

impl Space {
    pub const COUNT: usize = 7;
    pub const ALL: [Space; Self::COUNT] = {
        use Space::*;
        [Records, Cells, Tombstones, History, Versions, Expiries, Condensed]
    };
    /// The spaces whose keys start with a generation.
    pub const GENERATIONAL: &[Space] = Self::ALL.split_at(1).1;
}

/// Takes a key and a value, and says whether the scan goes on.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<bool>;

pub trait Rows: Send + Sync {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the rows with `from <= key < to`, in order.
    fn scan(&self, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()>;

    fn scan_prefix(&self, space: Space, prefix: &[u8], visit: Visit) -> Result<()> {
        self.scan(space, prefix, &keys::prefix_end(prefix), visit)
    }

    /// Copies out rows until their bytes reach `budget`. The second result is where to go on.
    fn page(
        &self,
        space: Space,
        from: &[u8],
        to: &[u8],
        budget: usize,
    ) -> Result<(OwnedRows, Option<Vec<u8>>)> {
        let (mut rows, mut bytes, mut next) = (Vec::new(), 0, None);
        self.scan(space, from, to, &mut |key, value| {
            rows.push((key.to_vec(), value.to_vec()));
            bytes += key.len() + value.len();
            next = (bytes >= budget).then(|| keys::after(key));
            Ok(next.is_none())
        })?;
        Ok((rows, next))
    }
}

pub type OwnedRows = Vec<(Vec<u8>, Vec<u8>)>;

/// The outcome of [`Storage::purge`], which is set when it ends.
pub type Purge = Arc<OnceLock<Result<()>>>;

pub trait Storage: Rows {
    /// Applies a batch atomically. With `sync`, it and every earlier one survive a power cut.
    fn write(&self, batch: &Batch, sync: bool) -> Result<()>;

    /// The rows as they are now, whatever is written later.
    fn snapshot(&self) -> Box<dyn Rows>;

    /// Starts removing from every file what has so far been deleted or overwritten in `spans`, with the
    /// deletes that name it. It waits for the snapshots and scans that can still see any of that.
    fn purge(&self, spans: Vec<(Space, Span)>) -> Purge;

    fn disk_bytes(&self) -> u64;
}
