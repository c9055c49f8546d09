use super::{Changes, Rows, Space, Visit};
use crate::{Result, codec, keys};
use serde::Serialize;

/// The keys with `from <= key < to`.
#[derive(Debug, Clone)]
pub struct Span {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    /// About how many rows it holds, from which an engine judges when to compact.
    pub rows: u64,
}

impl Span {
    pub fn prefix(prefix: &[u8], rows: u64) -> Self {
        Self { from: prefix.to_vec(), to: keys::prefix_end(prefix), rows }
    }

    pub fn holds(&self, key: &[u8]) -> bool {
        self.from.as_slice() <= key && key < self.to.as_slice()
    }
}

/// Changes to be written at once. Until then they can be read through, over the stored rows.
#[derive(Debug, Default)]
pub struct Batch {
    spaces: [Changes; Space::COUNT],
    marks: Option<[usize; Space::COUNT]>,
}

impl Batch {
    pub fn changes(&self, space: Space) -> &Changes {
        &self.spaces[space as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.spaces.iter().all(Changes::is_empty)
    }

    /// About the size of the rows, encoded.
    pub fn bytes(&self) -> usize {
        self.spaces.iter().map(|changes| changes.bytes() + 12 * changes.len()).sum()
    }

    pub fn put(&mut self, space: Space, key: &[u8], value: &[u8]) {
        self.set(space, key, Some(|bytes: &mut Vec<u8>| bytes.extend_from_slice(value)));
    }

    pub(crate) fn put_encoded(&mut self, space: Space, key: &[u8], value: &impl Serialize) {
        self.set(space, key, Some(|bytes: &mut Vec<u8>| codec::append(bytes, value)));
    }

    pub fn delete(&mut self, space: Space, key: &[u8]) {
        self.set(space, key, None::<fn(&mut Vec<u8>)>);
    }

    fn set(&mut self, space: Space, key: &[u8], write: Option<impl FnOnce(&mut Vec<u8>)>) {
        let changes = &mut self.spaces[space as usize];
        changes.set(key, write);
        if self.marks.is_none() {
            changes.drop_replaced();
        }
    }

    pub fn clear(&mut self, space: Space, span: Span) {
        if span.from < span.to {
            self.spaces[space as usize].clear(span);
        }
    }

    /// The puts and deletes from here on can be taken back, if no range is cleared meanwhile.
    pub(crate) fn begin(&mut self) {
        self.marks = Some(self.spaces.each_ref().map(Changes::mark));
    }

    pub(crate) fn keep(&mut self) {
        self.marks = None;
    }

    pub(crate) fn roll_back(&mut self) {
        for (changes, mark) in self.spaces.iter_mut().zip(self.marks.take().into_iter().flatten()) {
            changes.rewind(mark);
        }
    }

    /// Starts the next batch in this one's memory.
    pub(crate) fn reset(&mut self) {
        self.spaces.iter_mut().for_each(Changes::reset);
    }

    /// What the batch makes of a row, unless it leaves that alone.
    pub(crate) fn get(&self, space: Space, key: &[u8]) -> Option<Option<&[u8]>> {
        let changes = self.changes(space);
        changes.get(key).map(|(_, value)| value).or_else(|| changes.clears(key).then_some(None))
    }

    pub(crate) fn scan(
        &self,
        stored: &dyn Rows,
        space: Space,
        from: &[u8],
        to: &[u8],
        visit: Visit,
    ) -> Result<()> {
        if from >= to {
            return Ok(());
        }
        let changes = self.changes(space);
        let mut changed =
            (!changes.is_empty()).then(|| changes.between(from, to)).into_iter().flatten().peekable();
        let mut going = true;
        stored.scan(space, from, to, &mut |key, value| {
            let mut replaced = false;
            while going && let Some((new_key, new)) = changed.next_if(|&(new_key, _)| new_key <= key) {
                replaced = new_key == key;
                going = new.map_or(Ok(true), |new| visit(new_key, new))?;
            }
            if going && !replaced && !changes.clears(key) {
                going = visit(key, value)?;
            }
            Ok(going)
        })?;
        while going && let Some((key, value)) = changed.next() {
            going = value.map_or(Ok(true), |value| visit(key, value))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Memory;
    use std::collections::BTreeMap;

    #[test]
    fn holds_what_a_sorted_map_would() {
        let (mut batch, mut random) = (Batch::default(), fastrand::Rng::with_seed(1));
        let (mut model, mut before) = (BTreeMap::<Vec<u8>, Option<Vec<u8>>>::new(), None);
        for _ in 0..20_000 {
            let mut key =
                || [vec![7; random.usize(..3) * 9], vec![random.u8(..3); random.usize(..3)]].concat();
            let (key, other) = (key(), key());
            match (random.u8(..40), before.is_some()) {
                (0, false) => {
                    model.retain(|held, _| !(&key..&other).contains(&held));
                    batch.clear(Space::Cells, Span { from: key, to: other, rows: 0 });
                }
                (1, false) => (_, before) = (batch.begin(), Some(model.clone())),
                (2, false) if random.u8(..8) == 0 => _ = (batch.reset(), model.clear()),
                (0..3, true) => (_, model) = (batch.roll_back(), before.take().unwrap()),
                (3..6, true) => (_, before) = (batch.keep(), None),
                (6..9, _) => {
                    let mut expected = model.iter().filter(|(held, value)| **held >= key && value.is_some());
                    let visit: Visit = &mut |key, _| Ok(expected.next().unwrap().0 == key);
                    batch.scan(&Memory::default(), Space::Cells, &key, &[8], visit).unwrap();
                    assert_eq!(expected.next(), None);
                }
                (9..16, _) => _ = (batch.delete(Space::Cells, &key), model.insert(key, None)),
                _ => {
                    let value = vec![random.u8(..); random.usize(..2) * 100_000];
                    batch.put(Space::Cells, &key, &value);
                    model.insert(key, Some(value));
                }
            }
            let expected = model.iter().map(|(key, value)| (&key[..], value.as_deref()));
            assert!(batch.changes(Space::Cells).sorted().eq(expected));
        }
    }
}
