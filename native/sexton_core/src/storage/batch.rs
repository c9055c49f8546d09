use super::{Rows, Space, Visit};
use crate::{Result, keys};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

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
}

/// What a batch does to one space: first the range deletes, then the rows (`None` deletes).
#[derive(Debug, Default)]
pub struct Changes {
    pub cleared: Vec<Span>,
    pub rows: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Changes {
    fn clears(&self, key: &[u8]) -> bool {
        self.cleared.iter().any(|span| span.from.as_slice() <= key && key < span.to.as_slice())
    }
}

/// A row's state in the batch before a change: untouched, deleted or written.
type Undo = (Space, Vec<u8>, Option<Option<Vec<u8>>>);

/// Changes to be written at once. Until then they can be read through, over the stored rows.
#[derive(Debug, Default)]
pub struct Batch {
    spaces: [Changes; Space::COUNT],
    undo: Option<Vec<Undo>>,
}

impl Batch {
    pub fn changes(&self, space: Space) -> &Changes {
        &self.spaces[space as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.spaces.iter().all(|changes| changes.rows.is_empty() && changes.cleared.is_empty())
    }

    /// About the size of the rows, encoded.
    pub fn bytes(&self) -> usize {
        let rows = self.spaces.iter().flat_map(|changes| &changes.rows);
        rows.map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len) + 12).sum()
    }

    pub fn put(&mut self, space: Space, key: Vec<u8>, value: Vec<u8>) {
        self.set(space, key, Some(value));
    }

    pub fn delete(&mut self, space: Space, key: Vec<u8>) {
        self.set(space, key, None);
    }

    fn set(&mut self, space: Space, key: Vec<u8>, value: Option<Vec<u8>>) {
        let rows = &mut self.spaces[space as usize].rows;
        match &mut self.undo {
            Some(undo) => undo.push((space, key.clone(), rows.insert(key, value))),
            None => drop(rows.insert(key, value)),
        }
    }

    pub fn clear(&mut self, space: Space, span: Span) {
        if span.from < span.to {
            let changes = &mut self.spaces[space as usize];
            changes.rows.retain(|key, _| *key < span.from || *key >= span.to);
            changes.cleared.push(span);
        }
    }

    /// Starts remembering puts and deletes, so that they can be taken back.
    pub fn begin(&mut self) {
        self.undo = Some(Vec::new());
    }

    pub fn keep(&mut self) {
        self.undo = None;
    }

    pub fn roll_back(&mut self) {
        for (space, key, before) in self.undo.take().into_iter().flatten().rev() {
            let rows = &mut self.spaces[space as usize].rows;
            match before {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }

    pub fn get(&self, stored: &dyn Rows, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let changes = self.changes(space);
        match changes.rows.get(key) {
            Some(value) => Ok(value.clone()),
            None if changes.clears(key) => Ok(None),
            None => stored.get(space, key),
        }
    }

    pub fn scan(&self, stored: &dyn Rows, space: Space, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        if from >= to {
            return Ok(());
        }
        let changes = self.changes(space);
        let mut changed = changes.rows.range::<[u8], _>((Included(from), Excluded(to))).peekable();
        let mut going = true;
        stored.scan(space, from, to, &mut |key, value| {
            let mut replaced = false;
            while going
                && let Some((new_key, new)) = changed.next_if(|(new_key, _)| new_key.as_slice() <= key)
            {
                replaced = new_key == key;
                going = new.as_ref().map_or(Ok(true), |new| visit(new_key, new))?;
            }
            if going && !replaced && !changes.clears(key) {
                going = visit(key, value)?;
            }
            Ok(going)
        })?;
        while going && let Some((key, value)) = changed.next() {
            going = value.as_ref().map_or(Ok(true), |value| visit(key, value))?;
        }
        Ok(())
    }
}
