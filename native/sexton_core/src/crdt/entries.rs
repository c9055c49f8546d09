//! Sets, maps, flags and the multi-value register: entries that are written and removed one by one.
//!
//! An entry's row lists the writes to it that no later operation has seen. A flag or a register is a
//! cell with one nameless entry.

use super::{Cause, Crdt, Issue, Kind, Licence, Trace, Value, Verdict, WallClock};
use crate::cells::{Cells, Removal, Tombstone};
use crate::event::{At, Edit, Op};
use crate::hlc::Hlc;
use crate::keys::{self, RowKey};
use crate::storage::{Rows, Space};
use crate::{Error, Result, Stamp, codec};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(PartialEq)]
pub enum Shape {
    Set,
    Map,
    Flag,
    Register,
}

/// What happens when a write and a removal have not seen each other.
#[derive(PartialEq)]
pub enum Policy {
    AddWins,
    RemoveWins,
    /// The removal also beats every later write, so it is data and stays.
    RemoveForEver,
    GrowOnly,
}

pub struct Entries(pub Kind, pub Shape, pub Policy);

#[derive(Serialize, Deserialize)]
struct Sibling<'a> {
    stamp: Stamp,
    #[serde(with = "serde_bytes")]
    value: &'a [u8],
}

#[derive(Default, Serialize, Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    siblings: Vec<Sibling<'a>>,
    removed_for_ever: Option<Stamp>,
    /// The entry, where it is too long for the key.
    #[serde(with = "serde_bytes")]
    long_entry: &'a [u8],
}

fn decode(row: &[u8]) -> Result<Row<'_>> {
    codec::decode("entry", row)
}

fn one_edit<'a>(entry: Cow<'a, [u8]>, value: Option<&'a [u8]>) -> Op<'a> {
    Op::Edit(vec![Edit { entry, value }])
}

impl Entries {
    /// A removal for each entry that the cell shows.
    fn remove_all(&self, cells: &Cells, key: &[u8]) -> Result<Vec<Edit<'static>>> {
        if !self.0.has_entries() {
            return Ok(vec![Edit { entry: Vec::new().into(), value: None }]);
        }
        let mut edits = Vec::new();
        cells.scan_prefix(Space::Cells, key, &mut |key, row| {
            let (hidden, row) = (cells.shades.hide(key, row)?, decode(row)?);
            if !hidden && !row.siblings.is_empty() {
                let entry = RowKey::parse(key)?.inline_entry().unwrap_or(row.long_entry);
                edits.push(Edit { entry: entry.to_vec().into(), value: None });
            }
            Ok(true)
        })?;
        Ok(edits)
    }

    /// Edits in one operation do not see each other, so the policy leaves one for each entry.
    fn one_for_each_entry<'a>(&self, edits: Vec<Edit<'a>>) -> Vec<Edit<'a>> {
        let mut chosen: BTreeMap<_, Option<&[u8]>> = BTreeMap::new();
        for Edit { entry, value } in edits {
            let earlier = chosen.entry(entry).or_insert(value);
            *earlier = if self.2 == Policy::AddWins { value.or(*earlier) } else { earlier.and(value) };
        }
        chosen.into_iter().map(|(entry, value)| Edit { entry, value }).collect()
    }

    fn edit(&self, cells: &mut Cells, key: &[u8], edit: &Edit, cause: &Cause) -> Result<bool> {
        let stored = cells.live(key)?;
        let mut row = stored.as_deref().map_or(Ok(Row::default()), decode)?;
        if row.removed_for_ever.is_some() {
            return Ok(false);
        }
        row.long_entry = if keys::is_inline(&edit.entry) { &[] } else { &edit.entry };
        row.siblings.retain(|sibling| !cause.saw(sibling.stamp.dot));
        let mut unseen_removals = Vec::new();
        if let Some(tombstone) = cells.tombstone(key)? {
            let tombstone = Tombstone::decode(&tombstone)?;
            let beaten = |event| cells.shades.over(key).is_some_and(|shade| shade.hides(self.0, event));
            let counts = |removal: &Removal| !cause.saw(removal.event.dot) && !beaten(removal.event);
            unseen_removals.extend(tombstone.removals().filter(counts));
        }
        match edit.value {
            Some(_) if self.2 == Policy::RemoveWins && !unseen_removals.is_empty() => return Ok(false),
            Some(value) => row.siblings.push(Sibling { stamp: cause.stamp, value }),
            None if self.2 == Policy::RemoveForEver => {
                row.siblings.clear();
                row.removed_for_ever = Some(cause.stamp);
            }
            None => {
                if self.2 == Policy::RemoveWins {
                    row.siblings.clear();
                }
                let first = Removal { event: cause.stamp, at: None };
                cells.bury(key, &Tombstone { first, others: unseen_removals, long_entry: row.long_entry })?;
            }
        }
        if !row.siblings.is_empty() || row.removed_for_ever.is_some() {
            row.siblings.sort_by_key(|sibling| sibling.stamp);
            cells.batch.put_encoded(Space::Cells, key, &row);
        } else if stored.is_some() {
            cells.batch.delete(Space::Cells, key);
        }
        Ok(true)
    }
}

impl Crdt for Entries {
    fn check(&self, op: &Op) -> Result<()> {
        let fits = |edit: &Edit| {
            (self.0.has_entries() || edit.entry.is_empty())
                && edit.value.map_or(self.2 != Policy::GrowOnly, |value| {
                    value.is_empty() == matches!(self.1, Shape::Set | Shape::Flag)
                })
        };
        match op {
            Op::Clear(_) if self.2 == Policy::GrowOnly => Err(Error::NoRemovalOp(self.0)),
            Op::Clear(At::Now) => Ok(()),
            Op::Edit(edits) if edits.iter().all(fits) => Ok(()),
            _ => Err(Error::BadOp(self.0)),
        }
    }

    fn settle<'a>(&self, cells: &Cells, key: &[u8], op: Op<'a>, _issue: &Issue) -> Result<Option<Op<'a>>> {
        let edits = match op {
            Op::Edit(edits) if edits.len() == 1 => edits,
            Op::Edit(edits) => self.one_for_each_entry(edits),
            _ => self.remove_all(cells, key)?,
        };
        Ok((!edits.is_empty()).then_some(Op::Edit(edits)))
    }

    fn apply(&self, cells: &mut Cells, key: &[u8], op: &Op, cause: &Cause) -> Result<bool> {
        let Op::Edit(edits) = op else { return Ok(false) };
        let mut changed = false;
        for edit in edits {
            let entry_key = self.0.has_entries().then(|| keys::entry(key, &edit.entry));
            changed |= self.edit(cells, entry_key.as_deref().unwrap_or(key), edit, cause)?;
        }
        Ok(changed)
    }

    fn read<'a>(&self, key: &RowKey, row: &'a [u8], _now: WallClock) -> Result<Option<(Value<'a>, Hlc)>> {
        let row = decode(row)?;
        let Some(newest) = row.siblings.last() else { return Ok(None) };
        let entry = || key.inline_entry().unwrap_or(row.long_entry).to_vec();
        let siblings = || row.siblings.iter().map(|sibling| sibling.value.to_vec()).collect();
        let value = match self.1 {
            Shape::Set => Value::List(vec![entry()]),
            Shape::Map => Value::Map(vec![(entry(), siblings())]),
            Shape::Flag => Value::Raised,
            Shape::Register => Value::List(siblings()),
        };
        Ok(Some((value, newest.stamp.hlc)))
    }

    fn stamp(&self, row: &[u8]) -> Result<Option<Stamp>> {
        let row = decode(row)?;
        Ok(row.siblings.last().map(|sibling| sibling.stamp).or(row.removed_for_ever))
    }

    fn verdict<'a>(&self, tombstone: &Tombstone<'a>, licence: &Licence) -> Verdict<'a> {
        let unstable = tombstone.removals().filter(|removal| !licence.allows(removal.event));
        match Tombstone::of(unstable, tombstone.long_entry) {
            None => Verdict::Discard,
            Some(rest) if rest == *tombstone => Verdict::Keep,
            Some(rest) => Verdict::Rewrite(rest),
        }
    }

    fn traces<'a>(&self, key: &RowKey<'a>, row: &'a [u8]) -> Result<Vec<Trace<'a>>> {
        let row = decode(row)?;
        let entry = key.inline_entry().unwrap_or(row.long_entry);
        let writes = row.siblings.iter().map(|sibling| (sibling.stamp, Some(sibling.value)));
        let removal = row.removed_for_ever.map(|stamp| (stamp, None));
        Ok(writes
            .chain(removal)
            .map(|(event, value)| Trace { event, op: one_edit(entry.into(), value), expires: None })
            .collect())
    }

    fn removal<'a>(&self, entry: Cow<'a, [u8]>, _stamp: Stamp) -> Option<Op<'a>> {
        (self.2 != Policy::GrowOnly).then(|| one_edit(entry, None))
    }
}
