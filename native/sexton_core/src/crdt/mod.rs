//! The table types. Each says what its operations do to rows, and when a tombstone may go.

mod entries;
pub(crate) mod lww;
mod numbers;

use crate::cells::{Cells, Tombstone};
use crate::epochs::Epochs;
use crate::event::Op;
use crate::hlc::Hlc;
use crate::keys::RowKey;
use crate::{Dot, Frontier, Result, Stamp};
use entries::{Entries, Policy, Shape};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Stored in table ids and events: new kinds go at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    LwwRegister,
    MvRegister,
    MaxRegister,
    MinRegister,
    GCounter,
    PnCounter,
    GSet,
    TwoPSet,
    AwSet,
    RwSet,
    AwMap,
    RwMap,
    EwFlag,
    DwFlag,
}

impl Kind {
    pub const ALL: [Kind; 14] = {
        use Kind::*;
        [
            LwwRegister,
            MvRegister,
            MaxRegister,
            MinRegister,
            GCounter,
            PnCounter,
            GSet,
            TwoPSet,
            AwSet,
            RwSet,
            AwMap,
            RwMap,
            EwFlag,
            DwFlag,
        ]
    };

    /// Sets and maps keep one row for each entry.
    pub fn has_entries(self) -> bool {
        matches!(self, Kind::GSet | Kind::TwoPSet | Kind::AwSet | Kind::RwSet | Kind::AwMap | Kind::RwMap)
    }

    pub(crate) fn crdt(self) -> &'static dyn Crdt {
        use Kind::*;
        match self {
            LwwRegister => &lww::Lww,
            MaxRegister | MinRegister | GCounter | PnCounter => numbers::of(self),
            MvRegister => &Entries(MvRegister, Shape::Register, Policy::AddWins),
            GSet => &Entries(GSet, Shape::Set, Policy::GrowOnly),
            TwoPSet => &Entries(TwoPSet, Shape::Set, Policy::RemoveForEver),
            AwSet => &Entries(AwSet, Shape::Set, Policy::AddWins),
            RwSet => &Entries(RwSet, Shape::Set, Policy::RemoveWins),
            AwMap => &Entries(AwMap, Shape::Map, Policy::AddWins),
            RwMap => &Entries(RwMap, Shape::Map, Policy::RemoveWins),
            EwFlag => &Entries(EwFlag, Shape::Flag, Policy::AddWins),
            DwFlag => &Entries(DwFlag, Shape::Flag, Policy::RemoveWins),
        }
    }
}

/// What a cell reads as. The bytes are the caller's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value<'a> {
    Bytes(Cow<'a, [u8]>),
    Integer(i128),
    Raised,
    /// A set's members, or a multi-value register's siblings.
    List(Vec<Vec<u8>>),
    /// Each field with its siblings.
    Map(Vec<(Vec<u8>, Vec<Vec<u8>>)>),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Value::Integer(integer) => Value::Integer(integer),
            Value::Raised => Value::Raised,
            Value::List(items) => Value::List(items),
            Value::Map(fields) => Value::Map(fields),
        }
    }

    /// Adds the next row of the same set or map.
    pub(crate) fn extend(&mut self, row: Value) {
        match (self, row) {
            (Value::List(members), Value::List(more)) => members.extend(more),
            (Value::Map(fields), Value::Map(more)) => fields.extend(more),
            _ => {}
        }
    }
}

/// The event that is being applied.
pub(crate) struct Cause<'a> {
    pub stamp: Stamp,
    pub context: &'a Frontier,
    pub epochs: &'a Epochs,
    pub expires: Option<u64>,
    /// The table keeps old versions.
    pub versioned: bool,
    /// The table may have cells that expire.
    pub expiring: bool,
}

/// Gives Unix milliseconds. Only a cell that expires asks.
pub type WallClock<'a> = &'a dyn Fn() -> u64;

impl Cause<'_> {
    /// Whether the writer had applied `dot`.
    pub fn saw(&self, dot: Dot) -> bool {
        dot.epoch == self.stamp.dot.epoch || self.epochs.holds(self.context, dot)
    }
}

/// The write that is being issued here.
pub(crate) struct Issue {
    /// The id that its event will have.
    pub dot: Dot,
    /// The newest timestamp that the table has discarded.
    pub floor: Hlc,
    /// The newest timestamp that a caller may give.
    pub horizon: Hlc,
}

/// The right to reclaim: the stable frontier, and the same fact as a time.
pub(crate) struct Licence<'a> {
    pub stable: &'a Frontier,
    pub point: Hlc,
    pub epochs: &'a Epochs,
}

impl<'a> Licence<'a> {
    pub fn new((stable, point): &'a (Frontier, Hlc), epochs: &'a Epochs) -> Self {
        Self { stable, point: *point, epochs }
    }

    pub fn allows(&self, event: Stamp) -> bool {
        event.hlc < self.point && self.epochs.holds(self.stable, event.dot)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'a> {
    Keep,
    Rewrite(Tombstone<'a>),
    Discard,
}

/// A write that a row still shows.
pub(crate) struct Trace<'a> {
    pub event: Stamp,
    pub op: Op<'a>,
    pub expires: Option<u64>,
}

pub(crate) trait Crdt: Sync {
    /// Refuses an operation that this type does not have.
    fn check(&self, op: &Op) -> Result<()>;

    /// Turns a caller's operation into the one that is logged, or into none if it changes nothing.
    fn settle<'a>(&self, cells: &Cells, key: &[u8], op: Op<'a>, issue: &Issue) -> Result<Option<Op<'a>>>;

    /// Applies a logged operation to the cell at `key`, and says whether it took effect.
    fn apply(&self, cells: &mut Cells, key: &[u8], op: &Op, cause: &Cause) -> Result<bool>;

    /// What one live row adds to its cell's value.
    fn read<'a>(&self, key: &RowKey, row: &'a [u8], now: WallClock) -> Result<Option<(Value<'a>, Hlc)>>;

    /// Any one write that the row shows. A range marker beats either all of them or none.
    fn stamp(&self, row: &[u8]) -> Result<Option<Stamp>>;

    fn verdict<'a>(&self, _tombstone: &Tombstone<'a>, _licence: &Licence) -> Verdict<'a> {
        Verdict::Keep
    }

    /// The writes that left `row`. A counter gives its whole total with each.
    fn traces<'a>(&self, key: &RowKey<'a>, row: &'a [u8]) -> Result<Vec<Trace<'a>>>;

    /// For a type whose row does not show each write: the first ones since the cell was last reset.
    fn roots(&self, _row: &[u8]) -> Result<Vec<Dot>> {
        Ok(Vec::new())
    }

    /// The operation that removes one entry or, for a register, stands at `stamp` and clears it.
    fn removal<'a>(&self, _entry: Cow<'a, [u8]>, _stamp: Stamp) -> Option<Op<'a>> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cells::Removal;

    #[test]
    fn a_tombstone_goes_only_when_stable_and_strictly_below_the_point() {
        let dot = Dot { epoch: crate::Epoch(1), number: 5 };
        let first = Removal { event: Stamp { hlc: 100, dot }, at: None };
        let tombstone = Tombstone { first, others: Vec::new(), long_entry: &[] };
        let (stable, unstable) =
            (Frontier::from_iter([dot]), Frontier::from_iter([Dot { number: 4, ..dot }]));
        for kind in [Kind::LwwRegister, Kind::AwSet, Kind::RwMap] {
            let verdict = |stable, point| {
                kind.crdt().verdict(&tombstone, &Licence { stable, point, epochs: &Epochs::default() })
            };
            assert_eq!(verdict(&stable, 101), Verdict::Discard);
            assert_eq!(verdict(&stable, 100), Verdict::Keep);
            assert_eq!(verdict(&unstable, 101), Verdict::Keep);
        }
    }
}
