//! A last-writer-wins key's versions. The newest is its cell or its tombstone. A versioned table keeps
//! the others in a space of their own, newest first, and an expiring cell is also listed by its time.

use crate::cells::Cells;
use crate::hlc::Hlc;
use crate::keys::{self, TABLE_PREFIX};
use crate::storage::{Rows, Space};
use crate::{Dot, Error, Result, Stamp, codec, quorum};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Version<'a> {
    pub stamp: Stamp,
    pub event: Dot,
    /// In Unix milliseconds.
    pub expires: Option<u64>,
    /// `None` for a delete.
    #[serde(borrow, with = "serde_bytes")]
    pub value: Option<&'a [u8]>,
}

impl<'a> Version<'a> {
    pub fn decode(row: &'a [u8]) -> Result<Self> {
        codec::decode("version", row)
    }

    pub fn deleted((stamp, event): (Stamp, Dot)) -> Self {
        Self { stamp, event, expires: None, value: None }
    }

    pub fn value_at(&self, wall_millis: u64) -> Option<&'a [u8]> {
        self.value.filter(|_| self.expires.is_none_or(|expires| wall_millis < expires))
    }

    /// Its cost against a budget, as a version of the cell at `key`.
    pub fn weight(&self, key: &[u8]) -> u64 {
        weight(key, self.value)
    }
}

/// The byte between realm and key, and the one that leads a value, are not the caller's.
pub fn weight(key: &[u8], value: Option<&[u8]>) -> u64 {
    let value = value.map_or(0, |value| value.len().saturating_sub(1));
    (key.len().saturating_sub(TABLE_PREFIX + 1) + value + quorum::OVERHEAD_BYTES) as u64
}

/// What the old versions of the cell at `key` start with. Prefixes sort as their cells do.
pub fn prefix(key: &[u8]) -> Vec<u8> {
    let (table, cell) = key.split_at(TABLE_PREFIX.min(key.len()));
    let mut prefix = table.to_vec();
    keys::push_terminated(&mut prefix, cell);
    prefix
}

/// The key of the cell that an old version belongs to.
pub fn cell_key(version_key: &[u8]) -> Result<Vec<u8>> {
    let parts = version_key.split_at_checked(TABLE_PREFIX);
    let parts = parts.and_then(|(table, rest)| Some((table, &rest[..keys::terminator(rest)?])));
    let (table, cell) = parts.ok_or_else(|| Error::Corrupt("version key".into()))?;
    Ok([table, &keys::unescape(cell)].concat())
}

fn expiry_key(key: &[u8], expires: u64) -> Vec<u8> {
    [&key[..1], &expires.to_be_bytes(), &key[1..]].concat()
}

/// The bounds of the index rows of the cells that have expired by `wall_millis`.
pub fn expired_by(generation: keys::Generation, wall_millis: u64) -> (Vec<u8>, Vec<u8>) {
    (vec![generation], expiry_key(&[generation], wall_millis.saturating_add(1)))
}

/// An index row, taken apart.
pub struct Expiry {
    pub key: Vec<u8>,
    pub expires: u64,
    /// The write's own time, with the event that made it.
    pub write: Stamp,
}

impl Expiry {
    pub fn decode(index_key: &[u8], row: &[u8]) -> Result<Self> {
        let (lead, rest) =
            index_key.split_first_chunk::<9>().ok_or_else(|| Error::Corrupt("expiry".into()))?;
        let [generation, expires @ ..] = *lead;
        let (hlc, dot): (Hlc, Dot) = codec::decode("expiry", row)?;
        let key = [&[generation], rest].concat();
        Ok(Self { key, expires: u64::from_be_bytes(expires), write: Stamp { hlc, dot } })
    }
}

impl Cells {
    pub fn keep_version(&mut self, key: &[u8], version: &Version) {
        let Version { stamp, event, .. } = *version;
        let order = [!stamp.hlc, !stamp.dot.epoch.0, !stamp.dot.number, event.epoch.0, event.number];
        let mut key = prefix(key);
        key.extend(order.into_iter().flat_map(u64::to_be_bytes));
        self.batch.put_encoded(Space::Versions, &key, version);
    }

    pub fn list_expiry(&mut self, key: &[u8], version: &Version) {
        if let Some(expires) = version.expires {
            self.batch.put_encoded(
                Space::Expiries,
                &expiry_key(key, expires),
                &(version.stamp.hlc, version.event),
            );
        }
    }

    /// To be called when a cell's row or tombstone gives way.
    pub fn supersede(&mut self, key: &[u8], version: &Version, versioned: bool) {
        if let Some(expires) = version.expires {
            self.batch.delete(Space::Expiries, &expiry_key(key, expires));
        }
        if versioned {
            self.keep_version(key, version);
        }
    }

    /// Visits the old versions of the cell at `key`, newest first, while `visit` says to go on.
    pub fn old_versions(&self, key: &[u8], mut visit: impl FnMut(Version) -> bool) -> Result<()> {
        self.scan_prefix(Space::Versions, &prefix(key), &mut |_, row| Ok(visit(Version::decode(row)?)))
    }

    /// Whether any cell with `from <= key < to` has an old version below `stamp`.
    pub fn has_versions_below(&self, (from, to): (&[u8], &[u8]), stamp: Stamp) -> Result<bool> {
        let mut found = false;
        self.scan(Space::Versions, &prefix(from), &prefix(to), &mut |_, row| {
            found = Version::decode(row)?.stamp <= stamp;
            Ok(!found)
        })?;
        Ok(found)
    }

    pub fn has_versions(&self, key: &[u8]) -> Result<bool> {
        let mut found = false;
        self.old_versions(key, |_| {
            found = true;
            false
        })?;
        Ok(found)
    }
}
