//! The last-writer-wins register. A key has a live row or a tombstone, never both.

use super::{Cause, Crdt, Issue, Kind, Licence, Trace, Value, Verdict};
use crate::cells::{Cells, Removal, Tombstone};
use crate::event::{At, Op};
use crate::hlc::Hlc;
use crate::keys::RowKey;
use crate::storage::{Rows, Space};
use crate::{Dot, Error, Result, Stamp, codec};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

pub struct Lww;

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    stamp: Stamp,
    origin: Provenance,
    #[serde(with = "serde_bytes")]
    value: &'a [u8],
}

#[derive(Serialize, Deserialize)]
enum Provenance {
    /// The stamp's own event wrote the row.
    Direct,
    /// This event issued a stray again.
    Reissued(Dot),
}

fn decode(row: &[u8]) -> Result<Row<'_>> {
    codec::decode("register", row)
}

impl At {
    fn stamp(self, event: Stamp) -> Stamp {
        match self {
            At::Now => event,
            At::Time(hlc) => Stamp { hlc, ..event },
            At::Stamp(stamp) => stamp,
        }
    }
}

/// The stamp that the key holds, and whether it is a live row's.
fn present(cells: &Cells, key: &[u8]) -> Result<Option<(Stamp, bool)>> {
    if let Some(row) = cells.tombstone(key)? {
        return Ok(Some((Tombstone::decode(&row)?.first.stamp(), false)));
    }
    cells.get(Space::Cells, key)?.map(|row| Ok((decode(&row)?.stamp, true))).transpose()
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
        match present(cells, key)? {
            Some((present, _)) if present >= stamp => Ok(None),
            Some((_, true)) => Ok(Some(op)),
            // A discarded tombstone may have beaten it.
            _ if stamp.hlc <= issue.floor => Err(Error::TooOld),
            _ => Ok(Some(op)),
        }
    }

    fn apply(&self, cells: &mut Cells, key: Vec<u8>, op: &Op, cause: &Cause) -> Result<bool> {
        let (Op::Set(at, _) | Op::Clear(at)) = *op else { return Ok(false) };
        let stamp = at.stamp(cause.stamp);
        if !cells.surely_newest(&key, stamp.hlc)
            && present(cells, &key)?.is_some_and(|(held, _)| held >= stamp)
        {
            return Ok(false);
        }
        if let Op::Set(_, value) = *op {
            let direct = stamp.dot == cause.stamp.dot;
            let origin = if direct { Provenance::Direct } else { Provenance::Reissued(cause.stamp.dot) };
            cells.unbury(&key)?;
            cells.batch.put(Space::Cells, key, codec::encode(&Row { stamp, origin, value }));
        } else {
            let first = Removal { event: cause.stamp, at: (stamp != cause.stamp).then_some(stamp) };
            cells.batch.delete(Space::Cells, key.clone());
            cells.bury(key, &Tombstone { first, others: Vec::new(), long_entry: &[] })?;
        }
        Ok(true)
    }

    fn read<'a>(&self, _key: &RowKey, row: &'a [u8]) -> Result<Option<(Value<'a>, Hlc)>> {
        let row = decode(row)?;
        Ok(Some((Value::Bytes(row.value.into()), row.stamp.hlc)))
    }

    fn verdict<'a>(&self, tombstone: &Tombstone<'a>, licence: &Licence) -> Verdict<'a> {
        if licence.allows(tombstone.first.event) { Verdict::Discard } else { Verdict::Keep }
    }

    fn traces<'a>(&self, _key: &RowKey<'a>, row: &'a [u8]) -> Result<Vec<Trace<'a>>> {
        let Row { stamp, origin, value } = decode(row)?;
        let event = match origin {
            Provenance::Direct => stamp,
            Provenance::Reissued(dot) => Stamp { dot, ..stamp },
        };
        Ok(vec![Trace { event, op: Op::Set(At::Stamp(stamp), value) }])
    }

    fn removal<'a>(&self, _entry: Cow<'a, [u8]>, stamp: Stamp) -> Option<Op<'a>> {
        Some(Op::Clear(At::Stamp(stamp)))
    }
}
