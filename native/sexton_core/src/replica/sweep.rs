//! The sweep: a scan of the tombstones alone, in short batches with writes in between.

use super::stability::stall_of;
use super::{Replica, api::*};
use crate::cells::Tombstone;
use crate::crdt::{Licence, Verdict};
use crate::hlc::Hlc;
use crate::keys::{self, RowKey};
use crate::storage::{Rows, Space, Span};
use crate::{Error, Frontier, Result, TableId, codec};

/// Fewer neighbours than this are deleted one by one, since each range delete slows later reads.
const SHORTEST_RANGE: usize = 16;

#[derive(Default)]
pub struct Sweep {
    pass: Option<Pass>,
    /// Callers that asked during a pass, and get a whole one of their own.
    queued: Vec<Ticket>,
    /// The licence of the last pass, if another under it would find nothing.
    spent: Option<Frontier>,
}

impl Sweep {
    pub fn callers(&self) -> impl Iterator<Item = Ticket> {
        self.pass.iter().flat_map(|pass| &pass.callers).chain(&self.queued).copied()
    }
}

struct Pass {
    stable: Frontier,
    point: Hlc,
    cursor: Vec<u8>,
    swept: Swept,
    held_back: bool,
    callers: Vec<Ticket>,
}

/// What one batch has decided.
#[derive(Default)]
struct Harvest {
    spans: Vec<Span>,
    singles: Vec<Vec<u8>>,
    /// The first keys of the present stretch of discards, its last key and its length.
    stretch: Vec<Vec<u8>>,
    last: Vec<u8>,
    length: u64,
    rewritten: Vec<(Vec<u8>, Vec<u8>)>,
    kept: Vec<Vec<u8>>,
    floors: Vec<(TableId, Hlc)>,
}

impl Harvest {
    fn discard(&mut self, key: &[u8]) {
        if self.stretch.len() < SHORTEST_RANGE {
            self.stretch.push(key.to_vec());
        }
        key.clone_into(&mut self.last);
        self.length += 1;
    }

    fn keep(&mut self, key: &[u8]) {
        self.end_stretch();
        self.kept.push(key.to_vec());
    }

    fn end_stretch(&mut self) {
        let rows = std::mem::take(&mut self.length);
        if self.stretch.len() == SHORTEST_RANGE {
            self.spans.push(Span { from: self.stretch.swap_remove(0), to: keys::after(&self.last), rows });
            self.stretch.clear();
        }
        self.singles.append(&mut self.stretch);
    }

    fn raise_floor(&mut self, table: TableId, tombstone: &Tombstone) {
        let newest = tombstone.newest();
        match self.floors.last_mut() {
            Some((last, floor)) if *last == table => *floor = newest.max(*floor),
            _ => self.floors.push((table, newest)),
        }
    }
}

impl Replica {
    pub(super) fn reclaim(&mut self, ticket: Ticket) -> Result<()> {
        self.checkpoint_and_weigh()?;
        if let Err(stall) = stall_of(self.licence())? {
            let held_by = self.holders();
            self.notice(Notice::Stalled { stall: Some(stall.clone()), held_by, lasting: false });
            return Err(stall.into());
        }
        self.sweep.queued.push(ticket);
        Ok(())
    }

    pub(super) fn reclaim_tick(&mut self) -> Result<()> {
        let licence = stall_of(self.licence())?;
        self.name_holders(licence.as_ref().err());
        if let Ok((stable, point)) = licence
            && self.sweep.pass.is_none()
            && self.cells.tombstones > 0
            && self.sweep.spent.as_ref() != Some(&stable)
        {
            self.begin_pass(stable, point);
        }
        Ok(())
    }

    fn begin_pass(&mut self, stable: Frontier, point: Hlc) {
        self.raise_floor(&stable);
        if self.cells.tombstones > 0 {
            self.cells.begin_pass();
        }
        let (cursor, callers) = (vec![self.cells.generation], std::mem::take(&mut self.sweep.queued));
        self.sweep.pass =
            Some(Pass { stable, point, cursor, swept: Swept::default(), held_back: false, callers });
    }

    pub(super) fn abandon_sweep(&mut self, why: &Error) {
        let sweep = std::mem::take(&mut self.sweep);
        self.effects.extend(sweep.callers().map(|ticket| Effect::Reply(ticket, Err(why.clone()))));
    }

    /// Does one batch, and says whether there is more to do.
    pub(super) fn advance_sweep(&mut self) -> Result<bool> {
        if self.sweep.pass.is_none() && !self.sweep.queued.is_empty() {
            match stall_of(self.licence())? {
                Ok((stable, point)) => self.begin_pass(stable, point),
                Err(stall) => self.abandon_sweep(&stall.into()),
            }
        }
        let Some(mut pass) = self.sweep.pass.take() else { return Ok(false) };
        let more = if self.cells.tombstones > 0 { self.sweep_batch(&mut pass) } else { Ok(false) };
        if more != Ok(false) {
            self.sweep.pass = Some(pass);
            return more;
        }
        self.cells.end_pass();
        self.sweep.spent = (!pass.held_back).then_some(pass.stable);
        self.notice(Notice::Swept(pass.swept));
        self.effects
            .extend(pass.callers.iter().map(|&ticket| Effect::Reply(ticket, Ok(Reply::Swept(pass.swept)))));
        Ok(!self.sweep.queued.is_empty())
    }

    fn sweep_batch(&mut self, pass: &mut Pass) -> Result<bool> {
        let licence = Licence { stable: &pass.stable, point: pass.point, epochs: &self.records.epochs };
        let pending = self.inbox.pending_cells(self.cells.generation);
        let (mut harvest, mut next, swept) = (Harvest::default(), None, &mut pass.swept);
        let (stop_at, discarded_before) =
            (swept.scanned + self.config.sizes.sweep_rows as u64, swept.discarded);
        let end = keys::prefix_end(&[self.cells.generation]);
        self.cells.scan(Space::Tombstones, &pass.cursor, &end, &mut |key, row| {
            if swept.scanned == stop_at {
                next = Some(key.to_vec());
                return Ok(false);
            }
            swept.scanned += 1;
            let (parsed, tombstone) = (RowKey::parse(key)?, Tombstone::decode(row)?);
            let is_pending = !pending.is_empty() && pending.contains(parsed.cell_prefix());
            let verdict = parsed.table.kind().crdt().verdict(&tombstone, &licence);
            pass.held_back |= is_pending;
            match if is_pending { Verdict::Keep } else { verdict } {
                Verdict::Keep => {
                    swept.skipped += 1;
                    harvest.keep(key);
                    return Ok(true);
                }
                Verdict::Rewrite(rest) => {
                    swept.rewritten += 1;
                    harvest.rewritten.push((key.to_vec(), codec::encode(&rest)));
                    harvest.keep(key);
                }
                Verdict::Discard => {
                    swept.discarded += 1;
                    harvest.discard(key);
                }
            }
            harvest.raise_floor(parsed.table, &tombstone);
            Ok(true)
        })?;
        self.cells.tombstones -= pass.swept.discarded - discarded_before;
        self.gather(harvest);
        Ok(next.map(|next| pass.cursor = next).is_some())
    }

    fn gather(&mut self, mut harvest: Harvest) {
        harvest.end_stretch();
        let cells = &mut self.cells;
        harvest.spans.into_iter().for_each(|span| cells.batch.clear(Space::Tombstones, span));
        harvest.singles.into_iter().for_each(|key| cells.batch.delete(Space::Tombstones, key));
        harvest.rewritten.into_iter().for_each(|(key, row)| cells.batch.put(Space::Tombstones, key, row));
        harvest.kept.iter().for_each(|key| cells.survives(key));
        harvest.floors.into_iter().for_each(|(table, floor)| self.records.catalog.raise_floor(table, floor));
    }
}
