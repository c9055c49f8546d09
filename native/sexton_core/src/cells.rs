//! The applier's view of storage: the stored rows under the batch that it is building.

use crate::cache::Cache;
use crate::hlc::Hlc;
use crate::keys::{self, Generation, RowKey};
use crate::ranges::Shades;
use crate::storage::{Batch, Rows, Space, Storage, Visit};
use crate::{Result, Stamp, TableId, codec};
use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};
use std::hash::BuildHasher;
use std::sync::Arc;

/// One removal that a tombstone remembers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// The event that made it, by which it becomes stable.
    pub event: Stamp,
    /// Its place in the last-writer-wins order, if that is not the event's own.
    pub at: Option<Stamp>,
}

impl Removal {
    pub fn stamp(&self) -> Stamp {
        self.at.unwrap_or(self.event)
    }
}

/// A tombstone row. Only concurrent removals of a set or map entry make more than one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone<'a> {
    pub first: Removal,
    pub others: Vec<Removal>,
    /// The entry, where it is too long for the key.
    #[serde(with = "serde_bytes")]
    pub long_entry: &'a [u8],
}

impl<'a> Tombstone<'a> {
    pub fn of(mut removals: impl Iterator<Item = Removal>, long_entry: &'a [u8]) -> Option<Self> {
        Some(Self { first: removals.next()?, others: removals.collect(), long_entry })
    }

    pub fn decode(row: &'a [u8]) -> Result<Self> {
        codec::decode("tombstone", row)
    }

    pub fn newest(&self) -> Hlc {
        self.removals().map(|removal| removal.stamp().hlc).fold(0, Hlc::max)
    }

    pub fn removals(&self) -> impl Iterator<Item = Removal> + '_ {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }
}

/// A Bloom filter of the keys that may have a tombstone. A key's bits share a word.
#[derive(Clone)]
struct Filter(Vec<u64>);

impl Filter {
    fn slot(&self, hash: u64) -> (usize, u64) {
        (
            (hash >> 18) as usize & (self.0.len() - 1),
            1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63),
        )
    }

    fn insert(&mut self, hash: u64) {
        let (word, bits) = self.slot(hash);
        self.0[word] |= bits;
    }

    fn may_hold(&self, hash: u64) -> bool {
        let (word, bits) = self.slot(hash);
        self.0[word] & bits == bits
    }
}

pub struct Cells {
    pub storage: Arc<dyn Storage>,
    cache: Arc<Cache>,
    pub batch: Batch,
    pub generation: Generation,
    /// The exact number of tombstone rows.
    pub tombstones: u64,
    pub shades: Shades,
    /// Rows that the batch removes by range, and whose cells must leave the row cache with it.
    pub evicted: Vec<Vec<u8>>,
    /// Spares nearly every write a look for a tombstone.
    buried: Filter,
    /// The filter that a sweep pass is building to replace it.
    surviving: Option<Filter>,
    /// For each class of keys, a time that none of their cells exceeds. It spares nearly every
    /// replicated write a read.
    newest: Vec<Hlc>,
    /// The latest of those. Most writes are later still, and need not wait for their class to be fetched.
    newest_of_all: Hlc,
}

fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

impl Cells {
    /// `clock` must be at or above every stored timestamp.
    pub fn new(
        storage: Arc<dyn Storage>,
        cache: Arc<Cache>,
        generation: Generation,
        tombstones: u64,
        clock: Hlc,
        slots: usize,
    ) -> Self {
        let slots = slots.next_power_of_two();
        let buried = Filter(vec![if tombstones == 0 { 0 } else { u64::MAX }; slots * 16]);
        let newest = vec![clock; slots];
        let (batch, shades, evicted) = Default::default();
        Self {
            storage,
            cache,
            batch,
            generation,
            tombstones,
            shades,
            evicted,
            buried,
            surviving: None,
            newest,
            newest_of_all: clock,
        }
    }

    /// Makes another generation the live one.
    pub fn switch(&mut self, generation: Generation, tombstones: u64, clock: Hlc) {
        let (storage, cache) = (self.storage.clone(), self.cache.clone());
        let fresh = Self::new(storage, cache, generation, tombstones, clock, self.newest.len());
        *self = Self { batch: std::mem::take(&mut self.batch), ..fresh };
    }

    /// Stores the batch, and keeps the row cache true.
    pub fn commit(&mut self, sync: bool) -> Result<()> {
        let evicted = self.evicted.iter().map(|key| (&key[..], None));
        let changed = evicted.chain(self.batch.changes(Space::Cells).rows());
        let cached = changed.filter(|(key, _)| key[0] == self.generation).filter_map(|(key, row)| {
            // A set or map is cached whole, so a change to one of its rows only evicts it.
            let key = RowKey::parse(key).ok()?;
            Some((key.cell_prefix(), row.filter(|_| !key.table.kind().has_entries())))
        });
        let outcome = self.cache.write_through(cached, || self.storage.write(&self.batch, sync));
        self.batch.reset();
        self.evicted = Vec::new();
        outcome
    }

    /// Notes a write at `hlc`, and says whether it is surely newer than what the key holds.
    pub fn surely_newest(&mut self, key: &[u8], hlc: Hlc) -> bool {
        let slot = (hash(key) >> 32) as usize & (self.newest.len() - 1);
        if hlc > self.newest_of_all {
            (self.newest[slot], self.newest_of_all) = (hlc, hlc);
            return true;
        }
        let newest = self.newest[slot];
        self.newest[slot] = newest.max(hlc);
        hlc > newest
    }

    /// The row at `key`, unless a range marker hides it.
    pub fn live(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.get(Space::Cells, key)? {
            Some(row) if self.shades.hide(key, &row)? => Ok(None),
            row => Ok(row),
        }
    }

    pub fn tombstone(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let possible = self.tombstones > 0 && self.buried.may_hold(hash(key));
        if possible { self.get(Space::Tombstones, key) } else { Ok(None) }
    }

    pub fn bury(&mut self, key: &[u8], tombstone: &Tombstone) -> Result<()> {
        self.tombstones += u64::from(self.tombstone(key)?.is_none());
        self.buried.insert(hash(key));
        self.survives(key);
        self.batch.put_encoded(Space::Tombstones, key, tombstone);
        Ok(())
    }

    pub fn unbury(&mut self, key: &[u8]) -> Result<()> {
        if self.tombstone(key)?.is_some() {
            self.tombstones -= 1;
            self.batch.delete(Space::Tombstones, key);
        }
        Ok(())
    }

    pub fn begin_pass(&mut self) {
        self.surviving = Some(Filter(vec![0; self.buried.0.len()]));
    }

    /// Notes a tombstone that the present pass leaves.
    pub fn survives(&mut self, key: &[u8]) {
        if let Some(surviving) = &mut self.surviving {
            surviving.insert(hash(key));
        }
    }

    pub fn end_pass(&mut self) {
        if let Some(surviving) = self.surviving.take() {
            self.buried = surviving;
        }
    }

    /// The time of the newest removal from the cell at `key`.
    pub fn newest_removal(&self, table: TableId, key: &[u8]) -> Result<Option<Hlc>> {
        let mut newest = self.shades.over(key).map(|shade| shade.newest.hlc);
        self.scan(Space::Tombstones, key, &keys::cell_end(table, key), &mut |_, row| {
            newest = newest.max(Some(Tombstone::decode(row)?.newest()));
            Ok(true)
        })?;
        Ok(newest)
    }
}

impl Rows for Cells {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(row) = self.batch.get(space, key) {
            return Ok(row.map(<[u8]>::to_vec));
        }
        let cached = (space == Space::Cells).then(|| self.cache.copy(key));
        cached.flatten().map_or_else(|| self.storage.get(space, key), Ok)
    }

    fn scan(&self, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        self.batch.scan(&*self.storage, space, from, to, visit)
    }
}
