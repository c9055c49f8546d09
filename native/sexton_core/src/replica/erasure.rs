//! Erasure: range deletes whose bytes each member purges from its files once they are stable.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::event::{Action, At, Op, Write};
use crate::records::Records;
use crate::storage::Purge;
use crate::{Dot, Frontier, Label, Name, Origin, Range, Result, Stamp, TableId, keys};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// For this long after any progress, members press each other rather than wait for their timers.
const EAGER_MILLIS: u64 = 5_000;
const PURGE_POLL_MILLIS: u64 = 10;

pub type Id = (Label, Dot);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erasure {
    pub stamp: Stamp,
    pub since: u64,
    pub scope: Scope,
    /// Everyone who has been a member while it went on.
    pub expected: BTreeSet<Name>,
    pub purged: BTreeMap<Origin, (Name, u64)>,
    /// Those who joined through a sponsor that had seen it finished.
    excused: BTreeSet<Origin>,
    pub done: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Scope {
    Ranges(Vec<Range>),
    /// The bounds are keys too, so they go with the rest. This origin's rows no longer held any of it.
    Scrubbed(Origin),
}

impl Erasure {
    pub(super) fn awaits(&self, origin: Origin) -> bool {
        !self.purged.contains_key(&origin) && !self.excused.contains(&origin)
    }

    pub(super) fn ranges(&self) -> &[Range] {
        if let Scope::Ranges(ranges) = &self.scope { ranges } else { &[] }
    }
}

#[derive(Default)]
pub struct Erasing {
    pub open: BTreeSet<Id>,
    /// Erasures that are ready together share one sweep and one purge.
    job: Option<(Vec<Id>, Step)>,
    /// What this member's own purge waits for.
    pub blocked: BTreeMap<Id, Vec<Obstacle>>,
    /// Something has happened that may have unblocked them.
    hopeful: bool,
    /// The stable frontier under which none was ready. Many may be open for days, and must not slow each turn.
    in_vain: Option<Frontier>,
    /// Signatures or members have changed, so some may be finished.
    may_close: bool,
    pub retry_at: u64,
    pub stirred_at: u64,
}

pub(super) enum Step {
    /// The writes that were beaten are all here. They must become stable, to leave history.
    Settling(Frontier),
    /// With the number of the pass that it waits for.
    Sweeping(Frontier, u64),
    Purging(Purge),
}

impl Erasing {
    pub fn of(records: &Records, now: Now) -> Self {
        let open = records.erasures.iter().filter(|(_, erasure)| !erasure.done).map(|(id, _)| id.clone());
        Self { open: open.collect(), stirred_at: now.millis, may_close: true, ..Self::default() }
    }

    /// The events that began the unfinished erasures.
    pub fn events(&self) -> Vec<Dot> {
        self.open.iter().map(|&(_, dot)| dot).collect()
    }

    pub fn stir(&mut self, now: Now) {
        self.stirred_at = now.millis;
        (self.hopeful, self.may_close, self.in_vain) = (true, true, None);
    }

    /// The time since it last moved, while that is recent.
    pub fn eager_for(&self, now: Now) -> Option<u64> {
        Some(now.millis - self.stirred_at).filter(|&age| !self.open.is_empty() && age < EAGER_MILLIS)
    }

    pub fn wake_in(&self) -> Option<u64> {
        matches!(self.job, Some((_, Step::Purging(_)))).then_some(PURGE_POLL_MILLIS)
    }
}

impl Replica {
    pub(super) fn erasures_named(&self, id: &Label) -> impl Iterator<Item = (&Id, &Erasure)> {
        let first = (id.clone(), Dot { epoch: crate::Epoch(0), number: 0 });
        self.records.erasures.range(first..).take_while(move |((other, _), _)| other == id)
    }

    pub(super) fn erase(
        &mut self,
        ticket: Ticket,
        id: Label,
        mut ranges: Vec<Range>,
        timeout: u64,
    ) -> Result<Option<Reply>> {
        self.accepting()?;
        if self.erasures_named(&id).next().is_none() {
            ranges.iter().try_for_each(|range| self.writable(range.table).map(drop))?;
            ranges.retain(|range| range.from < range.to);
            self.seal();
            for Range { table, from, to } in &ranges {
                self.issue(Write::new(*table, from, Op::ClearRange(At::Now, to)))?;
            }
            self.emit_in_run(Action::Erase { id: id.clone(), ranges, wall_millis: self.now.wall_millis })?;
        }
        Ok(self.wait(ticket, Goal::Erased(id), timeout))
    }

    pub(super) fn apply_erase(&mut self, id: &Label, ranges: &[Range], stamp: Stamp, since: u64) {
        let (id, scope) = ((id.clone(), stamp.dot), Scope::Ranges(ranges.to_vec()));
        let (expected, (purged, excused)) = (self.member_names().into_iter().collect(), Default::default());
        self.records
            .erasures
            .insert(id.clone(), Erasure { stamp, since, scope, expected, purged, excused, done: false });
        self.erasing.open.insert(id);
        self.erasing.stirred_at = self.now.millis;
        self.sync_due = true;
    }

    pub(super) fn apply_purged(&mut self, ids: &[Id], origin: Origin, name: &Name, wall_millis: u64) {
        for id in ids {
            if let Some(erasure) = self.records.erasures.edit(id) {
                erasure.purged.insert(origin, (name.clone(), wall_millis));
            }
        }
        self.erasing.may_close = true;
        self.erasing.stirred_at = self.now.millis;
        self.sync_due = true;
    }

    /// A joiner owes nothing to the erasures that its sponsor had applied and did not list.
    pub(super) fn excuse(&mut self, joiner: Origin, listed: &[Dot], applied: &Frontier) {
        for id in self.erasing.open.iter().filter(|(_, dot)| !listed.contains(dot)) {
            if self.records.epochs.holds(applied, id.1)
                && let Some(erasure) = self.records.erasures.edit(id)
            {
                erasure.excused.insert(joiner);
            }
        }
    }

    /// The stamp of the newest erasure over a cell that this member is now sweeping for.
    pub(super) fn erased_below(&self, table: TableId, cell: &[u8]) -> Option<Stamp> {
        let (ids, _) = self.erasing.job.as_ref()?;
        self.cells.shades.over(&keys::cell(self.cells.generation, table, cell))?;
        let covers = |erasure: &&Erasure| {
            erasure.ranges().iter().any(|range| range.table == table && range.holds(cell))
        };
        ids.iter().map(|id| &self.records.erasures[id]).filter(covers).map(|erasure| erasure.stamp).max()
    }

    /// Says whether there is more to do at once.
    pub(super) fn advance_erasures(&mut self) -> Result<bool> {
        if self.erasing.open.is_empty() {
            return Ok(false);
        }
        let stable = self.stable().ok();
        let covering = stable.as_ref().filter(|stable| !self.has_condensed_beyond(stable));
        let is_settled = |target| covering.is_some_and(|stable| self.records.epochs.covers(stable, target));
        let step = |erasing: &Erasing| erasing.job.as_ref().map(|(_, step)| std::mem::discriminant(step));
        let before = step(&self.erasing);
        self.erasing.job = match self.erasing.job.take() {
            None => self
                .next_job(stable.as_ref())
                .inspect(|_| (self.sync_due, self.erasing.hopeful) = (true, false)),
            Some((ids, Step::Settling(target))) if is_settled(&target) => {
                self.trim(&stable.unwrap_or_default());
                Some((ids, Step::Sweeping(target, self.sweep.want())))
            }
            Some((ids, Step::Sweeping(target, pass)))
                if self.sweep.has_finished(pass) && !self.rejoin.is_under_way() =>
            {
                self.scrub(ids, &target)?
            }
            Some((ids, Step::Purging(purge))) if purge.get().is_some() => {
                purge.get().cloned().transpose()?;
                let (origin, name) = (self.identity.origin, self.name().clone());
                self.emit(Action::Purged { erasures: ids, origin, name, wall_millis: self.now.wall_millis })?;
                None
            }
            waiting => waiting,
        };
        if std::mem::take(&mut self.erasing.may_close) {
            self.close_erasures();
        }
        Ok(step(&self.erasing) != before)
    }

    fn next_job(&mut self, stable: Option<&Frontier>) -> Option<(Vec<Id>, Step)> {
        let stable = stable.filter(|&stable| {
            self.now.millis >= self.erasing.retry_at && self.erasing.in_vain.as_ref() != Some(stable)
        })?;
        let ready = self.erasing.open.iter().filter(|&id| {
            self.records.epochs.holds(stable, id.1)
                && !self.records.erasures[id].purged.contains_key(&self.identity.origin)
                && (self.erasing.hopeful || !self.erasing.blocked.contains_key(id))
        });
        let ids: Vec<Id> = ready.cloned().collect();
        self.erasing.in_vain = ids.is_empty().then(|| stable.clone());
        (!ids.is_empty()).then(|| (ids, Step::Settling(self.records.progress.applied.clone())))
    }

    fn close_erasures(&mut self) {
        for id in self.erasing.open.clone() {
            let erasure = &self.records.erasures[&id];
            let names = self.unpurged(erasure);
            let done = erasure.purged.contains_key(&self.identity.origin) && names.is_empty();
            if (done || names.iter().any(|name| !erasure.expected.contains(name)))
                && let Some(erasure) = self.records.erasures.edit(&id)
            {
                erasure.expected.extend(names);
                erasure.done = done;
            }
            if done {
                self.erasing.open.remove(&id);
                self.notice(Notice::Erased);
            }
        }
    }

    pub(super) fn unpurged(&self, erasure: &Erasure) -> Vec<Name> {
        self.names_where(|origin| erasure.awaits(origin))
    }
}
