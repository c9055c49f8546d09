//! Erasure: range deletes whose bytes each member purges from its files once they are stable.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::cells::Tombstone;
use crate::crdt::Kind;
use crate::event::{Action, At, Op, Write};
use crate::keys::{self, RowKey};
use crate::records::Records;
use crate::storage::{Purge, Rows, Space, Span};
use crate::versions::Version;
use crate::{Dot, Error, Frontier, Label, Name, Origin, Range, Result, Stall, Stamp, TableId, versions};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// For this long after any progress, members press each other rather than wait for their timers.
const EAGER_MILLIS: u64 = 5_000;
const RETRY_MILLIS: u64 = 200;
const PURGE_POLL_MILLIS: u64 = 10;

type Id = (Label, Dot);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erasure {
    pub stamp: Stamp,
    pub since: u64,
    pub scope: Scope,
    /// Everyone who has been a member while it went on.
    expected: BTreeSet<Name>,
    purged: BTreeMap<Origin, (Name, u64)>,
    /// Those who joined through a sponsor that had seen it finished.
    excused: BTreeSet<Origin>,
    done: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Scope {
    Ranges(Vec<Range>),
    /// The bounds are keys too, so they go with the rest. This origin's rows no longer held any of it.
    Scrubbed(Origin),
}

impl Erasure {
    fn awaits(&self, origin: Origin) -> bool {
        !self.purged.contains_key(&origin) && !self.excused.contains(&origin)
    }

    fn ranges(&self) -> &[Range] {
        if let Scope::Ranges(ranges) = &self.scope { ranges } else { &[] }
    }
}

#[derive(Default)]
pub struct Erasing {
    open: BTreeSet<Id>,
    /// Erasures that are ready together share one sweep and one purge.
    job: Option<(Vec<Id>, Step)>,
    /// What this member's own purge waits for.
    blocked: BTreeMap<Id, Vec<Obstacle>>,
    /// Something has happened that may have unblocked them.
    hopeful: bool,
    retry_at: u64,
    stirred_at: u64,
}

enum Step {
    /// The writes that were beaten are all here. They must become stable, to leave history.
    Settling(Frontier),
    /// With the number of the pass that it waits for.
    Sweeping(Frontier, u64),
    Purging(Purge),
}

impl Erasing {
    pub fn of(records: &Records, now: Now) -> Self {
        let open = records.erasures.iter().filter(|(_, erasure)| !erasure.done).map(|(id, _)| id.clone());
        Self { open: open.collect(), stirred_at: now.millis, ..Self::default() }
    }

    /// The events that began the unfinished erasures.
    pub fn events(&self) -> Vec<Dot> {
        self.open.iter().map(|&(_, dot)| dot).collect()
    }

    pub fn stir(&mut self, now: Now) {
        self.stirred_at = now.millis;
        self.hopeful = true;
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
    fn erasures_named(&self, id: &Label) -> impl Iterator<Item = (&Id, &Erasure)> {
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
        self.close_erasures();
        Ok(step(&self.erasing) != before)
    }

    fn next_job(&self, stable: Option<&Frontier>) -> Option<(Vec<Id>, Step)> {
        let stable = stable.filter(|_| self.now.millis >= self.erasing.retry_at)?;
        let ready = self.erasing.open.iter().filter(|&id| {
            self.records.epochs.holds(stable, id.1)
                && !self.records.erasures[id].purged.contains_key(&self.identity.origin)
                && (self.erasing.hopeful || !self.erasing.blocked.contains_key(id))
        });
        let ids: Vec<Id> = ready.cloned().collect();
        (!ids.is_empty()).then(|| (ids, Step::Settling(self.records.progress.applied.clone())))
    }

    /// Takes the last traces out of the rows, for the erasures of which nothing else is left, and starts
    /// to purge the files.
    fn scrub(&mut self, ids: Vec<Id>, target: &Frontier) -> Result<Option<(Vec<Id>, Step)>> {
        let (mut clean, mut spans, generation) = (Vec::new(), Vec::new(), self.cells.generation);
        for id in ids {
            let erasure = self.records.erasures[&id].clone();
            self.erasing.blocked.remove(&id);
            if let Some(obstacles) = self.remains(&erasure, target)? {
                self.reached("an erasure was held up");
                self.erasing.retry_at = self.now.millis + RETRY_MILLIS;
                self.erasing.blocked.extend((!obstacles.is_empty()).then_some((id, obstacles)));
                continue;
            }
            match &erasure.scope {
                Scope::Ranges(ranges) => {
                    self.drop_strays_in(ranges, erasure.stamp)?;
                    ranges.iter().for_each(|range| self.add_spans(range, &mut spans));
                }
                // It stopped in mid-purge, or joined meanwhile, and does not know where to look.
                Scope::Scrubbed(_) => spans
                    .extend(Space::GENERATIONAL.iter().map(|&space| (space, Span::prefix(&[generation], 0)))),
            }
            let scope = Scope::Scrubbed(self.identity.origin);
            self.records.erasures.edit(&id).into_iter().for_each(|erasure| erasure.scope = scope.clone());
            clean.push(id);
        }
        if clean.is_empty() {
            return Ok(None);
        }
        spans.extend(
            [Space::Records, Space::History, Space::Condensed].map(|space| (space, Span::prefix(&[], 0))),
        );
        for &space in Space::GENERATIONAL {
            let others =
                [(vec![], vec![generation]), (keys::prefix_end(&[generation]), keys::prefix_end(&[]))];
            spans.extend(others.map(|(from, to)| (space, Span { from, to, rows: 0 })));
        }
        self.checkpoint()?;
        self.erasing.stirred_at = self.now.millis;
        Ok(Some((clean, Step::Purging(self.cells.storage.purge(spans)))))
    }

    /// A table that lost its name to this one counts as the same.
    fn add_spans(&self, range: &Range, spans: &mut Vec<(Space, Span)>) {
        for table in
            Kind::ALL.map(|kind| range.table.with_kind(kind)).into_iter().filter_map(|id| self.table(id).ok())
        {
            let (from, to) = Range { table: table.id, ..range.clone() }.keys(self.cells.generation);
            if table.is_versioned() {
                spans.push((
                    Space::Versions,
                    Span { from: versions::prefix(&from), to: versions::prefix(&to), rows: 0 },
                ));
            }
            if table.expiring && spans.iter().all(|(space, _)| *space != Space::Expiries) {
                spans.push((Space::Expiries, Span::prefix(&[], 0)));
            }
            spans.extend(
                [Space::Cells, Space::Tombstones]
                    .map(|space| (space, Span { from: from.clone(), to: to.clone(), rows: 0 })),
            );
        }
    }

    /// `None` if the sweep has left nothing that the erasure beat. Otherwise, what is known to hold it.
    fn remains(&self, erasure: &Erasure, target: &Frontier) -> Result<Option<Vec<Obstacle>>> {
        let (stamp, mut is_left, mut obstacles) = (erasure.stamp, false, BTreeSet::new());
        // A joiner that was not told the bounds cannot tell whether its strays lie within them.
        if matches!(erasure.scope, Scope::Scrubbed(origin) if origin != self.identity.origin)
            && self.identity.strays > 0
        {
            obstacles.insert(Obstacle::Strays(self.name().clone()));
        }
        for range in erasure.ranges() {
            let (from, to) = range.keys(self.cells.generation);
            let mut pins: Vec<_> =
                self.records.pins.values().filter(|pin| !pin.frontier.holds(stamp.dot)).collect();
            self.cells.scan(
                Space::Versions,
                &versions::prefix(&from),
                &versions::prefix(&to),
                &mut |_, row| {
                    let version = Version::decode(row)?;
                    if version.stamp < stamp {
                        is_left = true;
                        let holders = pins.extract_if(.., |pin| pin.covers(range.table, version.event));
                        obstacles.extend(holders.map(|pin| Obstacle::Snapshot(pin.name.clone())));
                    }
                    Ok(!is_left || !pins.is_empty())
                },
            )?;
            self.cells.scan(Space::Tombstones, &from, &to, &mut |key, row| {
                let is_register = RowKey::parse(key)?.table.kind() == Kind::LwwRegister;
                is_left |= Tombstone::decode(row)?.removals().any(|removal| match is_register {
                    true => removal.stamp() < stamp,
                    false => self.records.epochs.holds(target, removal.event.dot),
                });
                Ok(!is_left)
            })?;
        }
        // Its own range deletes are the events just before it.
        let first =
            Dot { number: stamp.dot.number.saturating_sub(erasure.ranges().len() as u64), ..stamp.dot };
        is_left |= self.records.markers.range(first..stamp.dot).next().is_some();
        Ok((is_left || !obstacles.is_empty()).then(|| obstacles.into_iter().collect()))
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

    fn unpurged(&self, erasure: &Erasure) -> Vec<Name> {
        self.names_where(|origin| erasure.awaits(origin))
    }

    /// Until an erasure is stable nobody purges, so only those that hold that up are named.
    fn obstacles(&self, id: &Id, erasure: &Erasure) -> Vec<Obstacle> {
        if erasure.done {
            return Vec::new();
        }
        let lacks = |origin| {
            self.confirmation(origin).is_none_or(|report| !self.records.epochs.holds(&report.frontier, id.1))
        };
        let matters = |origin| erasure.awaits(origin) || erasure.awaits(self.identity.origin);
        let mut names =
            self.names_where(|origin| matters(origin) && (lacks(origin) || !self.in_touch(origin)));
        let own = self.erasing.blocked.get(id).cloned().unwrap_or_default();
        if names.is_empty() && own.is_empty() {
            names = self.unpurged(erasure);
            names.extend((!erasure.purged.contains_key(&self.identity.origin)).then(|| self.name().clone()));
        }
        names.into_iter().map(Obstacle::Member).chain(own).collect()
    }

    /// Two members may have begun one id at once. It is done when both are, and shows as the first.
    fn receipt(&self, label: &Label) -> Option<Receipt> {
        let (_, first) = self.erasures_named(label).min_by_key(|(_, erasure)| erasure.stamp)?;
        let members: BTreeMap<Name, u64> = first.purged.values().cloned().collect();
        let waiting_for: BTreeSet<_> =
            self.erasures_named(label).flat_map(|(id, erasure)| self.obstacles(id, erasure)).collect();
        let is_gone = |name: &&Name| {
            !members.contains_key(*name) && (first.done || !self.member_names().contains(name))
        };
        Some(Receipt {
            id: label.clone(),
            hlc: first.stamp.hlc,
            since: first.since,
            unverified: first.expected.iter().filter(is_gone).cloned().collect(),
            members,
            done: self.erasures_named(label).all(|(_, erasure)| erasure.done),
            waiting_for: waiting_for.into_iter().collect(),
        })
    }

    /// A page of receipts, finished or not.
    pub(super) fn receipts(&self, after: Option<Label>) -> Vec<Receipt> {
        let first =
            (after.map_or_else(Vec::new, |id| keys::after(&id)), Dot { epoch: crate::Epoch(0), number: 0 });
        let labels: BTreeSet<_> =
            self.records.erasures.range(first..).take(1000).map(|((id, _), _)| id).collect();
        labels.into_iter().filter_map(|label| self.receipt(label)).collect()
    }

    pub(super) fn unfinished_erasures(&self) -> Vec<Receipt> {
        self.erasing.open.iter().filter_map(|(label, _)| self.receipt(label)).collect()
    }

    pub(super) fn erased(&self, id: &Label, expired: bool) -> Option<Result<Reply>> {
        if !expired && self.erasures_named(id).any(|(_, erasure)| !erasure.done) {
            return None;
        }
        Some(match (self.receipt(id), self.stable()) {
            (Some(receipt), _) if receipt.done => Ok(Reply::Receipt(Box::new(receipt))),
            (Some(receipt), Ok(_) | Err(Stall::Unconfirmed(_))) => {
                Err(Error::WaitingFor(receipt.id, receipt.waiting_for))
            }
            (_, stable) => Err(stable.err().unwrap_or(Stall::Unservable).into()),
        })
    }
}
