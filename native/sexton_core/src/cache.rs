//! The row cache, which lets most reads finish on a normal scheduler. The applier writes through it.

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

/// A larger row would take too long to copy on a normal scheduler.
const LARGEST_ROW: usize = 128 << 10;
/// The allocator's header and a slot in a half-full table.
const ROW_OVERHEAD: usize = 48;
/// Small shards keep a table's growth, which holds the shard's lock, short.
const SHARD_BYTES: usize = 512 << 10;

/// A read-recently flag, the key's length, the key, and the row. An empty row is a known absence.
struct Entry(Box<[u8]>);

impl Entry {
    fn new(key: &[u8], row: &[u8]) -> Self {
        Self([&[0][..], &(key.len() as u16).to_le_bytes(), key, row].concat().into())
    }

    fn parts(&self) -> (&[u8], &[u8]) {
        self.0[3..].split_at(usize::from(u16::from_le_bytes([self.0[1], self.0[2]])))
    }

    fn weight(&self) -> usize {
        self.0.len() + ROW_OVERHEAD
    }
}

#[derive(Default)]
struct Shard {
    entries: HashTable<Entry>,
    bytes: usize,
    hand: usize,
    /// Counts the applier's changes, so that a reader cannot put back a row that has been replaced.
    version: u64,
}

pub struct Cache {
    shards: Box<[Mutex<Shard>]>,
    shard_budget: usize,
    hasher: RandomState,
    /// Keys, by hash, whose commit is under way. Reading those from storage keeps a batch atomic.
    committing: Box<[AtomicBool]>,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        let shards = (budget / SHARD_BYTES).max(1);
        Self {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            shard_budget: budget / shards,
            hasher: RandomState::default(),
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
        let hash = self.hasher.hash_one(key);
        if self.flag(hash).load(SeqCst) {
            return None;
        }
        let mut shard = self.shard(hash).try_lock()?;
        let entry = shard.entries.find_mut(hash, |entry| entry.parts().0 == key)?;
        entry.0[0] = 1;
        let row = entry.parts().1;
        Some(with((!row.is_empty()).then_some(row)))
    }

    /// Loads a row, and remembers it unless the applier changed its shard meanwhile.
    pub fn fill<E>(
        &self,
        key: &[u8],
        load: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Option<Vec<u8>>, E> {
        let hash = self.hasher.hash_one(key);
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
        rows: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
        commit: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let rows: Vec<_> = rows.map(|(key, row)| (self.hasher.hash_one(key), key, row)).collect();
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
        for shard in &self.shards {
            let mut shard = shard.lock();
            *shard = Shard { version: shard.version + 1, ..Shard::default() };
        }
    }

    fn replace(&self, shard: &mut Shard, hash: u64, key: &[u8], row: Option<&[u8]>) {
        if let Ok(old) = shard.entries.find_entry(hash, |entry| entry.parts().0 == key) {
            shard.bytes -= old.remove().0.weight();
        }
        let fits = |row: &&[u8]| key.len() <= usize::from(u16::MAX) && row.len() <= LARGEST_ROW;
        let Some(row) = row.filter(fits) else { return };
        let entry = Entry::new(key, row);
        if entry.weight() <= self.shard_budget {
            shard.bytes += entry.weight();
            while shard.bytes > self.shard_budget {
                shard.evict_next();
            }
            shard.entries.insert_unique(hash, entry, |entry| self.hasher.hash_one(entry.parts().0));
        }
    }
}

impl Shard {
    /// One step of the CLOCK policy. The odd stride spreads the holes over the table.
    fn evict_next(&mut self) {
        self.hand = (self.hand + 0x9e37) & (self.entries.num_buckets() - 1);
        if let Ok(mut entry) = self.entries.get_bucket_entry(self.hand)
            && std::mem::take(&mut entry.get_mut().0[0]) == 0
        {
            self.bytes -= entry.remove().0.weight();
        }
    }
}
