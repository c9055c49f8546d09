//! The quorum rule on a live table: a scan of its old versions alone, which drops them or only counts.

use super::garbage::DEAR_ROW;
use super::links::Link;
use super::sweep::Work;
use super::{Replica, api::*};
use crate::crdt::lww::Head;
use crate::harvest::Harvest;
use crate::keys::{self, TABLE_PREFIX};
use crate::quorum::{decide, pinned};
use crate::storage::{Rows, Space};
use crate::versions::{self, Version};
use crate::{Dot, Error, Frontier, Result, Stamp, TableId};
use std::cmp::Reverse;

/// A plan names the blockers of this many keys.
const MOST_BLOCKED: usize = 100;
/// Beside the pinned ones, this many of a key's kept versions are carried into its next batch.
/// With fewer newer versions in view, the rule can only keep more.
const CARRIED: usize = 8;

pub struct Survey {
    table: TableId,
    drops: bool,
    cursor: Option<Vec<u8>>,
    /// The key at which the last batch ended, with versions of it that stay.
    carried: (Vec<u8>, Vec<Entry>),
    plan: Plan,
}

#[derive(Clone)]
struct Entry {
    stamp: Stamp,
    event: Dot,
    /// The row's key and weight, for an old version of this batch.
    row: Option<(Vec<u8>, u64)>,
}

impl Survey {
    pub fn dropping(table: TableId) -> Self {
        Self { table, drops: true, cursor: None, carried: Default::default(), plan: Plan::default() }
    }

    fn counting(table: TableId) -> Self {
        Self { drops: false, ..Self::dropping(table) }
    }
}

impl Replica {
    /// The other members that count for a quorum: they answer, and are not rejoining.
    fn eligible(&self) -> impl Iterator<Item = &Link> {
        let links = self.others().filter_map(|(origin, _)| self.link_to(origin)).map(|(_, link)| link);
        links.filter(|link| self.is_live(link) && self.is_recovered(link))
    }

    pub(super) fn is_recovered(&self, link: &Link) -> bool {
        link.sound && self.records.epochs.covers(&link.durable, &self.records.condensed.events)
    }

    /// All that the rule's verdicts depend on.
    pub(super) fn standing(&self) -> Vec<Frontier> {
        let own = [&self.records.progress.applied, &self.records.ledger.floor];
        let others = self.eligible().map(|link| &link.durable);
        let own = own.into_iter().filter(|_| !self.is_rejoining());
        own.chain(others).take_while(|_| !self.versioned.is_empty()).cloned().collect()
    }

    pub(super) fn plan(&mut self, ticket: Ticket, table: TableId) -> Result<()> {
        self.state().serving()?;
        self.table(table)?.versioning().ok_or(Error::NotVersioned)?;
        self.plans.push_back((ticket, Survey::counting(table)));
        Ok(())
    }

    /// Does one batch of the first caller's plan, and says whether there is more to do.
    pub(super) fn advance_plans(&mut self) -> Result<bool> {
        let Some((ticket, mut survey)) = self.plans.pop_front() else { return Ok(false) };
        match self.survey(&mut survey, &mut self.config.sizes.sweep_rows.clone()) {
            Ok(_) if survey.cursor.is_none() => {
                self.effects.push(Effect::Reply(ticket, Ok(Reply::Plan(Box::new(survey.plan)))))
            }
            outcome => {
                self.plans.push_front((ticket, survey));
                outcome?;
            }
        }
        Ok(!self.plans.is_empty())
    }

    /// As much of a plan as one batch gives, and whether that is all of it.
    pub(super) fn glance(&mut self, table: TableId) -> Result<(Plan, bool)> {
        let mut survey = Survey::counting(table);
        self.survey(&mut survey, &mut self.config.sizes.sweep_rows.clone())?;
        Ok((survey.plan, survey.cursor.is_none()))
    }

    pub(super) fn drop_versions(&mut self, survey: &mut Survey, work: &mut Work) -> Result<()> {
        let (scanned, dropped) = self.survey(survey, &mut work.allowance)?;
        work.swept.scanned += scanned;
        work.swept.versions += dropped;
        work.cursor.clone_from(&survey.cursor);
        if survey.cursor.is_none() {
            self.budgets.plans.insert(survey.table, std::mem::take(&mut survey.plan));
        }
        Ok(())
    }

    /// Does one batch, and returns how many versions it has looked at and how many can go.
    fn survey(&mut self, survey: &mut Survey, allowance: &mut usize) -> Result<(u64, u64)> {
        let prefix = keys::table(self.cells.generation, survey.table);
        let from = survey.cursor.take().unwrap_or_else(|| {
            survey.plan.retained_bytes = self.table(survey.table).map_or(0, |table| table.bytes);
            // Until a write or a kept version says otherwise.
            let was_bare = survey.drops && !self.sweep.bare.insert(survey.table);
            if was_bare { keys::prefix_end(&prefix) } else { prefix.clone() }
        });
        let mut groups: Vec<(Vec<u8>, Vec<Entry>)> = Vec::new();
        self.cells.scan(Space::Versions, &from, &keys::prefix_end(&prefix), &mut |row_key, row| {
            if *allowance == 0 {
                survey.cursor = Some(row_key.to_vec());
                return Ok(false);
            }
            let (key, version) = (versions::cell_key(row_key)?, Version::decode(row)?);
            let row = Some((row_key.to_vec(), version.weight(&key)));
            let entry = Entry { stamp: version.stamp, event: version.event, row };
            match groups.last_mut().filter(|(last, _)| *last == key) {
                Some((_, entries)) => entries.push(entry),
                None => {
                    *allowance = allowance.saturating_sub(DEAR_ROW);
                    groups.push((key, vec![entry]));
                }
            }
            *allowance = allowance.saturating_sub(2);
            Ok(true)
        })?;
        let scanned: u64 = groups.iter().map(|(_, entries)| entries.len() as u64).sum();
        let before = survey.plan.reclaimed_bytes;
        let (harvest, thinned, dropped) = self.judge(survey, groups)?;
        if dropped < scanned && survey.drops {
            self.sweep.bare.remove(&survey.table);
        }
        if survey.drops && dropped > 0 {
            harvest.gather(&mut self.cells.batch, Space::Versions);
            self.records.catalog.lighten(survey.table, survey.plan.reclaimed_bytes - before);
            self.records.losses.edit().thinned.join(&thinned);
        }
        survey.plan.fits = self.table(survey.table)?.fits(survey.plan.retained_bytes);
        Ok((scanned, dropped))
    }

    /// Returns the versions that can go, the writes that followed them, and their number.
    fn judge(
        &self,
        survey: &mut Survey,
        groups: Vec<(Vec<u8>, Vec<Entry>)>,
    ) -> Result<(Harvest, Frontier, u64)> {
        let (table, plan) = (survey.table, &mut survey.plan);
        let r = self.table(table)?.versioning().map_or(1, |versioning| self.needed(versioning.r));
        let own = (!self.is_rejoining()).then(|| (self.name(), &self.records.progress.applied));
        let members: Vec<_> =
            own.into_iter().chain(self.eligible().map(|link| (&link.name, &link.durable))).collect();
        let holders = |entry: &Entry| {
            let (members, event) = (&members, entry.event);
            (0..members.len()).filter(move |&member| self.records.epochs.holds(members[member].1, event))
        };
        plan.no_quorum |= members.len() < r;
        plan.is_unsafe |= plan.no_quorum;
        plan.absent = self.names_where(|origin| self.eligible().all(|link| link.origin != origin));
        let (mut harvest, mut thinned, mut dropped) = (Harvest::default(), Frontier::default(), 0);
        for (key, old) in groups {
            let is_resumed = survey.carried.0 == key;
            let mut entries = self.newest_versions(table, &key)?;
            entries.extend(survey.carried.1.drain(..).filter(|_| is_resumed).chain(old));
            entries.sort_by_key(|entry| Reverse(entry.stamp));
            let mut held = Vec::new();
            for pin in self.records.pins.values() {
                for at in pinned(&entries, [pin], |pin, entry| pin.covers(table, entry.event)) {
                    held.push(at);
                    if let Some((_, weight)) = entries[at].row {
                        *plan.snapshots.entry(pin.name.clone()).or_default() += weight;
                    }
                }
            }
            let verdict = decide(&entries, holders, held.iter().copied(), members.len(), r);
            if !verdict.blockers.is_empty() && !is_resumed {
                let names: Vec<_> =
                    verdict.blockers.iter().map(|&member| members[member].0.clone()).collect();
                plan.is_unsafe = true;
                plan.lagging.extend(names.iter().cloned());
                if plan.blocked_by.len() < MOST_BLOCKED {
                    plan.blocked_by.push((key[TABLE_PREFIX..].to_vec(), names));
                }
            }
            // Every member holds a stable erasure, so no quorum can need what it beat.
            let erased = self.erased_below(table, &key[TABLE_PREFIX..]);
            let stays =
                |at: usize| held.contains(&at) || (verdict.keep[at] && erased < Some(entries[at].stamp));
            let mut kept = Vec::new();
            for (at, entry) in entries.iter().enumerate() {
                match &entry.row {
                    Some((row_key, weight)) if at > 0 && !stays(at) => {
                        harvest.discard(row_key);
                        thinned.raise(entries[at - 1].event);
                        plan.reclaimed_bytes += weight;
                        plan.retained_bytes = plan.retained_bytes.saturating_sub(*weight);
                        dropped += 1;
                    }
                    Some(_) => {
                        harvest.keep();
                        kept.push(at);
                    }
                    None => {}
                }
            }
            let mut carried: Vec<usize> = kept.into_iter().rev().take(CARRIED).chain(held).collect();
            carried.sort();
            carried.dedup();
            survey.carried =
                (key, carried.into_iter().map(|at| Entry { row: None, ..entries[at] }).collect());
        }
        Ok((harvest, thinned, dropped))
    }

    /// A key's cell or tombstone, and the range markers over it.
    fn newest_versions(&self, table: TableId, key: &[u8]) -> Result<Vec<Entry>> {
        let head = Head::load(&self.cells, key)?.version()?.map(|head| (head.stamp, head.event));
        let markers = self.markers_over(table, &key[TABLE_PREFIX..]);
        let markers = markers.iter().map(|marker| (marker.stamp, marker.event.dot));
        Ok(head.into_iter().chain(markers).map(|(stamp, event)| Entry { stamp, event, row: None }).collect())
    }
}
