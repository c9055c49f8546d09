//! Finding strays: a bootstrap compares this member's rows and history with the snapshot's.

use super::strays::writes_in;
use super::{Replica, api::*};
use crate::cells::Tombstone;
use crate::crdt::{Kind, Trace};
use crate::event::{Action, At, Op, Run, Write};
use crate::keys::{self, Generation, RowKey};
use crate::records::{Phase, Records, UNSETTLED};
use crate::storage::{Rows, Space};
use crate::{Dot, Range, Result, Stamp};

#[derive(Clone, Copy)]
enum Place {
    /// The operations themselves. Registers need none, since a cell shows its last write whole.
    History,
    Condensed,
    Cells,
    Tombstones,
    Markers,
    /// Rows of the snapshot that this member once had and has since removed without trace.
    Absences,
}

pub struct Search {
    /// Taken from the end.
    places: Vec<Place>,
    cursor: Option<Vec<u8>>,
    /// History no longer holds the operations, so every type is judged by its rows.
    by_rows: bool,
}

impl Search {
    fn new(by_rows: bool) -> Self {
        let first: &[Place] = if by_rows { &[Place::Absences] } else { &[Place::Condensed, Place::History] };
        Self {
            places: [&[Place::Markers, Place::Tombstones, Place::Cells], first].concat(),
            cursor: None,
            by_rows,
        }
    }
}

impl Replica {
    pub(super) fn plan_search(&self, snapshot: &Records) -> Search {
        let discard = matches!(&self.identity.phase, Phase::Joining(quest) if quest.merge == Merge::Discard);
        if discard || snapshot.covers(&self.writes_to_cover(Merge::Refuse)) {
            return Search { places: Vec::new(), cursor: None, by_rows: false };
        }
        Search::new(!snapshot.covers(&self.writes_to_cover(Merge::Unasked)))
    }

    /// Looks through one page, and says whether there is more.
    pub(super) fn search_for_strays(
        &mut self,
        search: &mut Search,
        snapshot: &Records,
        staged: Generation,
    ) -> Result<bool> {
        let Some(&place) = search.places.last() else { return Ok(false) };
        let (space, generation) = match place {
            Place::History => (Space::History, self.cells.generation),
            Place::Condensed => (Space::Condensed, self.cells.generation),
            Place::Markers => {
                search.places.pop();
                return self.find_markers(snapshot).map(|()| true);
            }
            Place::Cells => (Space::Cells, self.cells.generation),
            Place::Tombstones => (Space::Tombstones, self.cells.generation),
            Place::Absences => (Space::Cells, staged),
        };
        let (from, to) = (search.cursor.take().unwrap_or(vec![generation]), keys::prefix_end(&[generation]));
        let rows;
        (rows, search.cursor) = self.cells.page(space, &from, &to, self.config.sizes.frame_bytes)?;
        if search.cursor.is_none() {
            search.places.pop();
        }
        for (key, row) in rows {
            if let Place::History | Place::Condensed = place {
                let run = Run::decode(row)?;
                if snapshot.holds(run.header.last()) {
                    continue;
                }
                if run.body_len() == 0 {
                    // Written while there was no other member, so its operations were not kept.
                    self.forget_unsettled();
                    *search = Search::new(true);
                    break;
                }
                self.find_in_run(&run)?;
                continue;
            }
            let parsed = RowKey::parse(&key)?;
            if !search.by_rows && parsed.table.kind() != Kind::LwwRegister {
                continue;
            }
            let mut found = match place {
                Place::Cells if self.cells.shades.hide(&key, &row)? => continue,
                Place::Cells => writes_in(&parsed, &row, |dot| !snapshot.holds(dot))?,
                Place::Tombstones => removals_in(&parsed, &row)?,
                _ => self.absence(&parsed, &key, &row)?.into_iter().collect(),
            };
            found.retain(|trace| matches!(place, Place::Absences) || !snapshot.holds(trace.event.dot));
            for trace in found {
                // A counter's row gives its total, part of which the group may have counted.
                let never_left = self.never_left(trace.event.dot) && !matches!(trace.op, Op::Add(_));
                self.stash_trace(UNSETTLED, &parsed, trace, never_left)?;
            }
        }
        Ok(true)
    }

    fn find_markers(&mut self, snapshot: &Records) -> Result<()> {
        let markers = self.records.markers.values().filter(|marker| !snapshot.holds(marker.event.dot));
        for marker in markers.cloned().collect::<Vec<_>>() {
            let Range { table, from, to } = &marker.range;
            let at = if table.kind() == Kind::LwwRegister { At::Stamp(marker.stamp) } else { At::Now };
            self.stash(UNSETTLED, Write::new(*table, from, Op::ClearRange(at, to)), marker.event, false)?;
        }
        Ok(())
    }

    fn find_in_run(&mut self, run: &Run) -> Result<()> {
        for event in run.events()? {
            if let Action::Write(write) = event.action
                && write.table.kind() != Kind::LwwRegister
                && !matches!(write.op, Op::ClearRange(..))
                && !self.is_beaten_by_a_range(&write, event.stamp, &run.header.context)
            {
                self.stash(UNSETTLED, write, event.stamp, self.never_left(event.stamp.dot))?;
            }
        }
        Ok(())
    }

    fn is_beaten_by_a_range(&self, write: &Write, event: Stamp, context: &crate::Frontier) -> bool {
        let saw = |marker: Dot| {
            if marker.epoch == event.dot.epoch {
                marker < event.dot
            } else {
                self.records.epochs.holds(context, marker)
            }
        };
        let key = keys::cell(self.cells.generation, write.table, write.cell);
        self.cells.shades.over(&key).is_some_and(|shade| !shade.events.dots().all(saw))
    }

    /// The removal that must have happened here, if this member applied a row's write and lacks the row.
    fn absence<'a>(&mut self, parsed: &RowKey<'a>, key: &[u8], row: &'a [u8]) -> Result<Option<Trace<'a>>> {
        let crdt = parsed.table.kind().crdt();
        let traces = crdt.traces(parsed, row)?;
        let own_key = keys::in_generation(self.cells.generation, key);
        let own = self.cells.get(Space::Cells, &own_key)?;
        let own_roots = own.as_ref().map_or(Ok(Vec::new()), |own| crdt.roots(own))?;
        let lost_root =
            crdt.roots(row)?.into_iter().find(|root| self.records.holds(*root) && !own_roots.contains(root));
        if let Some(root) = lost_root {
            let hlc = self.table(parsed.table).map_or(0, |table| table.floor);
            let event = Stamp { hlc, dot: Dot { number: u64::MAX, ..root } };
            return Ok(Some(Trace { event, op: Op::ClearRange(At::Now, &[]), expires: None }));
        }
        let Some(newest) = traces.iter().rfind(|trace| self.records.holds(trace.event.dot)) else {
            return Ok(None);
        };
        if own.is_some() || self.cells.tombstone(&own_key)?.is_some() {
            return Ok(None);
        }
        self.reached("an absence was a stray");
        // The delete's own time is lost, so it stands just after the write that it is known to have beaten.
        let (entry, beaten) = match &newest.op {
            Op::Set(At::Stamp(stamp), _) => (Vec::new(), *stamp),
            Op::Edit(edits) => (edits.iter().flat_map(|edit| edit.entry.to_vec()).collect(), newest.event),
            _ => (Vec::new(), newest.event),
        };
        let event = Stamp { dot: Dot { number: u64::MAX, ..beaten.dot }, ..beaten };
        // Only a range delete takes a row from a type that has no removal.
        let op = crdt.removal(entry.into(), event).unwrap_or(Op::ClearRange(At::Now, &[]));
        Ok(Some(Trace { event, op, expires: None }))
    }

    fn never_left(&self, dot: Dot) -> bool {
        dot.epoch == self.epoch && dot.number > self.peers.shipped
    }
}

fn removals_in<'a>(key: &RowKey<'a>, row: &'a [u8]) -> Result<Vec<Trace<'a>>> {
    let tombstone = Tombstone::decode(row)?;
    let entry = key.inline_entry().unwrap_or(tombstone.long_entry);
    let removal = |removal: crate::cells::Removal| {
        let op = key.table.kind().crdt().removal(entry.into(), removal.stamp())?;
        Some(Trace { event: removal.event, op, expires: None })
    };
    Ok(tombstone.removals().filter_map(removal).collect())
}
