//! The row cache, which lets most reads finish on a normal scheduler. The applier writes through it.

use crate::shard::{Layout, Shard};
use crate::storage::Change;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

/// A larger row would take too long to copy on a normal scheduler.
const LARGEST_ROW: usize = 128 << 10;
/// Small shards keep the moving of their rows, which holds the shard's lock, short.
const SHARD_BYTES: usize = 512 << 10;

/// An empty row is a known absence.
pub struct Cache {
    shards: Box<[Mutex<Shard>]>,
    layout: Layout,
    /// Keys, by hash, whose commit is under way. Reading those from storage keeps a batch atomic.
    committing: Box<[AtomicBool]>,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        let shards = (budget / SHARD_BYTES).max(1);
        Self {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            // The rest is for the index.
            layout: Layout { hasher: RandomState::default(), most_bytes: budget / shards * 7 / 8 },
            committing: (0..(budget >> 8).clamp(1, 1 << 15).next_power_of_two())
                .map(|_| false.into())
                .collect(),
        }
    }

    fn shard(&self, hash: u64) -> &Mutex<Shard> {
        // The table uses the lowest and the highest bits.
        &self.shards[(((hash >> 24) & 0xffff_ffff) as usize * self.shards.len()) >> 32]
    }

    fn flag(&self, hash: u64) -> &AtomicBool {
        &self.committing[hash as usize & (self.committing.len() - 1)]
    }

    /// Never waits: a busy shard is a miss.
    pub fn read<T>(&self, key: &[u8], with: impl FnOnce(Option<&[u8]>) -> T) -> Option<T> {
        let hash = self.layout.hasher.hash_one(key);
        if self.flag(hash).load(SeqCst) {
            return None;
        }
        let mut shard = self.shard(hash).try_lock()?;
        let row = shard.get(hash, key)?;
        Some(with((!row.is_empty()).then_some(row)))
    }

    pub fn copy(&self, key: &[u8]) -> Option<Option<Vec<u8>>> {
        self.read(key, |row| row.map(<[u8]>::to_vec))
    }

    /// Loads a row that is not here, and remembers it unless the applier changed its shard meanwhile.
    pub fn fill<E>(
        &self,
        key: &[u8],
        load: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Option<Vec<u8>>, E> {
        if let Some(row) = self.copy(key) {
            return Ok(row);
        }
        let hash = self.layout.hasher.hash_one(key);
        let version = self.shard(hash).lock().version;
        let row = load()?;
        let mut shard = self.shard(hash).lock();
        if shard.version == version {
            self.replace(&mut shard, hash, key, Some(row.as_deref().unwrap_or_default()));
        }
        Ok(row)
    }

    /// Runs `commit`, which stores these rows, so that no reader sees only some of them.
    pub fn write_through<'a, E>(
        &self,
        rows: impl Iterator<Item = Change<'a>>,
        commit: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let rows: Vec<_> = rows.map(|(key, row)| (self.layout.hasher.hash_one(key), key, row)).collect();
        rows.iter().for_each(|&(hash, ..)| self.flag(hash).store(true, Release));
        fence(SeqCst);
        let result = commit();
        for &(hash, key, row) in &rows {
            let mut shard = self.shard(hash).lock();
            shard.version += 1;
            self.replace(&mut shard, hash, key, row.filter(|_| result.is_ok()));
        }
        rows.iter().for_each(|&(hash, ..)| self.flag(hash).store(false, Release));
        result
    }

    pub fn clear(&self) {
        self.shards.iter().for_each(|shard| shard.lock().clear());
    }

    fn replace(&self, shard: &mut Shard, hash: u64, key: &[u8], row: Option<&[u8]>) {
        shard.set(&self.layout, hash, key, row.filter(|row| row.len() <= LARGEST_ROW));
    }
}
