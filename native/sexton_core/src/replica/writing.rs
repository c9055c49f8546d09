//! Issuing this member's events, and applying anyone's.

use super::waits::Goal;
use super::{Pin, Replica, api::*};
use crate::catalog::Say;
use crate::crdt::{Cause, Issue, Kind};
use crate::event::{Action, At, Draft, Event, Header, Life, Op, Run, Write, Writes};
use crate::ranges::Marker;
use crate::{Dot, Epoch, Error, Frontier, Result, Stamp, TableId, hlc, keys, versions};
use std::sync::Arc;

/// How far ahead of the clock a caller's timestamp may be.
const HORIZON_MILLIS: u64 = 5 * 60 * 1000;

impl Replica {
    pub(super) fn write(
        &mut self,
        ticket: Ticket,
        writes: &Writes,
        quorum: Option<Quorum>,
        timeout: u64,
    ) -> Result<Option<Reply>> {
        self.accepting()?;
        let (first, mut strictest) = (self.next_dot(), Quorum::Count(1));
        let decoded = writes.iter().collect::<Result<Vec<_>>>()?;
        for write in &decoded {
            if let Some(w) = self.admit(write)? {
                strictest = std::cmp::max_by_key(strictest, w, |&quorum| self.needed(quorum));
            }
        }
        self.make_room(writes.bytes());
        self.issue_together(decoded)?;
        let quorum = quorum.unwrap_or(strictest);
        if quorum == Quorum::Count(1) {
            return Ok(Some(Reply::Done));
        }
        self.sync_due = true;
        // A write that changed nothing stands on whatever was there before it.
        let applied = &self.records.progress.applied;
        let events = applied.dots().filter(|dot| dot.epoch == first.epoch || !applied.holds(first)).collect();
        Ok(self.wait(ticket, Goal::Held { events, quorum }, timeout))
    }

    pub(super) fn write_each(&mut self, writes: &Writes) -> Result<Reply> {
        self.accepting()?;
        self.make_room(writes.bytes());
        let mut outcome = Ok(Reply::Done);
        for write in writes.iter() {
            match write.and_then(|write| self.admit(&write).and_then(|_| self.issue(write))) {
                Err(error) if error.is_fault() => return Err(error),
                Err(refusal) => outcome = outcome.and(Err(refusal)),
                Ok(_) => {}
            }
        }
        outcome
    }

    pub(super) fn await_writes(
        &mut self,
        ticket: Ticket,
        table: TableId,
        timeout: u64,
    ) -> Result<Option<Reply>> {
        let quorum = self.records.catalog.versioning(table).map(|versioning| versioning.w);
        let Some(quorum) = quorum.filter(|&w| w != Quorum::Count(1)) else { return Ok(Some(Reply::Done)) };
        self.sync_due = true;
        let events = self.records.progress.applied.dots().filter(|dot| dot.epoch == self.epoch).collect();
        Ok(self.wait(ticket, Goal::Held { events, quorum }, timeout))
    }

    pub(super) fn accepting(&self) -> Result<()> {
        self.state().serving()?;
        if self.is_resigning() { Err(Error::Leaving) } else { Ok(()) }
    }

    /// Issues all of the writes in one run, or none of them.
    fn issue_together(&mut self, writes: Vec<Write>) -> Result<()> {
        let may_be_refused = |write: &Write| write.op.may_be_refused() || self.writable(write.table).is_err();
        if !writes.iter().skip(1).any(may_be_refused) {
            return writes.into_iter().try_for_each(|write| self.issue(write).map(drop));
        }
        self.seal();
        let before = (self.records.progress.clone(), self.cells.tombstones, self.effects.len());
        let tables = writes.iter().filter_map(|write| self.table(write.table).ok());
        let weights: Vec<_> =
            tables.filter(|table| table.is_versioned()).map(|table| (table.id, table.bytes)).collect();
        self.cells.batch.begin();
        let outcome = writes.into_iter().try_for_each(|write| self.issue(write).map(drop));
        if outcome.is_ok() {
            self.cells.batch.keep();
        } else {
            self.cells.batch.roll_back();
            self.draft = None;
            self.effects.truncate(before.2);
            (self.records.progress, self.cells.tombstones) = (before.0, before.1);
            for (table, bytes) in weights {
                self.records.catalog.edit(table).into_iter().for_each(|table| table.bytes = bytes);
            }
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

    /// Says whether the write made an event. A refusal changes nothing.
    pub(super) fn issue(&mut self, write: Write) -> Result<bool> {
        let Write { table: id, cell, op, life } = write;
        let (table, wall_millis) = (self.writable(id)?, self.now.wall_millis);
        let clock = self.reader.clock.peek().max(hlc::from_millis(wall_millis));
        let horizon = clock.saturating_add(hlc::from_millis(HORIZON_MILLIS));
        let issue = Issue { dot: self.next_dot(), floor: table.floor, horizon };
        let life = match (&op, life, table.settings().ttl.flatten()) {
            (Op::Set(..), Life::For(ttl), _) | (Op::Set(..), Life::OfTable, Some(ttl)) => {
                Life::Until(wall_millis.saturating_add(ttl))
            }
            (Op::Set(..), Life::Until(_), _) => life,
            _ => Life::ForEver,
        };
        let key = keys::cell(self.cells.generation, id, cell);
        let op = match op {
            Op::ClearRange(_, to) => (cell < to).then_some(op),
            _ => id.kind().crdt().settle(&self.cells, &key, op, &issue)?,
        };
        let Some(op) = op else { return Ok(false) };
        self.reader.clock.absorb(op.given_time().unwrap_or(0));
        let event = self.record(Action::Write(Write { table: id, cell, op, life }));
        if let Action::Write(write) = &event.action {
            self.apply_write(write, &key, event.stamp, None)?;
        }
        Ok(true)
    }

    /// Issues an event that is not a write.
    pub(super) fn emit(&mut self, action: Action) -> Result<()> {
        self.make_room(0);
        self.emit_in_run(action)
    }

    /// The same, as part of the run being written.
    pub(super) fn emit_in_run(&mut self, action: Action) -> Result<()> {
        let event = self.record(action);
        self.apply_other(&event, None)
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
            body: std::mem::take(&mut self.spare_body),
        });
        let event = Event { stamp, action };
        draft.push(&event);
        self.advance_to(stamp);
        event
    }

    /// Ends the run being written, and puts it in history.
    pub(super) fn seal(&mut self) {
        let Some(Draft { header, mut body }) = self.draft.take() else { return };
        let wanted = self.has_others();
        let run =
            Arc::new(Run::new(header, if wanted || cfg!(feature = "simulation") { &body } else { &[] }));
        self.epoch_bytes += if wanted { body.len() as u64 } else { 0 };
        body.clear();
        body.shrink_to(2 * self.config.sizes.frame_bytes);
        self.spare_body = body;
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
        self.apply_events(events, context)?;
        self.history.append(&mut self.cells, run, true);
        self.strike_strays(run.header.first(), run.header.last())
    }

    pub(super) fn apply_events(&mut self, events: &[Event], context: &Frontier) -> Result<()> {
        self.seal();
        for event in events {
            self.reader.clock.absorb(event.stamp.hlc);
            self.advance_to(event.stamp);
            match &event.action {
                Action::Write(write) => {
                    let key = keys::cell(self.cells.generation, write.table, write.cell);
                    self.apply_write(write, &key, event.stamp, Some(context))?;
                }
                _ => self.apply_other(event, Some(context))?,
            }
        }
        Ok(())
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
        key: &[u8],
        stamp: Stamp,
        context: Option<&Frontier>,
    ) -> Result<()> {
        let progress = self.records.progress.edit();
        progress.writes.raise(stamp.dot);
        progress.ever_written = true;
        let took_effect = match write.op {
            Op::ClearRange(at, _) => self.mark_range(write, at, stamp),
            _ => self.change_cell(write, key, stamp, context)?,
        };
        if took_effect && self.watched.contains(&write.table) {
            let hlc = write.op.given_time().unwrap_or(stamp.hlc);
            self.effects.push(Effect::Change { write: Writes::of(write), hlc, local: context.is_none() });
        }
        Ok(())
    }

    fn mark_range(&mut self, write: &Write, at: At, event: Stamp) -> bool {
        let before = self.records.progress.applied.clone();
        let marker = Marker { range: write.range(), event, stamp: at.stamp(event), before, cleared: false };
        self.cells.shades.cast(&marker);
        self.records.markers.insert(event.dot, marker);
        self.view_changed = true;
        self.review_budgets();
        true
    }

    fn change_cell(
        &mut self,
        write: &Write,
        key: &[u8],
        stamp: Stamp,
        context: Option<&Frontier>,
    ) -> Result<bool> {
        let (kind, expires, table) =
            (write.table.kind(), write.life.expires(), self.records.catalog.get(write.table));
        let (versioned, expiring) =
            table.map_or((false, false), |table| (table.is_versioned(), table.expiring));
        if expires.is_some() && !expiring {
            self.records.catalog.edit(write.table).into_iter().for_each(|table| table.expiring = true);
        }
        if versioned {
            let value = if let Op::Set(_, value) = write.op { Some(value) } else { None };
            self.charge(write.table, versions::weight(key, value), value.is_some());
        }
        let context = context.unwrap_or(&self.records.progress.applied);
        let cause = Cause { stamp, context, epochs: &self.records.epochs, expires, versioned, expiring };
        // A register goes by its stamp instead.
        let markers = self.cells.shades.over(key).filter(|_| kind != Kind::LwwRegister);
        if markers.is_some_and(|shade| !shade.events.dots().all(|marker| cause.saw(marker))) {
            return Ok(false);
        }
        kind.crdt().apply(&mut self.cells, key, &write.op, &cause)
    }

    fn apply_other(&mut self, Event { stamp, action }: &Event, context: Option<&Frontier>) -> Result<()> {
        match action {
            Action::Write(_) => {}
            Action::Declare { name, kind, settings } => {
                self.add_table(name, *kind, *settings, Some(*stamp))?
            }
            Action::Alter { table, settings } => {
                self.set_table(*table, *settings, Say::Altered(*stamp), false)?
            }
            Action::Pin { name, by, tables, wall_millis } => {
                let frontier = context.unwrap_or(&self.records.progress.applied).clone();
                let (name, by, tables) = (name.clone(), by.clone(), tables.clone());
                self.apply_pin(
                    stamp.dot,
                    Pin { name, by, tables, wall_millis: *wall_millis, frontier, whole: false },
                );
            }
            Action::Unpin { pins } => self.apply_unpin(pins),
            Action::Erase { id, ranges, wall_millis } => self.apply_erase(id, ranges, *stamp, *wall_millis),
            Action::Purged { erasures, origin, name, wall_millis } => {
                self.apply_purged(erasures, *origin, name, *wall_millis)
            }
            Action::Retire { ends } => self.apply_retirement(ends, stamp.dot),
            Action::Found { .. } | Action::Join { .. } | Action::Leave { .. } | Action::Unfound { .. } => {
                if let (Action::Join { origin, erasing, .. }, Some(context)) = (action, context) {
                    self.excuse(*origin, erasing, &context.dots().chain([stamp.dot]).collect());
                }
                self.records.roster.edit().apply(action, *stamp);
                self.membership_changed(matches!(action, Action::Found { .. }));
            }
        }
        Ok(())
    }
}
