//! What a batch does to one space. The rows lie in one buffer, so that writing one seldom allocates.

use super::Span;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound::{Excluded, Included};
use std::sync::OnceLock;

/// A key, and its value or `None` for a delete.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// What is kept for the next batch, and the least that replaced rows may take before they are dropped.
const SPARE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy)]
struct Slot {
    hash: u64,
    key_at: usize,
    value_at: usize,
    end: usize,
    deletes: bool,
    /// The slot that had this key before.
    replaces: Option<usize>,
}

impl Slot {
    fn size(self) -> usize {
        self.end - self.key_at
    }

    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.key_at..self.value_at]
    }

    fn change(self, bytes: &[u8]) -> Change<'_> {
        (self.key(bytes), (!self.deletes).then(|| &bytes[self.value_at..self.end]))
    }
}

/// First the range deletes, then the rows.
#[derive(Debug, Default)]
pub struct Changes {
    pub cleared: Vec<Span>,
    bytes: Vec<u8>,
    /// In the order of writing, with those that have been replaced.
    slots: Vec<Slot>,
    /// Each key's last slot.
    latest: HashTable<usize>,
    hasher: RandomState,
    replaced_bytes: usize,
    /// Kept from the first scan on, with any that are taken back. Most batches are never scanned.
    keys: OnceLock<BTreeSet<Vec<u8>>>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.latest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty() && self.cleared.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len() - self.replaced_bytes
    }

    /// In no order.
    pub fn rows(&self) -> impl Iterator<Item = Change<'_>> {
        self.latest.iter().map(|&slot| self.slots[slot].change(&self.bytes))
    }

    pub fn sorted(&self) -> impl Iterator<Item = Change<'_>> {
        // Keys mostly share a long start, and the eight bytes after it mostly decide.
        let first = self.rows().next().map_or(&[][..], |(key, _)| key);
        let shared =
            self.rows().fold(first.len(), |shared, (key, _)| match key.starts_with(&first[..shared]) {
                true => shared,
                false => first.iter().zip(key).take_while(|(a, b)| a == b).count(),
            });
        let key = |slot: usize| self.slots[slot].key(&self.bytes);
        let lead = |rest: &[u8]| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        let mut order = Vec::from_iter(
            self.latest.iter().map(|&slot| (u64::from_be_bytes(lead(&key(slot)[shared..])), slot)),
        );
        order.sort_unstable_by_key(|&(lead, _)| lead);
        for tie in order.chunk_by_mut(|a, b| a.0 == b.0) {
            tie.sort_unstable_by_key(|&(_, slot)| key(slot));
        }
        order.into_iter().map(|(_, slot)| self.slots[slot].change(&self.bytes))
    }

    pub(super) fn between(&self, from: &[u8], to: &[u8]) -> impl Iterator<Item = Change<'_>> {
        let keys = self.keys.get_or_init(|| self.rows().map(|(key, _)| key.to_vec()).collect());
        keys.range::<[u8], _>((Included(from), Excluded(to))).filter_map(|key| self.get(key))
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Change<'_>> {
        let found =
            self.latest.find(self.hasher.hash_one(key), |&slot| self.slots[slot].key(&self.bytes) == key);
        found.map(|&slot| self.slots[slot].change(&self.bytes))
    }

    pub(super) fn clears(&self, key: &[u8]) -> bool {
        self.cleared.iter().any(|span| span.holds(key))
    }

    /// `write` appends the value, and `None` deletes.
    pub(super) fn set(&mut self, key: &[u8], write: Option<impl FnOnce(&mut Vec<u8>)>) {
        let key_at = self.bytes.len();
        self.bytes.extend_from_slice(key);
        let deletes = write.map(|write| write(&mut self.bytes)).is_none();
        let Self { bytes, slots, latest, .. } = self;
        let (hash, is_same) = (self.hasher.hash_one(key), |&other: &usize| slots[other].key(bytes) == key);
        let replaces = match latest.entry(hash, is_same, |&other| slots[other].hash) {
            Entry::Occupied(mut entry) => Some(std::mem::replace(entry.get_mut(), slots.len())),
            Entry::Vacant(entry) => {
                entry.insert(slots.len());
                self.keys.get_mut().map(|keys| keys.insert(key.to_vec()));
                None
            }
        };
        self.replaced_bytes += replaces.map_or(0, |slot| slots[slot].size());
        slots.push(Slot { hash, key_at, value_at: key_at + key.len(), end: bytes.len(), deletes, replaces });
    }

    pub(super) fn clear(&mut self, span: Span) {
        if self.rows().any(|(key, _)| span.holds(key)) {
            self.keep_only(|key| !span.holds(key));
        }
        self.cleared.push(span);
    }

    /// Keeps memory in step with the rows, however often a large one is replaced.
    pub(super) fn drop_replaced(&mut self) {
        if self.replaced_bytes > self.bytes() + SPARE_BYTES {
            self.keep_only(|_| true);
        }
    }

    fn keep_only(&mut self, stays: impl Fn(&[u8]) -> bool) {
        let mut old = std::mem::take(self);
        self.cleared = std::mem::take(&mut old.cleared);
        for (key, value) in old.rows().filter(|(key, _)| stays(key)) {
            self.set(key, value.map(|value| move |bytes: &mut Vec<u8>| bytes.extend_from_slice(value)));
        }
    }

    /// The number of puts and deletes so far, to be given to `rewind`.
    pub(super) fn mark(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn rewind(&mut self, mark: usize) {
        while self.slots.len() > mark
            && let Some(undone) = self.slots.pop()
            && let Ok(mut entry) = self.latest.find_entry(undone.hash, |&slot| slot == self.slots.len())
        {
            self.bytes.truncate(undone.key_at);
            match undone.replaces {
                Some(earlier) => {
                    *entry.get_mut() = earlier;
                    self.replaced_bytes -= self.slots[earlier].size();
                }
                None => drop(entry.remove()),
            }
        }
    }

    pub(super) fn reset(&mut self) {
        // Going through a table that a large batch has grown would cost a small one more than its rows.
        let is_oversized = self.latest.capacity() > 8 * (self.len() + 8);
        if is_oversized || self.bytes.capacity() > SPARE_BYTES {
            *self = Self::default();
        }
        self.cleared.clear();
        self.bytes.clear();
        self.slots.clear();
        self.latest.clear();
        (self.replaced_bytes, self.keys) = Default::default();
    }
}
