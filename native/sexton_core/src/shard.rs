//! One part of the row cache. Its rows lie end to end in one buffer, so its memory does not depend on
//! which threads fill it.

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::BuildHasher;
use std::ops::Range;

/// An entry is its state, two bytes for its key's length, four for its row's, the key and the row.
const HEADER: usize = 7;
const UNREAD: u8 = 0;
const READ: u8 = 1;
const DEAD: u8 = 2;
/// The buffer grows in few steps, since each leaves the last one's pages behind.
const GROWTH: usize = 8;
/// A shard has at most one entry for this many of its bytes, which bounds its index.
const BYTES_FOR_AN_ENTRY: usize = 64;

/// Where an entry's key and row lie.
fn parts(entries: &[u8], at: usize) -> (Range<usize>, Range<usize>) {
    let [_, k0, k1, row_length @ ..]: [u8; HEADER] = *entries[at..].first_chunk().expect("an entry is whole");
    let row_at = at + HEADER + usize::from(u16::from_le_bytes([k0, k1]));
    (at + HEADER..row_at, row_at..row_at + u32::from_le_bytes(row_length) as usize)
}

#[derive(Default)]
pub struct Shard {
    /// Oldest first.
    entries: Vec<u8>,
    index: HashTable<u32>,
    dead_bytes: usize,
    /// Counts the applier's changes, so that a reader cannot put back a row that has been replaced.
    pub version: u64,
}

/// What the shards of one cache have in common.
pub struct Layout {
    pub hasher: RandomState,
    pub most_bytes: usize,
}

impl Layout {
    fn hash_at(&self, entries: &[u8], at: u32) -> u64 {
        self.hasher.hash_one(&entries[parts(entries, at as usize).0])
    }

    fn most_entries(&self) -> usize {
        self.most_bytes.div_ceil(BYTES_FOR_AN_ENTRY)
    }
}

impl Shard {
    pub fn get(&mut self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        let entries = &mut self.entries;
        let at = *self.index.find(hash, |&at| entries[parts(entries, at as usize).0] == *key)? as usize;
        entries[at] = READ;
        Some(&entries[parts(entries, at).1])
    }

    /// `None` only forgets the key.
    pub fn set(&mut self, layout: &Layout, hash: u64, key: &[u8], row: Option<&[u8]>) {
        let entries = &mut self.entries;
        if let Ok(found) = self.index.find_entry(hash, |&at| entries[parts(entries, at as usize).0] == *key) {
            let at = *found.get() as usize;
            let old = parts(entries, at).1;
            if let Some(row) = row.filter(|row| row.len() == old.len()) {
                return entries[old].copy_from_slice(row);
            }
            entries[at] = DEAD;
            self.dead_bytes += old.end - at;
            found.remove();
        }
        let Some((row, key_length)) = row.zip(u16::try_from(key.len()).ok()) else { return };
        let size = HEADER + key.len() + row.len();
        if size <= layout.most_bytes {
            self.make_room(layout, size);
            let at = self.entries.len();
            self.entries.push(UNREAD);
            self.entries.extend(key_length.to_le_bytes());
            self.entries.extend((row.len() as u32).to_le_bytes());
            self.entries.extend_from_slice(key);
            self.entries.extend_from_slice(row);
            self.list(layout, hash, at);
        }
    }

    fn list(&mut self, layout: &Layout, hash: u64, at: usize) {
        self.index.insert_unique(hash, at as u32, |&at| layout.hash_at(&self.entries, at));
    }

    fn make_room(&mut self, layout: &Layout, size: usize) {
        while self.index.len() >= layout.most_entries() {
            self.compact(layout, (self.entries.len() - self.dead_bytes) / 4);
        }
        while self.entries.len() + size > self.entries.capacity() {
            let (held, capacity) = (self.entries.len(), self.entries.capacity());
            if self.dead_bytes > held / 2 {
                self.compact(layout, 0);
            } else if capacity < layout.most_bytes {
                let steps = std::iter::successors(Some(layout.most_bytes), |step| Some(step / GROWTH));
                let grown = steps.take_while(|&step| step > capacity).last().unwrap_or(layout.most_bytes);
                self.entries.reserve_exact(grown - held);
                // Growing the index reads every key again, so it is done while they are few.
                let expected = (self.index.len() * grown / held.max(1)).min(layout.most_entries());
                self.index.reserve(expected - self.index.len(), |&at| layout.hash_at(&self.entries, at));
            } else {
                self.compact(layout, size.max(capacity / 4).saturating_sub(self.dead_bytes));
            }
        }
    }

    /// Drops the dead entries, and `excess` bytes of the oldest. One that has been read is spared once.
    fn compact(&mut self, layout: &Layout, mut excess: usize) {
        let (mut at, mut kept) = (0, 0);
        self.index.clear();
        while at < self.entries.len() {
            let (key, Range { end, .. }) = parts(&self.entries, at);
            match self.entries[at] {
                DEAD => {}
                UNREAD if excess > 0 => excess = excess.saturating_sub(end - at),
                state => {
                    let hash = layout.hasher.hash_one(&self.entries[key]);
                    self.entries[at] = if excess > 0 { UNREAD } else { state };
                    self.entries.copy_within(at..end, kept);
                    self.list(layout, hash, kept);
                    kept += end - at;
                }
            }
            at = end;
        }
        self.entries.truncate(kept);
        self.dead_bytes = 0;
    }

    pub fn clear(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;

    #[test]
    fn gives_the_latest_row_or_none_and_keeps_one_that_is_read() {
        let layout = Layout { hasher: RandomState::default(), most_bytes: 4000 };
        let (mut shard, mut model, mut random) =
            (Shard::default(), HashMap::new(), fastrand::Rng::with_seed(1));
        let hash = |key: &[u8]| layout.hasher.hash_one(key);
        shard.set(&layout, hash(b"hot"), b"hot", Some(b"row"));
        for _ in 0..50_000 {
            let (key, other) = ([random.u8(..)], [random.u8(..)]);
            let row = (random.u8(..5) > 0).then(|| vec![random.u8(..); random.usize(..4) * 30]);
            shard.set(&layout, hash(&key), &key, row.as_deref());
            assert_eq!(shard.get(hash(b"hot"), b"hot"), Some(&b"row"[..]));
            if random.u8(..8) == 0 {
                assert_eq!(shard.get(hash(&key), &key), row.as_deref());
            }
            model.insert(key, row);
            if let Some(found) = shard.get(hash(&other), &other) {
                assert_eq!(Some(found), model[&other].as_deref());
            }
            assert!(shard.entries.capacity() <= layout.most_bytes && shard.index.len() <= 63);
        }
    }
}
