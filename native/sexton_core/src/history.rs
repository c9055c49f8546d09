//! The events that some member may still need: one row for each run, keyed by its last event.

use crate::cells::Cells;
use crate::event::Run;
use crate::storage::{Rows, Space, Span};
use crate::{Dot, Epoch, Frontier, Result, keys};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Default)]
pub struct History {
    /// The latest runs, so that pushing them costs no read.
    recent: BTreeMap<Dot, Arc<Run>>,
    arrival: VecDeque<Dot>,
    bytes: usize,
}

const RECENT_BYTES: usize = 4 << 20;
/// What a run costs in memory beside its bytes.
const RUN_OVERHEAD: usize = 400;

impl History {
    /// With no other member nobody can ever ask for a run's events, so only its header is kept.
    pub fn append(&mut self, cells: &mut Cells, run: &Arc<Run>, wanted: bool) {
        let last = run.header.last();
        let row = if wanted { run.bytes() } else { run.header_bytes() };
        cells.batch.put(Space::History, &keys::event(cells.generation, last), row);
        if wanted {
            self.bytes += run.bytes().len() + RUN_OVERHEAD;
            self.recent.insert(last, run.clone());
            self.arrival.push_back(last);
        }
        while self.bytes > RECENT_BYTES {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let oldest = self.arrival.pop_front().and_then(|last| self.recent.remove(&last));
        self.bytes -= oldest.map_or(0, |run| run.bytes().len() + RUN_OVERHEAD);
    }

    /// The first run of `epoch` that is held beyond event `number`.
    pub fn after(&self, cells: &Cells, epoch: Epoch, number: u64) -> Result<Option<Arc<Run>>> {
        let next = Dot { epoch, number: number.saturating_add(1) };
        if let Some((_, run)) = self.recent.range(next..).next()
            && (run.header.epoch, run.header.first) == (epoch, next.number)
        {
            return Ok(Some(run.clone()));
        }
        let end = keys::event(cells.generation, Dot { epoch, number: u64::MAX });
        let (mut rows, _) = cells.page(Space::History, &keys::event(cells.generation, next), &end, 0)?;
        rows.pop().map(|(_, row)| Run::decode(row).map(Arc::new)).transpose()
    }

    /// The first run beyond `known` in each epoch of `held`.
    pub fn firsts_beyond(&self, cells: &Cells, held: &Frontier, known: &Frontier) -> Result<Vec<Arc<Run>>> {
        let ahead = held.dots().filter(|&last| !known.holds(last));
        ahead.filter_map(|last| self.after(cells, last.epoch, known.get(last.epoch)).transpose()).collect()
    }

    /// The bytes of the events in `held` that `known` lacks.
    pub fn bytes_beyond(&self, cells: &Cells, held: &Frontier, known: &Frontier) -> Result<u64> {
        let mut bytes = 0;
        for first in self.firsts_beyond(cells, held, known)? {
            let epoch = first.header.epoch;
            if let Some(last) = self.after(cells, epoch, held.get(epoch) - 1)? {
                bytes += last.header.offset.saturating_sub(first.header.offset) + last.body_len() as u64;
            }
        }
        Ok(bytes)
    }

    /// Drops the events from `trimmed` up to `stable`.
    pub fn trim(&mut self, cells: &mut Cells, trimmed: &Frontier, stable: &Frontier) {
        for last in stable.dots().filter(|&last| !trimmed.holds(last)) {
            let first = Dot { number: trimmed.get(last.epoch), ..last };
            let (from, to) = (keys::event(cells.generation, first), keys::event(cells.generation, last));
            cells
                .batch
                .clear(Space::History, Span { from, to: keys::after(&to), rows: last.number - first.number });
        }
        for last in self.arrival.iter().filter(|&&last| stable.holds(last)) {
            self.bytes -= self.recent.remove(last).map_or(0, |run| run.bytes().len() + RUN_OVERHEAD);
        }
        self.arrival.retain(|&last| !stable.holds(last));
    }
}
