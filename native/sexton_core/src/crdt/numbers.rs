//! Counters, and max and min registers. Each event applies exactly once, so a cell is one number.

use super::{Cause, Crdt, Issue, Kind, Trace, Value, WallClock};
use crate::cells::Cells;
use crate::event::Op;
use crate::hlc::Hlc;
use crate::keys::RowKey;
use crate::storage::Space;
use crate::{Dot, Error, Result, Stamp, codec};
use serde::{Deserialize, Serialize};

struct Number(Kind);

pub fn of(kind: Kind) -> &'static dyn Crdt {
    match kind {
        Kind::MaxRegister => &Number(Kind::MaxRegister),
        Kind::MinRegister => &Number(Kind::MinRegister),
        Kind::GCounter => &Number(Kind::GCounter),
        _ => &Number(Kind::PnCounter),
    }
}

#[derive(Serialize, Deserialize)]
struct Row {
    /// Wider than an increment, so that concurrent ones cannot wrap it.
    number: i128,
    /// The writes that no other has seen. They give the cell's time, and show a stray.
    heads: Vec<Stamp>,
    /// The writes that had seen no other. They show whether a range delete has reset the cell.
    roots: Vec<Dot>,
}

fn decode(row: &[u8]) -> Result<Row> {
    codec::decode("number", row)
}

fn load(cells: &Cells, key: &[u8]) -> Result<Option<Row>> {
    cells.live(key)?.map(|row| decode(&row)).transpose()
}

impl Number {
    fn is_counter(&self) -> bool {
        matches!(self.0, Kind::GCounter | Kind::PnCounter)
    }
}

impl Crdt for Number {
    fn check(&self, op: &Op) -> Result<()> {
        match op {
            Op::Add(amount) if self.is_counter() && (*amount >= 0 || self.0 == Kind::PnCounter) => Ok(()),
            Op::Offer(_) if !self.is_counter() => Ok(()),
            Op::Clear(_) => Err(Error::NoRemovalOp(self.0)),
            _ => Err(Error::BadOp(self.0)),
        }
    }

    fn settle<'a>(&self, cells: &Cells, key: &[u8], op: Op<'a>, _issue: &Issue) -> Result<Option<Op<'a>>> {
        if let Op::Add(amount) = op {
            let before = load(cells, key)?.map_or(0, |row| row.number);
            let after = before.saturating_add(amount.into());
            if i64::try_from(after).is_err() && after.unsigned_abs() > before.unsigned_abs() {
                return Err(Error::Overflow);
            }
        }
        Ok(Some(op))
    }

    fn apply(&self, cells: &mut Cells, key: &[u8], op: &Op, cause: &Cause) -> Result<bool> {
        let (Op::Add(operand) | Op::Offer(operand)) = *op else { return Ok(false) };
        let mut row = Row { number: operand.into(), heads: vec![cause.stamp], roots: Vec::new() };
        if let Some(old) = load(cells, key)? {
            row.number = match self.0 {
                Kind::MaxRegister => old.number.max(row.number),
                Kind::MinRegister => old.number.min(row.number),
                _ => old.number.saturating_add(row.number),
            };
            row.heads.extend(old.heads.into_iter().filter(|head| !cause.saw(head.dot)));
            row.roots = old.roots;
        }
        if !row.roots.iter().any(|&root| cause.saw(root)) {
            row.roots.push(cause.stamp.dot);
        }
        cells.batch.put_encoded(Space::Cells, key, &row);
        Ok(true)
    }

    fn read<'a>(&self, _key: &RowKey, row: &'a [u8], _now: WallClock) -> Result<Option<(Value<'a>, Hlc)>> {
        let Row { number, heads, .. } = decode(row)?;
        Ok(heads.iter().max().map(|newest| (Value::Integer(number), newest.hlc)))
    }

    fn stamp(&self, row: &[u8]) -> Result<Option<Stamp>> {
        Ok(decode(row)?.heads.pop())
    }

    fn roots(&self, row: &[u8]) -> Result<Vec<Dot>> {
        Ok(decode(row)?.roots)
    }

    fn traces<'a>(&self, _key: &RowKey<'a>, row: &'a [u8]) -> Result<Vec<Trace<'a>>> {
        let Row { number, heads, .. } = decode(row)?;
        let number = number.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let op = if self.is_counter() { Op::Add(number) } else { Op::Offer(number) };
        Ok(heads.into_iter().map(|event| Trace { event, op: op.clone(), expires: None }).collect())
    }
}
