//! How rows are keyed.
//!
//! Every key but a record's starts with a generation byte. A bootstrap fills the next generation
//! beside the live one, and then replaces it in one step.

use crate::ids::digest;
use crate::{Dot, Error, Result, TableId};
use std::borrow::Cow;

/// The most bytes in a realm, and in a key.
pub const KEY_LIMIT: usize = 16 << 10;

/// A longer set member or map field is keyed by its hash.
const INLINE_ENTRY: usize = 128;

pub const TABLE_PREFIX: usize = 9;

pub type Generation = u8;

/// A realm and a key as `realm, 0, key`, which sorts by realm and then by key.
pub struct CellKey;

impl CellKey {
    pub fn fold(realm: &[u8], key: &[u8]) -> Result<Vec<u8>> {
        if realm.len() > KEY_LIMIT {
            return Err(Error::TooLarge("realm", KEY_LIMIT));
        }
        if key.len() > KEY_LIMIT {
            return Err(Error::TooLarge("key", KEY_LIMIT));
        }
        Ok([realm, &[0], key].concat())
    }

    /// The least cell above all those of `realm`.
    pub fn realm_end(realm: &[u8]) -> Vec<u8> {
        [realm, &[1]].concat()
    }

    pub fn unfold(cell: &[u8]) -> (&[u8], &[u8]) {
        let mut parts = cell.splitn(2, |&byte| byte == 0);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }
}

/// The key of a cell's one row or, for a type with entries, the prefix of all its rows. There the
/// cell is escaped and terminated, so that rows sort by cell whatever bytes follow.
pub fn cell(generation: Generation, table: TableId, cell: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(TABLE_PREFIX + cell.len());
    key.push(generation);
    key.extend_from_slice(&<[u8; 8]>::from(table));
    if table.kind().has_entries() {
        push_terminated(&mut key, cell);
    } else {
        key.extend_from_slice(cell);
    }
    key
}

/// The bounds of the rows of the cells with `from <= cell < to`. Without `to` they run to the table's end.
pub fn between(generation: Generation, id: TableId, from: &[u8], to: Option<&[u8]>) -> (Vec<u8>, Vec<u8>) {
    let to = to.map_or_else(|| prefix_end(&table(generation, id)), |to| cell(generation, id, to));
    (cell(generation, id, from), to)
}

/// Escapes and terminates `bytes`, so that keys sort by them whatever follows.
pub fn push_terminated(key: &mut Vec<u8>, bytes: &[u8]) {
    for &byte in bytes {
        key.push(byte);
        if byte == 0 {
            key.push(0xff);
        }
    }
    key.extend_from_slice(&[0, 0]);
}

pub fn terminator(escaped: &[u8]) -> Option<usize> {
    escaped.windows(2).position(|pair| pair == [0, 0])
}

pub fn unescape(escaped: &[u8]) -> Vec<u8> {
    let mut escaped = escaped.iter().copied();
    std::iter::from_fn(|| {
        let byte = escaped.next()?;
        if byte == 0 {
            escaped.next();
        }
        Some(byte)
    })
    .collect()
}

/// The least key above all the rows of the cell at `key`.
pub fn cell_end(table: TableId, key: &[u8]) -> Vec<u8> {
    if table.kind().has_entries() { prefix_end(key) } else { after(key) }
}

pub fn entry(cell_prefix: &[u8], entry: &[u8]) -> Vec<u8> {
    if is_inline(entry) {
        [cell_prefix, &[0], entry].concat()
    } else {
        [cell_prefix, &[1], &digest::<32>(entry)].concat()
    }
}

pub fn is_inline(entry: &[u8]) -> bool {
    entry.len() <= INLINE_ENTRY
}

/// A cell or tombstone key, taken apart.
pub struct RowKey<'a> {
    pub table: TableId,
    pub bytes: &'a [u8],
    cell_end: usize,
}

impl<'a> RowKey<'a> {
    pub fn parse(key: &'a [u8]) -> Result<Self> {
        let damaged = || Error::Corrupt("row key".into());
        let table = key.get(1..).and_then(|rest| rest.first_chunk::<8>()).ok_or_else(damaged)?;
        let table = TableId::try_from(*table).map_err(|_| damaged())?;
        let cell_end = if table.kind().has_entries() {
            TABLE_PREFIX + terminator(&key[TABLE_PREFIX..]).ok_or_else(damaged)? + 2
        } else {
            key.len()
        };
        Ok(Self { table, bytes: key, cell_end })
    }

    /// What every row of this cell starts with.
    pub fn cell_prefix(&self) -> &'a [u8] {
        &self.bytes[..self.cell_end]
    }

    pub fn cell(&self) -> Cow<'a, [u8]> {
        if !self.table.kind().has_entries() {
            return self.bytes[TABLE_PREFIX..].into();
        }
        unescape(&self.bytes[TABLE_PREFIX..self.cell_end - 2]).into()
    }

    /// The entry, unless it is so long that only its row holds it.
    pub fn inline_entry(&self) -> Option<&'a [u8]> {
        match &self.bytes[self.cell_end..] {
            [] => Some(&[]),
            [0, entry @ ..] => Some(entry),
            _ => None,
        }
    }
}

pub fn table(generation: Generation, table: TableId) -> Vec<u8> {
    [&[generation][..], &<[u8; 8]>::from(table)].concat()
}

/// `lead` and then an event's id, in number order within its epoch.
pub fn event(lead: u8, dot: Dot) -> Vec<u8> {
    [&[lead][..], &dot.epoch.0.to_be_bytes(), &dot.number.to_be_bytes()].concat()
}

pub fn in_generation(generation: Generation, key: &[u8]) -> Vec<u8> {
    [&[generation], &key[1..]].concat()
}

/// The least key above `key`.
pub fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// The least key above all that start with `prefix`. No key of ours starts with 18 bytes of 0xff.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|&byte| byte != 0xff) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        None => vec![0xff; 18],
    }
}
