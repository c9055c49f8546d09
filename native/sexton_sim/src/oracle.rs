//! What each cell must read as, worked out from every event ever written. It keeps them all, and
//! shares nothing with the CRDTs but the event format.

use crate::workload::{CELLS, is_contested};
use crate::{Outcome, Violation};
use sexton_core::crdt::{Kind, Value};
use sexton_core::event::{Action, At, Op, Run};
use sexton_core::hlc::Hlc;
use sexton_core::{Dot, Frontier, Label, Stamp, TableId};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub type Cell = (TableId, Vec<u8>);
pub type Reading = Option<(Value<'static>, Hlc)>;

pub struct Fact {
    pub event: Stamp,
    /// Everything that its writer had applied before its run.
    past: Rc<Frontier>,
    /// Its place in the last-writer-wins order.
    pub stamp: Stamp,
    entry: Vec<u8>,
    /// `None` for a removal.
    pub value: Option<Vec<u8>>,
    pub number: i128,
    pub expires: Option<u64>,
    is_range: bool,
}

impl Fact {
    /// Whether this is another event that does the same.
    pub fn repeats(&self, other: &Fact) -> bool {
        self.event != other.event
            && (&self.entry, &self.value, self.number) == (&other.entry, &other.value, other.number)
    }

    fn is_beaten_by(&self, kind: Kind, range: &Fact) -> bool {
        if kind == Kind::LwwRegister { self.stamp < range.stamp } else { !self.saw(range) }
    }

    fn saw(&self, other: &Fact) -> bool {
        let (own, other) = (self.event.dot, other.event.dot);
        if own.epoch == other.epoch { other.number < own.number } else { self.past.holds(other) }
    }
}

#[derive(Default)]
pub struct Oracle {
    /// By each run's last event: its first event, and its causal past.
    runs: BTreeMap<Dot, (u64, Rc<Frontier>)>,
    pub cells: BTreeMap<Cell, Vec<Fact>>,
    /// What each snapshot covers, and its time.
    pub pins: BTreeMap<Label, (Frontier, u64)>,
    /// The range deletes of each erasure.
    erasures: BTreeMap<Dot, Vec<Dot>>,
    pub last_write: Option<Dot>,
}

impl Oracle {
    fn run_of(&self, dot: Dot) -> Option<&Frontier> {
        let (last, (first, past)) = self.runs.range(dot..).next()?;
        (last.epoch == dot.epoch && *first <= dot.number).then_some(past)
    }

    pub fn record(&mut self, run: &Run) -> Outcome {
        let header = &run.header;
        if self.run_of(Dot { epoch: header.epoch, number: header.first }).is_some() {
            return Err(Violation(format!("two events share the id {:?}", header.last())));
        }
        // A context leaves out reaped epochs, but they are in the past of what it does name.
        let mut past = header.context.clone();
        header.context.dots().filter_map(|dot| self.run_of(dot)).for_each(|earlier| past.join(earlier));
        let past = Rc::new(past);
        self.runs.insert(header.last(), (header.first, past.clone()));
        for event in run.events().map_err(|error| Violation(error.to_string()))? {
            let dot = event.stamp.dot;
            let write = match event.action {
                Action::Write(write) => write,
                Action::Pin { name, wall_millis, .. } => {
                    self.pins.insert(name, (past.dots().chain([dot]).collect(), wall_millis));
                    continue;
                }
                Action::Erase { ranges, .. } => {
                    let deletes =
                        (1..=ranges.len() as u64).map(|back| Dot { number: dot.number - back, ..dot });
                    self.erasures.insert(dot, deletes.collect());
                    continue;
                }
                _ => continue,
            };
            self.last_write = Some(dot);
            let stamp = match write.op {
                Op::Set(At::Time(hlc), _) | Op::Clear(At::Time(hlc)) => Stamp { hlc, dot: event.stamp.dot },
                Op::Set(At::Stamp(stamp), _)
                | Op::Clear(At::Stamp(stamp))
                | Op::ClearRange(At::Stamp(stamp), _) => stamp,
                _ => event.stamp,
            };
            let fact = |entry: &[u8], value: Option<&[u8]>, number: i64| Fact {
                event: event.stamp,
                past: past.clone(),
                stamp,
                entry: entry.to_vec(),
                value: value.map(<[u8]>::to_vec),
                number: number.into(),
                expires: write.life.expires(),
                is_range: matches!(write.op, Op::ClearRange(..)),
            };
            let facts = self.cells.entry((write.table, write.cell.to_vec())).or_default();
            match &write.op {
                Op::Set(_, value) => facts.push(fact(&[], Some(value), 0)),
                Op::Clear(_) => facts.push(fact(&[], None, 0)),
                Op::Add(number) | Op::Offer(number) => facts.push(fact(&[], Some(&[]), *number)),
                Op::Edit(edits) => facts.extend(edits.iter().map(|edit| fact(&edit.entry, edit.value, 0))),
                Op::ClearRange(..) => {
                    for cell in CELLS.into_iter().filter(|cell| write.range().holds(cell)) {
                        self.cells.entry((write.table, cell.to_vec())).or_default().push(fact(&[], None, 0));
                    }
                }
            }
        }
        Ok(())
    }

    fn known<'a>(&'a self, cell: &Cell, applied: &'a Frontier) -> impl Iterator<Item = &'a Fact> + use<'a> {
        self.cells.get(cell).into_iter().flatten().filter(|fact| applied.holds(fact.event.dot))
    }

    /// The write or delete that wins a last-writer-wins cell.
    pub fn winner<'a>(&'a self, cell: &Cell, applied: &'a Frontier) -> Option<&'a Fact> {
        self.known(cell, applied).max_by_key(|fact| fact.stamp)
    }

    /// The writes that still count, in a cell of any other type.
    pub fn survivors<'a>(&'a self, cell: &Cell, applied: &'a Frontier) -> Vec<&'a Fact> {
        let (ranges, mut facts): (Vec<&Fact>, Vec<&Fact>) =
            self.known(cell, applied).partition(|fact| fact.is_range);
        facts.retain(|fact| !ranges.iter().any(|range| fact.is_beaten_by(cell.0.kind(), range)));
        facts.iter().copied().filter(|fact| survives(cell.0.kind(), fact, &facts)).collect()
    }

    /// The start of each value that an erasure beat, and that nothing else has written.
    pub fn erased_values(&self, erasure: Dot, applied: &Frontier) -> BTreeSet<Vec<u8>> {
        let (mut beaten, mut spared) = (BTreeSet::new(), BTreeSet::new());
        for ((table, _), facts) in self.cells.iter().filter(|((table, _), _)| !is_contested(*table)) {
            let ranges = || facts.iter().filter(|fact| self.erasures[&erasure].contains(&fact.event.dot));
            for fact in facts {
                let is_beaten = ranges().any(|range| fact.is_beaten_by(table.kind(), range));
                let value = fact.value.as_ref().and_then(|value| value.get(..8)).map(<[u8]>::to_vec);
                match is_beaten {
                    true if applied.holds(fact.event.dot) || table.kind() == Kind::LwwRegister => {
                        beaten.extend(value)
                    }
                    true => {}
                    false => spared.extend(value),
                }
            }
        }
        &beaten - &spared
    }

    pub fn read(&self, cell: &Cell, applied: &Frontier, wall_millis: u64) -> Reading {
        let kind = cell.0.kind();
        if kind == Kind::LwwRegister {
            let winner = self
                .winner(cell, applied)
                .filter(|winner| winner.expires.is_none_or(|at| wall_millis < at))?;
            return Some((Value::Bytes(winner.value.clone()?.into()), winner.stamp.hlc));
        }
        let survivors = self.survivors(cell, applied);
        let hlc = survivors.iter().map(|fact| fact.event.hlc).max()?;
        let numbers = survivors.iter().map(|fact| fact.number);
        let entries: BTreeSet<&Vec<u8>> = survivors.iter().map(|fact| &fact.entry).collect();
        let siblings = |entry: &Vec<u8>| {
            survivors
                .iter()
                .filter(|fact| fact.entry == *entry)
                .filter_map(|fact| fact.value.clone())
                .collect()
        };
        let value = match kind {
            Kind::GCounter | Kind::PnCounter => Value::Integer(numbers.sum()),
            Kind::MaxRegister => Value::Integer(numbers.max()?),
            Kind::MinRegister => Value::Integer(numbers.min()?),
            Kind::EwFlag | Kind::DwFlag => Value::Raised,
            Kind::MvRegister => Value::List(siblings(&Vec::new())),
            Kind::AwMap | Kind::RwMap => {
                Value::Map(entries.iter().map(|&entry| (entry.clone(), siblings(entry))).collect())
            }
            _ => Value::List(entries.into_iter().cloned().collect()),
        };
        Some((sorted(value), hlc))
    }
}

fn survives(kind: Kind, write: &Fact, facts: &[&Fact]) -> bool {
    let mut same_entry = facts.iter().filter(|other| other.entry == write.entry);
    write.value.is_some()
        && match kind {
            Kind::AwSet | Kind::AwMap | Kind::EwFlag | Kind::MvRegister => {
                !same_entry.any(|other| other.saw(write))
            }
            Kind::RwSet | Kind::RwMap | Kind::DwFlag => same_entry
                .all(|other| if other.value.is_some() { !other.saw(write) } else { write.saw(other) }),
            Kind::TwoPSet => same_entry.all(|other| other.value.is_some()),
            _ => true,
        }
}

/// The order of entries and siblings is not part of a value.
pub fn sorted(mut value: Value<'static>) -> Value<'static> {
    match &mut value {
        Value::List(items) => items.sort(),
        Value::Map(fields) => {
            fields.iter_mut().for_each(|(_, siblings)| siblings.sort());
            fields.sort();
        }
        _ => {}
    }
    value
}
