//! Issuing this member's events, and applying anyone's.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::catalog::Table;
use crate::crdt::{Cause, Issue, Kind};
use crate::event::{Action, Draft, Event, Header, Run, Write, Writes};
use crate::records::Phase;
use crate::{Dot, Epoch, Error, Frontier, Name, Result, Stamp, TableId, hlc, keys};
use std::sync::Arc;

/// How far ahead of the clock a caller's timestamp may be.
const HORIZON_MILLIS: u64 = 5 * 60 * 1000;

impl Replica {
    pub(super) fn write(
        &mut self,
        ticket: Ticket,
        writes: &Writes,
        quorum: Quorum,
        timeout: u64,
    ) -> Result<Option<Reply>> {
        self.accepting()?;
        let first = self.next_dot();
        self.issue_together(writes)?;
        if quorum == Quorum::Count(1) {
            return Ok(Some(Reply::Done));
        }
        self.sync_due = true;
        // A write that changed nothing stands on whatever was there before it.
        let applied = &self.records.progress.applied;
        let events = applied.dots().filter(|dot| dot.epoch == first.epoch || !applied.holds(first)).collect();
        Ok(self.wait(ticket, Goal::Held { events, quorum }, timeout))
    }

    pub(super) fn accepting(&self) -> Result<()> {
        self.state().serving()?;
        if self.is_resigning() { Err(Error::Leaving) } else { Ok(()) }
    }

    /// Issues all of the writes in one run, or none of them.
    pub(super) fn issue_together(&mut self, writes: &Writes) -> Result<()> {
        self.make_room(writes.bytes());
        let mut each = writes.iter().peekable();
        let Some(first) = each.next().transpose()? else { return Ok(()) };
        if each.peek().is_none() {
            return self.issue(first).map(drop);
        }
        let rest = each.collect::<Result<Vec<_>>>()?;
        let may_be_refused = |write: &Write| write.op.may_be_refused() || self.writable(write.table).is_err();
        if !rest.iter().any(may_be_refused) {
            return std::iter::once(first).chain(rest).try_for_each(|write| self.issue(write).map(drop));
        }
        self.seal();
        let before = (self.records.progress.clone(), self.cells.tombstones, self.effects.len());
        self.cells.batch.begin();
        let outcome = std::iter::once(first).chain(rest).try_for_each(|write| self.issue(write).map(drop));
        if outcome.is_ok() {
            self.cells.batch.keep();
        } else {
            self.cells.batch.roll_back();
            self.draft = None;
            self.effects.truncate(before.2);
            (self.records.progress, self.cells.tombstones) = (before.0, before.1);
            self.reached("a batch was taken back");
        }
        outcome
    }

    /// Ends the run if `bytes` more would outgrow a frame.
    pub(super) fn make_room(&mut self, bytes: usize) {
        let limit = self.config.sizes.frame_bytes * 7 / 8;
        if self.draft.as_ref().is_some_and(|draft| draft.body.len() + bytes > limit) {
            self.seal();
        }
    }

    fn writable(&self, id: TableId) -> Result<&Table> {
        let catalog = &self.records.catalog;
        let table = catalog.get(id).ok_or(Error::NoSuchTable)?;
        catalog.usurper(table).map_or(Ok(table), |owner| Err(Error::CrdtMismatch(owner.kind())))
    }

    /// Says whether the write made an event. A refusal changes nothing.
    pub(super) fn issue(&mut self, write: Write) -> Result<bool> {
        let Write { table, cell, op } = write;
        let clock = self.reader.clock.peek().max(hlc::from_millis(self.now.wall_millis));
        let horizon = clock.saturating_add(hlc::from_millis(HORIZON_MILLIS));
        let issue = Issue { dot: self.next_dot(), floor: self.writable(table)?.floor, horizon };
        let key = keys::cell(self.cells.generation, table, cell);
        let Some(op) = table.kind().crdt().settle(&self.cells, &key, op, &issue)? else { return Ok(false) };
        self.reader.clock.absorb(op.given_time().unwrap_or(0));
        let event = self.record(Action::Write(Write { table, cell, op }));
        if let Action::Write(write) = &event.action {
            self.apply_write(write, key, event.stamp, None)?;
        }
        Ok(true)
    }

    pub(super) fn declare(&mut self, name: Name, kind: Kind) -> Result<TableId> {
        let id = TableId::new(&name, kind);
        match self.records.catalog.owner(&name) {
            Some(owner) if owner == id => {}
            Some(owner) => return Err(Error::CrdtMismatch(owner.kind())),
            None if self.config.read_only => return Err(Error::ReadOnly),
            None if matches!(self.identity.phase, Phase::Member | Phase::Settling) => {
                self.emit(Action::Declare { name, kind })
            }
            // The bootstrap issues it.
            None => self.add_table(Table { id, name, declared: None, floor: 0 }),
        }
        Ok(id)
    }

    fn add_table(&mut self, table: Table) {
        let name = table.name.clone();
        self.records.catalog.declare(table);
        self.contested = true;
        let owner = self.records.catalog.owner(&name);
        self.reader.tables.write().extend(owner.map(|owner| (name, owner)));
    }

    pub(super) fn publish_tables(&self) {
        *self.reader.tables.write() = self.records.catalog.owners().clone();
    }

    /// Issues an event that is not a write.
    pub(super) fn emit(&mut self, action: Action) {
        self.make_room(0);
        let event = self.record(action);
        self.apply_other(&event);
    }

    fn next_dot(&self) -> Dot {
        Dot { epoch: self.epoch, number: self.records.progress.applied.get(self.epoch) + 1 }
    }

    /// Gives an action its id and time, and adds it to the run being written.
    fn record<'a>(&mut self, action: Action<'a>) -> Event<'a> {
        let stamp = Stamp { hlc: self.reader.clock.now(self.now.wall_millis), dot: self.next_dot() };
        let draft = self.draft.get_or_insert_with(|| Draft {
            header: Header {
                epoch: self.epoch,
                writer: self.identity.origin,
                first: stamp.dot.number,
                count: 0,
                hlc: stamp.hlc,
                offset: self.epoch_bytes,
                context: self.records.progress.applied.clone(),
            },
            body: Vec::with_capacity(512),
        });
        let event = Event { stamp, action };
        draft.push(&event);
        self.advance_to(stamp);
        event
    }

    /// Ends the run being written, and puts it in history.
    pub(super) fn seal(&mut self) {
        let Some(Draft { header, body }) = self.draft.take() else { return };
        let wanted = self.has_others();
        let run = Arc::new(Run::new(header, &body));
        self.epoch_bytes += if wanted { body.len() as u64 } else { 0 };
        self.history.append(&mut self.cells, &run, wanted);
        #[cfg(feature = "simulation")]
        self.effects.push(Effect::Probe(Probe::Wrote(run)));
    }

    pub(super) fn new_epoch(&mut self) {
        self.seal();
        self.epoch = Epoch(self.random.u64(..));
        self.epoch_bytes = 0;
        self.peers.shipped = 0;
    }

    /// Applies a peer's run, whose context has been normalised and is all applied.
    pub(super) fn apply_run(&mut self, run: &Arc<Run>, events: &[Event], context: &Frontier) -> Result<()> {
        self.seal();
        for event in events {
            self.reader.clock.absorb(event.stamp.hlc);
            self.advance_to(event.stamp);
            match &event.action {
                Action::Write(write) => {
                    let key = keys::cell(self.cells.generation, write.table, write.cell);
                    self.apply_write(write, key, event.stamp, Some(context))?;
                }
                _ => self.apply_other(event),
            }
        }
        self.history.append(&mut self.cells, run, true);
        self.strike_strays(&run.header)
    }

    fn advance_to(&mut self, stamp: Stamp) {
        let progress = self.records.progress.edit();
        progress.applied.raise(stamp.dot);
        progress.clock = progress.clock.max(stamp.hlc);
        self.changed();
    }

    /// A local write has no `context`: it has seen everything.
    fn apply_write(
        &mut self,
        write: &Write,
        key: Vec<u8>,
        stamp: Stamp,
        context: Option<&Frontier>,
    ) -> Result<()> {
        let progress = self.records.progress.edit();
        progress.writes.raise(stamp.dot);
        progress.ever_written = true;
        let cause =
            Cause { stamp, context: context.unwrap_or(&progress.applied), epochs: &self.records.epochs };
        let took_effect = write.table.kind().crdt().apply(&mut self.cells, key, &write.op, &cause)?;
        if took_effect && self.watched.contains(&write.table) {
            let hlc = write.op.given_time().unwrap_or(stamp.hlc);
            self.effects.push(Effect::Change { write: Writes::of(write), hlc, local: context.is_none() });
        }
        Ok(())
    }

    fn apply_other(&mut self, event: &Event) {
        match &event.action {
            Action::Write(_) => {}
            Action::Declare { name, kind } => {
                let id = TableId::new(name, *kind);
                self.add_table(Table { id, name: name.clone(), declared: Some(event.stamp), floor: 0 });
            }
            Action::Retire { ends } => self.apply_retirement(ends, event.stamp.dot),
            membership => {
                self.records.roster.edit().apply(membership, event.stamp);
                self.membership_changed(matches!(membership, Action::Found { .. }));
            }
        }
    }
}
