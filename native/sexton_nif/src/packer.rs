//! Callers' operations, as the writes that the replica takes.

use crate::atoms;
use crate::errors::Stop;
use crate::terms::{RAW, Table, cell, range_end};
use rustler::types::tuple::get_tuple;
use rustler::{Binary, Term};
use sexton_core::event::{At, Edit, Life, Op, VALUE_LIMIT, Write, Writes};
use sexton_core::{Error, Label};

/// A snapshot's name or an erasure's id, packed as a value is.
pub fn label(term: Term) -> Result<Label, Stop> {
    const LABEL_LIMIT: usize = 1 << 10;
    let label = Packer { spent: 0, allowance: 2 * LABEL_LIMIT, life: Life::ForEver }.value(term);
    label
        .ok()
        .filter(|label| label.len() <= LABEL_LIMIT + 1)
        .ok_or(Error::TooLarge("name", LABEL_LIMIT).into())
}

/// Turns terms into writes, within an allowance of work counted in bytes.
pub struct Packer {
    pub spent: usize,
    pub allowance: usize,
    pub life: Life,
}

impl Packer {
    /// What taking one term apart costs, as bytes copied.
    const TERM: usize = 512;

    fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.spent += bytes + Self::TERM;
        if self.spent > self.allowance { Err(Stop::Heavy) } else { Ok(()) }
    }

    /// A binary, or any other term as `{ExternalFormat}`.
    fn value(&mut self, term: Term) -> Result<Vec<u8>, Stop> {
        let (lead, bytes): (&[u8], Binary) =
            if term.is_binary() { (&[RAW], term.decode()?) } else { (&[], term.decode::<(Binary,)>()?.0) };
        if bytes.len() > VALUE_LIMIT {
            return Err(Error::TooLarge("value", VALUE_LIMIT).into());
        }
        self.spend(bytes.len())?;
        Ok([lead, &bytes].concat())
    }

    fn edit(&mut self, term: Term) -> Result<(Vec<u8>, Option<Vec<u8>>), Stop> {
        let parts = get_tuple(term)?;
        let entry =
            |packer: &mut Self, term: Term| if term.is_atom() { Ok(Vec::new()) } else { packer.value(term) };
        match parts[..] {
            [tag, name, value] if atoms::put() == tag => Ok((entry(self, name)?, Some(self.value(value)?))),
            [tag, name] if atoms::add() == tag => Ok((entry(self, name)?, Some(Vec::new()))),
            [tag, name] if atoms::remove() == tag => Ok((entry(self, name)?, None)),
            _ => Err(Stop::Malformed),
        }
    }

    pub fn push(&mut self, writes: &mut Writes, term: Term) -> Result<(), Stop> {
        let (Table(table), realm, key, op): (Table, Binary, Binary, Term) = term.decode()?;
        let cell = cell(realm, key)?;
        self.spend(cell.len())?;
        let life = self.life;
        let mut push = |op| Ok(writes.push(&Write { table, cell: &cell, op, life })?);
        if atoms::clear() == op {
            return push(Op::Clear(At::Now));
        }
        let (value, edits, end);
        match get_tuple(op)?[..] {
            [tag, ref time @ .., term] if atoms::set() == tag => {
                value = self.value(term)?;
                push(Op::Set(time.first().map_or(Ok(At::Now), |hlc| hlc.decode().map(At::Time))?, &value))
            }
            [tag, hlc] if atoms::clear() == tag => push(Op::Clear(At::Time(hlc.decode()?))),
            [tag, high] if atoms::clear_range() == tag => {
                end = range_end(realm, high)?;
                push(Op::ClearRange(At::Now, &end))
            }
            [tag, amount] if atoms::add() == tag => {
                push(Op::Add(amount.decode().map_err(|_| Error::Overflow)?))
            }
            [tag, number] if atoms::offer() == tag => {
                push(Op::Offer(number.decode().map_err(|_| Error::Overflow)?))
            }
            [tag, list] if atoms::edit() == tag => {
                edits =
                    list.into_list_iterator()?.map(|edit| self.edit(edit)).collect::<Result<Vec<_>, _>>()?;
                push(Op::Edit(
                    edits
                        .iter()
                        .map(|(entry, value)| Edit { entry: entry.into(), value: value.as_deref() })
                        .collect(),
                ))
            }
            _ => Err(Stop::Malformed),
        }
    }
}
