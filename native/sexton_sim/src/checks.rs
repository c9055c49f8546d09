//! The promises, checked whenever a node's disk has changed.

use crate::cluster::{Cluster, address};
use crate::oracle::{Cell, Fact};
use crate::workload::is_contested;
use crate::{Outcome, Violation};
use sexton_core::crdt::Kind;
use sexton_core::{Frontier, State};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

/// What one disk has been seen to hold. It starts afresh when the disk is wiped or replaced.
#[derive(Default)]
pub struct Witness {
    /// The events applied when it last served.
    served: Frontier,
    /// The writes that it has promised are on its disk.
    pub promised: Frontier,
    /// A power cut may have taken back what it served and had not synced.
    forgetful: bool,
    /// It has had to bootstrap since it last served.
    bootstrapped: bool,
}

impl Witness {
    pub fn crashed(&mut self, power_cut: bool) {
        self.forgetful |= power_cut;
    }
}

impl Cluster {
    pub(crate) fn check(&mut self, node: usize) -> Outcome {
        let state = self.state(node);
        let this = &mut self.nodes[node];
        this.witness.bootstrapped |= state == State::Bootstrapping;
        let Some(running) =
            this.running.as_ref().filter(|_| state == State::Ready && this.disk.written.swap(false, Relaxed))
        else {
            return Ok(());
        };
        let applied = running.replica.applied();
        self.check_reads(node, &applied)?;
        self.check_nothing_lost(node, &applied)?;
        if self.nodes[node]
            .running
            .as_ref()
            .is_some_and(|running| running.replica.weights_add_up() != Ok(true))
        {
            return Err(Violation(format!("{} miscounts a table's bytes", address(node))));
        }
        let witness = &mut self.nodes[node].witness;
        witness.promised.meet(&applied);
        (witness.served, witness.forgetful, witness.bootstrapped) = (applied, false, false);
        Ok(())
    }

    /// P1, and P2 on one member: whatever it has reclaimed, it reads as one that reclaims nothing.
    fn check_reads(&self, node: usize, applied: &Frontier) -> Outcome {
        for cell in self.oracle.cells.keys().filter(|(table, _)| !is_contested(*table)) {
            let expected = self.oracle.read(cell, applied, self.clock(node).wall_millis);
            let read = self.read(node, cell.0, &cell.1);
            let may_be_swept =
                || read == Ok(None) && self.oracle.read(cell, applied, self.expiry_reached()).is_none();
            if read.as_ref() != Ok(&expected) && !may_be_swept() {
                return Err(Violation(format!(
                    "P1: {} reads {cell:?} as {read:?}, not {expected:?}",
                    address(node)
                )));
            }
        }
        Ok(())
    }

    /// The latest time by which anything may have been swept as expired. Among fixed members, every
    /// clock must have shown it.
    fn expiry_reached(&self) -> u64 {
        let highest = self.nodes.iter().map(|node| node.highest_clock);
        if self.is_steady { highest.min() } else { highest.max() }.unwrap_or(0)
    }

    /// P3, and P2 across a bootstrap: each write or delete that a disk held is still applied,
    /// has been issued again, has been beaten, or is listed as a stray.
    fn check_nothing_lost(&self, node: usize, applied: &Frontier) -> Outcome {
        let witness = &self.nodes[node].witness;
        let held = if witness.forgetful { &witness.promised } else { &witness.served };
        if applied.covers(held) {
            return Ok(());
        }
        if !witness.bootstrapped {
            return Err(Violation(format!("P3: {} has lost events", address(node))));
        }
        let strays = self.stray_cells(node);
        let lost = |cell: &&Cell| {
            !is_contested(cell.0) && !strays.contains(cell) && self.is_lost(cell, held, applied)
        };
        self.oracle.cells.keys().find(lost).map_or(Ok(()), |cell| {
            Err(Violation(format!(
                "P2 or P3: the bootstrap of {} dropped a write to {cell:?}",
                address(node)
            )))
        })
    }

    /// Neither a delete, nor a value that may have been swept as expired.
    fn has_lasted(&self, fact: &Fact) -> bool {
        fact.value.is_some() && fact.expires.is_none_or(|at| at > self.expiry_reached())
    }

    fn is_lost(&self, cell: &Cell, held: &Frontier, applied: &Frontier) -> bool {
        if cell.0.kind() == Kind::LwwRegister {
            return match (self.oracle.winner(cell, held), self.oracle.winner(cell, applied)) {
                (None, _) => false,
                (Some(old), Some(new)) if new.stamp >= old.stamp => false,
                // A reclaimed delete leaves no time behind, so it can beat only what it was seen to beat.
                (Some(old), new) if !self.has_lasted(old) => new.is_some_and(|new| {
                    self.has_lasted(new) && (!self.anchorless || held.holds(new.event.dot))
                }),
                (Some(_), _) => true,
            };
        }
        let (before, after) = (self.oracle.survivors(cell, held), self.oracle.survivors(cell, applied));
        let is_issued_again = |lost: &Fact| {
            self.oracle.cells[cell].iter().any(|new| new.repeats(lost) && applied.holds(new.event.dot))
        };
        let is_dropped = |write: &&Fact| !applied.holds(write.event.dot) && !is_issued_again(write);
        // As for a register, a reclaimed range delete cannot beat an add that it never met.
        let is_added_anew = |new: &Fact, old: &Fact| new.repeats(old) && !held.holds(new.event.dot);
        let is_back = |write: &&Fact| {
            held.holds(write.event.dot)
                && !before.iter().any(|kept| std::ptr::eq(*kept, *write))
                && !(self.anchorless
                    && cell.0.kind().has_entries()
                    && after.iter().any(|new| is_added_anew(new, write)))
        };
        // An offer that the new state beats needs no keeping.
        let is_beaten = |write: &&&Fact| match cell.0.kind() {
            Kind::MaxRegister => after.iter().any(|kept| kept.number >= write.number),
            Kind::MinRegister => after.iter().any(|kept| kept.number <= write.number),
            _ => false,
        };
        before.iter().filter(|write| !is_beaten(write)).any(is_dropped) || after.iter().any(is_back)
    }

    fn stray_cells(&self, node: usize) -> BTreeSet<Cell> {
        let strays = self.nodes[node].running.iter().flat_map(|running| running.replica.all_strays());
        let ranges: Vec<_> =
            strays.filter_map(|stray| Some(stray.write.iter().next()?.ok()?.range())).collect();
        let is_stray =
            |(table, cell): &&Cell| ranges.iter().any(|range| range.table == *table && range.holds(cell));
        self.oracle.cells.keys().filter(is_stray).cloned().collect()
    }

    /// Members that the faults have left whole must not be split, or made to bootstrap.
    pub(crate) fn check_branch(&self, node: usize, branch: &str) -> Outcome {
        let replica = |node: usize| self.nodes[node].running.as_ref().map(|running| &running.replica);
        let is_member =
            replica(0).zip(replica(node)).is_some_and(|(anchor, this)| anchor.counts_as_member(this));
        let is_wrong = match branch {
            "the last defence" => self.copies <= 1,
            "behind a fence" | "wrote behind a fence" => self.copies == 0,
            _ => false,
        };
        if is_wrong && is_member && !self.anchorless {
            return Err(Violation(format!("the healthy member {} reached: {branch}", address(node))));
        }
        Ok(())
    }
}
