//! Strays: writes that this member holds and its group lacks. Each is issued again where that is
//! safe, and otherwise set aside for the operator.

use super::{Replica, api::*};
use crate::crdt::{Kind, Trace};
use crate::event::{At, Life, Op, Write, Writes};
use crate::hlc::Hlc;
use crate::ids::digest;
use crate::keys::{self, RowKey};
use crate::records::{SET_ASIDE, UNSETTLED};
use crate::storage::{Rows, Space, Span};
use crate::{Dot, Error, Name, Range, Result, Settings, Stamp, codec};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    table: Name,
    #[serde(borrow)]
    write: Write<'a>,
    event: Stamp,
    /// Nobody else can hold the event, so issuing it again cannot count it twice.
    never_left: bool,
}

impl Record<'_> {
    fn hlc(&self) -> Hlc {
        self.write.op.given_time().unwrap_or(self.event.hlc)
    }
}

fn decode(row: &[u8]) -> Result<Record<'_>> {
    codec::decode("stray", row)
}

impl Replica {
    pub(super) fn forget_unsettled(&mut self) {
        self.cells.batch.clear(Space::Records, Span::prefix(&[UNSETTLED], 0));
    }

    pub(super) fn stash_trace(
        &mut self,
        list: u8,
        key: &RowKey,
        trace: Trace,
        never_left: bool,
    ) -> Result<()> {
        let (cell, life) = (key.cell(), trace.expires.map_or(Life::ForEver, Life::Until));
        let end = keys::after(&cell);
        let op = if let Op::ClearRange(at, _) = trace.op { Op::ClearRange(at, &end) } else { trace.op };
        self.stash(list, Write { table: key.table, cell: &cell, op, life }, trace.event, never_left)
    }

    pub(super) fn stash(&mut self, list: u8, write: Write, event: Stamp, never_left: bool) -> Result<()> {
        let table = self.records.catalog.get(write.table).map(|table| table.name.clone()).unwrap_or_default();
        let key = [&keys::event(list, event.dot)[..], &digest::<8>(&codec::encode(&write))].concat();
        self.put_stray(key, codec::encode(&Record { table, write, event, never_left }))
    }

    fn put_stray(&mut self, key: Vec<u8>, row: Vec<u8>) -> Result<()> {
        if key[0] == SET_ASIDE && self.cells.get(Space::Records, &key)?.is_none() {
            self.identity.edit().strays += 1;
        }
        self.cells.batch.put(Space::Records, &key, &row);
        Ok(())
    }

    /// Settles one page of what the search found, and says whether there may be more.
    pub(super) fn settle_strays(&mut self) -> Result<bool> {
        let (rows, _) =
            self.cells.page(Space::Records, &[UNSETTLED], &[UNSETTLED + 1], self.config.sizes.frame_bytes)?;
        for (key, row) in &rows {
            let record = decode(row)?;
            self.make_room(row.len());
            let outcome =
                if self.may_issue_again(&record)? { self.issue(record.write) } else { Err(Error::TooOld) };
            match outcome {
                Ok(issued) => self.bootstrap.joined.replayed += u64::from(issued),
                Err(fault) if fault.is_fault() => return Err(fault),
                Err(_) => {
                    self.bootstrap.joined.set_aside += 1;
                    self.put_stray([&[SET_ASIDE], &key[1..]].concat(), row.clone())?;
                }
            }
            self.cells.batch.delete(Space::Records, key);
        }
        Ok(!rows.is_empty())
    }

    fn may_issue_again(&self, Record { write, event, never_left, .. }: &Record) -> Result<bool> {
        let kind = write.table.kind();
        if kind == Kind::LwwRegister {
            // It carries its own stamp, and the rule for caller timestamps settles it.
            return Ok(true);
        }
        let removes = matches!(write.op, Op::ClearRange(..))
            || matches!(&write.op, Op::Edit(edits) if edits.iter().any(|edit| edit.value.is_none()));
        let floor = self.records.catalog.get(write.table).map_or(0, |table| table.floor);
        if !never_left || removes || event.hlc <= floor {
            return Ok(false);
        }
        let key = keys::cell(self.cells.generation, write.table, write.cell);
        Ok(self.cells.newest_removal(write.table, &key)? < Some(event.hlc))
    }

    /// The original has arrived after all.
    pub(super) fn strike_strays(&mut self, first: Dot, last: Dot) -> Result<()> {
        if self.identity.strays == 0 {
            return Ok(());
        }
        let from = keys::event(SET_ASIDE, first);
        let to = keys::prefix_end(&keys::event(SET_ASIDE, last));
        for (key, _) in self.cells.page(Space::Records, &from, &to, usize::MAX)?.0 {
            self.reached("a stray's original arrived");
            self.drop_stray(key);
        }
        Ok(())
    }

    /// Drops the strays that an erasure has beaten. One of a table that lost its name counts too.
    pub(super) fn drop_strays_in(&mut self, ranges: &[Range], erased: Stamp) -> Result<()> {
        let mut beaten = Vec::new();
        self.cells.scan_prefix(Space::Records, &[SET_ASIDE], &mut |key, row| {
            let Record { write, event, .. } = decode(row)?;
            let own = write.range();
            let within = |range: &Range| {
                range.table.with_kind(own.table.kind()) == own.table
                    && range.from <= own.from
                    && own.to <= range.to
            };
            let is_newer = own.table.kind() == Kind::LwwRegister && write.op.at().stamp(event) > erased;
            beaten.extend((!is_newer && ranges.iter().any(within)).then(|| key.to_vec()));
            Ok(true)
        })?;
        beaten.into_iter().for_each(|key| self.drop_stray(key));
        Ok(())
    }

    fn drop_stray(&mut self, key: Vec<u8>) {
        self.identity.edit().strays -= 1;
        self.cells.batch.delete(Space::Records, &key);
        self.erasing.stir(self.now);
        self.changed();
    }

    pub(super) fn strays(&self, after: Option<Vec<u8>>) -> Result<Vec<Stray>> {
        let from = after.map_or(vec![SET_ASIDE], |id| keys::after(&key_of(&id)));
        let (rows, _) =
            self.cells.page(Space::Records, &from, &[SET_ASIDE + 1], self.config.sizes.frame_bytes)?;
        let stray = |(key, row): &(Vec<u8>, Vec<u8>)| {
            let record = decode(row)?;
            Ok(Stray {
                id: key[1..].to_vec(),
                hlc: record.hlc(),
                write: Writes::of(&record.write),
                table: record.table,
            })
        };
        rows.iter().map(stray).collect()
    }

    /// Issues each as a new write, oldest first. One that is refused stays, as do those after it.
    pub(super) fn adopt_strays(&mut self, ids: &[Vec<u8>]) -> Result<()> {
        self.accepting()?;
        let mut by_age = BTreeSet::new();
        for key in ids.iter().map(|id| key_of(id)) {
            if let Some(row) = self.cells.get(Space::Records, &key)? {
                by_age.insert((decode(&row)?.hlc(), key));
            }
        }
        for (_, key) in by_age {
            let Some(row) = self.cells.get(Space::Records, &key)? else { continue };
            let Record { table, mut write, .. } = decode(&row)?;
            if let Op::Set(at, _) | Op::Clear(at) | Op::ClearRange(at, _) = &mut write.op {
                *at = At::Now;
            }
            self.declare(table, write.table.kind(), Settings::default())?;
            self.make_room(row.len());
            self.issue(write)?;
            self.drop_stray(key);
        }
        Ok(())
    }

    pub(super) fn discard_strays(&mut self, ids: &[Vec<u8>]) -> Result<()> {
        for key in ids.iter().map(|id| key_of(id)) {
            if self.cells.get(Space::Records, &key)?.is_some() {
                self.drop_stray(key);
            }
        }
        Ok(())
    }
}

fn key_of(id: &[u8]) -> Vec<u8> {
    [&[SET_ASIDE], id].concat()
}

/// The chosen writes that a live row shows. A number stands once, however many wrote it.
pub(super) fn writes_in<'a>(
    key: &RowKey<'a>,
    row: &'a [u8],
    chosen: impl Fn(Dot) -> bool,
) -> Result<Vec<Trace<'a>>> {
    let mut writes = key.table.kind().crdt().traces(key, row)?;
    writes.retain(|trace| chosen(trace.event.dot));
    writes.dedup_by(|trace, earlier| trace.op == earlier.op);
    Ok(writes)
}
