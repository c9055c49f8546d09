//! Discards the emptied cells that are stable. It walks the hints, so live cells cost it nothing.

use super::frame::{Emptied, Stored};
use super::layout::{Cell, Scope};
use super::projection::Projection;
use crate::hlc::Hlc;
use crate::storage::{Space, Storage};
use crate::{Result, codec};

/// One batch of a sweep.
pub struct Sweep<'a> {
    pub scope: Scope<'a>,
    /// What an emptied cell is, for the type that the caller says the scope holds.
    pub emptied: Emptied,
    /// Only a cell strictly below this time goes.
    pub stable: Hlc,
    pub after: Option<Cell<'a>>,
    pub limit: usize,
}

/// A bucket and a key.
type OwnedCell = (Vec<u8>, Vec<u8>);

#[derive(Default)]
pub struct Swept {
    pub scanned: usize,
    /// Cells that look emptied, but as those of another type do.
    pub skipped: usize,
    pub discarded: Vec<OwnedCell>,
    /// The last cell scanned, if more follow.
    pub resume: Option<OwnedCell>,
}

impl Projection {
    pub fn sweep(&self, sweep: &Sweep) -> Result<Swept> {
        let (mut swept, due) = self.with_storage(|storage| due_hints(storage, sweep))?;
        if due.is_empty() {
            return Ok(swept);
        }
        // A hint may be out of date, so the verdict is on the cell itself, with writers held off.
        self.commit(|storage, batch| {
            for (bucket, key) in due {
                let row_key = Cell { bucket: &bucket, key: &key }.row_key();
                match self.emptied(storage, &row_key)? {
                    None => batch.delete(Space::Tombstones, &row_key),
                    Some((emptied, _)) if emptied != sweep.emptied => swept.skipped += 1,
                    Some((_, hlc)) if hlc >= sweep.stable => {}
                    Some(_) => {
                        batch.delete(Space::Tombstones, &row_key);
                        batch.delete(Space::Cells, &row_key);
                        swept.discarded.push((bucket, key));
                    }
                }
            }
            Ok(())
        })?;
        Ok(swept)
    }

    fn emptied(&self, storage: &dyn Storage, row_key: &[u8]) -> Result<Option<(Emptied, Hlc)>> {
        let judge = |row: Option<&[u8]>| {
            Ok(row.map(Stored::unpack).transpose()?.and_then(|stored| Emptied::of(&stored.0.concat())))
        };
        let load = || judge(storage.get(Space::Cells, row_key)?.as_deref());
        self.cache.read(row_key, judge).unwrap_or_else(load)
    }
}

fn due_hints(storage: &dyn Storage, sweep: &Sweep) -> Result<(Swept, Vec<OwnedCell>)> {
    let (mut swept, mut due, mut last) = (Swept::default(), Vec::new(), None);
    sweep.scope.walk(storage, Space::Tombstones, sweep.after, |cell, hint| {
        if last.is_some() {
            swept.resume = last.take();
            return Ok(false);
        }
        let owned = || (cell.bucket.to_vec(), cell.key.to_vec());
        if codec::decode::<Hlc>("hint", hint)? < sweep.stable {
            due.push(owned());
        }
        swept.scanned += 1;
        last = (swept.scanned >= sweep.limit).then(owned);
        Ok(true)
    })?;
    Ok((swept, due))
}
