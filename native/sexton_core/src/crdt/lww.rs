//! The last-writer-wins register. A key has a live row or a tombstone, never both.

use super::{Cause, Crdt, Issue, Kind, Licence, Trace, Value, Verdict, WallClock};
use crate::cells::{Cells, Removal, Tombstone};
use crate::event::{At, Op};
use crate::hlc::Hlc;
use crate::keys::RowKey;
use crate::storage::{Rows, Space};
use crate::versions::Version;
use crate::{Dot, Error, Result, Stamp, codec};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

pub struct Lww;

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    stamp: Stamp,
    /// The event that issued a stray again. Otherwise the stamp's own event wrote the row.
    reissued: Option<Dot>,
    expires: Option<u64>,
    #[serde(with = "serde_bytes")]
    value: &'a [u8],
}

/// A live row, as a version.
pub(crate) fn live_version(row: &[u8]) -> Result<Version<'_>> {
    let Row { stamp, reissued, expires, value } = codec::decode("register", row)?;
    Ok(Version { stamp, event: reissued.unwrap_or(stamp.dot), expires, value: Some(value) })
}

/// What a key holds, whether or not a range marker hides it or it has expired.
pub(crate) enum Head {
    Absent,
    Live(Vec<u8>),
    Deleted(Removal),
}

impl Head {
    pub fn load(cells: &Cells, key: &[u8]) -> Result<Self> {
        if let Some(row) = cells.tombstone(key)? {
            return Ok(Head::Deleted(Tombstone::decode(&row)?.first));
        }
        Ok(cells.get(Space::Cells, key)?.map_or(Head::Absent, Head::Live))
    }

    pub fn version(&self) -> Result<Option<Version<'_>>> {
        match self {
            Head::Absent => Ok(None),
            Head::Live(row) => live_version(row).map(Some),
            Head::Deleted(removal) => Ok(Some(Version::deleted((removal.stamp(), removal.event.dot)))),
        }
    }
}

fn is_beneath_a_marker(cells: &Cells, key: &[u8], stamp: Stamp) -> bool {
    cells.shades.over(key).is_some_and(|shade| shade.hides(Kind::LwwRegister, stamp))
}

impl Crdt for Lww {
    fn check(&self, op: &Op) -> Result<()> {
        if matches!(op, Op::Set(..) | Op::Clear(_)) { Ok(()) } else { Err(Error::BadOp(Kind::LwwRegister)) }
    }

    fn settle<'a>(&self, cells: &Cells, key: &[u8], op: Op<'a>, issue: &Issue) -> Result<Option<Op<'a>>> {
        let stamp = match op {
            Op::Set(At::Time(hlc), _) | Op::Clear(At::Time(hlc)) if hlc > issue.horizon => {
                return Err(Error::TooFarAhead);
            }
            Op::Set(At::Time(hlc), _) | Op::Clear(At::Time(hlc)) => Stamp { hlc, dot: issue.dot },
            Op::Set(At::Stamp(stamp), _) | Op::Clear(At::Stamp(stamp)) => stamp,
            _ => return Ok(Some(op)),
        };
        match Head::load(cells, key)?.version()? {
            _ if is_beneath_a_marker(cells, key, stamp) => Ok(None),
            Some(held) if held.stamp >= stamp => Ok(None),
            Some(Version { value: Some(_), .. }) => Ok(Some(op)),
            // A discarded tombstone may have beaten it.
            _ if stamp.hlc <= issue.floor => Err(Error::TooOld),
            _ => Ok(Some(op)),
        }
    }

    fn apply(&self, cells: &mut Cells, key: &[u8], op: &Op, cause: &Cause) -> Result<bool> {
        let (at, value) = match *op {
            Op::Set(at, value) => (at, Some(value)),
            Op::Clear(at) => (at, None),
            _ => return Ok(false),
        };
        let (stamp, event, expires) = (at.stamp(cause.stamp), cause.stamp.dot, value.and(cause.expires));
        let new = Version { stamp, event, expires, value };
        let must_look = !cells.surely_newest(key, stamp.hlc) || cause.versioned || cause.expiring;
        let head = if must_look { Head::load(cells, key)? } else { Head::Absent };
        let held = head.version()?;
        if held.is_some_and(|held| held.stamp >= stamp) || is_beneath_a_marker(cells, key, stamp) {
            if cause.versioned {
                cells.keep_version(key, &new);
            }
            return Ok(false);
        }
        if let Some(held) = held {
            cells.supersede(key, &held, cause.versioned);
        }
        if let Some(value) = value {
            let reissued = (event != stamp.dot).then_some(event);
            cells.unbury(key)?;
            cells.list_expiry(key, &new);
            cells.batch.put_encoded(Space::Cells, key, &Row { stamp, reissued, expires, value });
        } else {
            let first = Removal { event: cause.stamp, at: (stamp != cause.stamp).then_some(stamp) };
            cells.batch.delete(Space::Cells, key);
            cells.bury(key, &Tombstone { first, others: Vec::new(), long_entry: &[] })?;
        }
        Ok(true)
    }

    fn read<'a>(&self, _key: &RowKey, row: &'a [u8], now: WallClock) -> Result<Option<(Value<'a>, Hlc)>> {
        let version = live_version(row)?;
        let value = if version.expires.is_some() { version.value_at(now()) } else { version.value };
        Ok(value.map(|value| (Value::Bytes(value.into()), version.stamp.hlc)))
    }

    fn stamp(&self, row: &[u8]) -> Result<Option<Stamp>> {
        Ok(Some(live_version(row)?.stamp))
    }

    fn verdict<'a>(&self, tombstone: &Tombstone<'a>, licence: &Licence) -> Verdict<'a> {
        if licence.allows(tombstone.first.event) { Verdict::Discard } else { Verdict::Keep }
    }

    fn traces<'a>(&self, _key: &RowKey<'a>, row: &'a [u8]) -> Result<Vec<Trace<'a>>> {
        let Version { stamp, event, expires, value } = live_version(row)?;
        let op = Op::Set(At::Stamp(stamp), value.unwrap_or_default());
        Ok(vec![Trace { event: Stamp { dot: event, ..stamp }, op, expires }])
    }

    fn removal<'a>(&self, _entry: Cow<'a, [u8]>, stamp: Stamp) -> Option<Op<'a>> {
        Some(Op::Clear(At::Stamp(stamp)))
    }
}
