//! The permanent record of retired epochs, which lets frontiers leave them out.
//!
//! A retirement says that no event of an epoch follows it. Once it is stable every member holds the
//! same events of that epoch, so all agree on whether the end it names is the true one.

use crate::{Dot, Epoch, Frontier};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Retiring {
    end: Dot,
    by: Dot,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Reaped {
    end: u64,
    last_write: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Epochs {
    retiring: Vec<Retiring>,
    reaped: BTreeMap<Epoch, Reaped>,
    /// A frontier that covers this stands for the end of every reaped epoch.
    reaped_by: Frontier,
}

impl Epochs {
    pub fn retire(&mut self, end: Dot, by: Dot) {
        if !self.is_reaped(end.epoch) {
            self.retiring.push(Retiring { end, by });
        }
    }

    pub fn is_retiring(&self, end: Dot) -> bool {
        self.retiring.iter().any(|retiring| retiring.end == end)
    }

    pub fn is_reaped(&self, epoch: Epoch) -> bool {
        self.reaped.contains_key(&epoch)
    }

    pub fn reaped_count(&self) -> usize {
        self.reaped.len()
    }

    pub fn any_retiring(&self) -> bool {
        !self.retiring.is_empty()
    }

    /// The last event of `epoch` in one of this member's own frontiers.
    pub fn reach(&self, frontier: &Frontier, epoch: Epoch) -> u64 {
        self.reaped.get(&epoch).map_or_else(|| frontier.get(epoch), |reaped| reaped.end)
    }

    pub fn holds(&self, frontier: &Frontier, dot: Dot) -> bool {
        frontier.holds(dot) || self.reach(frontier, dot.epoch) >= dot.number
    }

    /// Whether one of this member's own frontiers covers `other`, which may come from anywhere.
    pub fn covers(&self, frontier: &Frontier, other: &Frontier) -> bool {
        other.dots().all(|dot| self.holds(frontier, dot))
    }

    pub fn reaped_ends(&self) -> impl Iterator<Item = Dot> + '_ {
        self.reaped.iter().map(|(&epoch, reaped)| Dot { epoch, number: reaped.end })
    }

    /// The last data write of each reaped epoch.
    pub fn reaped_writes(&self) -> impl Iterator<Item = Dot> + '_ {
        let written = self.reaped.iter().filter(|(_, reaped)| reaped.last_write > 0);
        written.map(|(&epoch, reaped)| Dot { epoch, number: reaped.last_write })
    }

    /// Spells a peer's frontier as this member would. `None` means that it stops short of something
    /// reaped here, and so of the floor.
    pub fn normalise(&self, foreign: &Frontier) -> Option<Frontier> {
        let mut frontier = foreign.clone();
        // The peer may have reaped more, the epoch of a retirement included.
        while let Some(omitted) = self.retiring.iter().find(|Retiring { end, by }| {
            foreign.get(end.epoch) == 0 && !frontier.holds(*end) && frontier.holds(*by)
        }) {
            frontier.raise(omitted.end);
        }
        for dot in foreign.dots() {
            match self.reaped.get(&dot.epoch) {
                Some(reaped) if dot.number < reaped.end => return None,
                Some(_) => frontier.forget(dot.epoch),
                None => {}
            }
        }
        frontier.covers(&self.reaped_by).then_some(frontier)
    }

    /// Whether a peer holds events past the end of a reaped epoch, which can never be applied here.
    pub fn is_overrun_by(&self, foreign: &Frontier) -> bool {
        foreign.dots().any(|dot| self.reaped.get(&dot.epoch).is_some_and(|reaped| dot.number > reaped.end))
    }

    /// Settles the retirements that `floor` covers, and returns the epochs to drop from frontiers.
    pub fn reap(&mut self, floor: &Frontier, applied: &Frontier, writes: &Frontier) -> Vec<Epoch> {
        let mut dead = Vec::new();
        for Retiring { end, by } in self.retiring.extract_if(.., |retiring| floor.holds(retiring.by)) {
            // A later event of the epoch was on its way: this retirement is void, and another follows.
            if applied.get(end.epoch) == end.number {
                self.reaped.insert(end.epoch, Reaped { end: end.number, last_write: writes.get(end.epoch) });
                self.reaped_by.raise(by);
                dead.push(end.epoch);
            }
        }
        dead.sort();
        dead.dedup();
        self.retiring.retain(|retiring| !dead.contains(&retiring.end.epoch));
        dead.iter().for_each(|&epoch| self.reaped_by.forget(epoch));
        dead
    }
}
