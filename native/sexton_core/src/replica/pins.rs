//! Snapshots: pins that keep, of each key in the versioned tables, the newest version that they cover.

use super::{Replica, api::*};
use crate::event::Action;
use crate::{Dot, Error, Frontier, Label, Name, Result, TableId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    pub name: Label,
    pub by: Name,
    pub tables: Vec<TableId>,
    /// The time by which its reads judge expiry.
    pub wall_millis: u64,
    /// With the end of each epoch that was reaped when it arrived, so that it needs no translation.
    pub frontier: Frontier,
    /// This member had let go of nothing that the pin needs.
    pub whole: bool,
}

impl Pin {
    pub fn covers(&self, table: TableId, event: Dot) -> bool {
        self.frontier.holds(event) && self.tables.contains(&table)
    }
}

/// A status may count this long on a look at more versions than it could go through.
const GLIMPSE_MILLIS: u64 = 1000;

/// The bytes that each pin was last seen to hold, which spares most statuses the look.
pub struct Glimpse {
    held: BTreeMap<Label, u64>,
    applied: Frontier,
    /// `None` if it saw them all, and then it lasts until the next event or sweep.
    lasts_until: Option<u64>,
}

impl Replica {
    pub(super) fn pins_named(&self, name: &Label) -> Result<Vec<Dot>> {
        let pins: Vec<Dot> =
            self.records.pins.iter().filter(|(_, pin)| pin.name == *name).map(|(&dot, _)| dot).collect();
        if pins.is_empty() { Err(Error::NoSuchSnapshot(name.clone())) } else { Ok(pins) }
    }

    pub(super) fn pin(&mut self, name: Label) -> Result<Reply> {
        self.accepting()?;
        if self.pins_named(&name).is_ok() {
            return Err(Error::SnapshotExists(name));
        }
        let (by, tables) = (self.name().clone(), self.versioned.keys().copied().collect());
        let wall_millis = self.now.wall_millis.max(self.records.losses.expired);
        self.sync_due = true;
        self.emit(Action::Pin { name, by, tables, wall_millis }).map(|()| Reply::Done)
    }

    pub(super) fn unpin(&mut self, name: &Label) -> Result<Reply> {
        self.accepting()?;
        self.pins_named(name).map_or(Ok(()), |pins| self.emit(Action::Unpin { pins })).map(|()| Reply::Done)
    }

    pub(super) fn apply_pin(&mut self, dot: Dot, mut pin: Pin) {
        pin.frontier.raise(dot);
        self.records.epochs.reaped_ends().for_each(|end| pin.frontier.raise(end));
        let losses = &self.records.losses;
        pin.whole = pin.frontier.covers(&losses.thinned)
            && pin.wall_millis >= losses.expired
            && self.records.condensed.brings_whole(dot);
        self.records.pins.insert(dot, pin);
        self.glimpse = None;
    }

    pub(super) fn apply_unpin(&mut self, pins: &[Dot]) {
        pins.iter().for_each(|pin| drop(self.records.pins.remove(pin)));
        self.review_budgets();
        self.erasing.stir(self.now);
    }

    fn look_at_pins(&mut self) -> Result<Glimpse> {
        let tables: BTreeSet<TableId> =
            self.records.pins.values().flat_map(|pin| pin.tables.clone()).collect();
        let (mut held, mut lasts_until) = (BTreeMap::<Label, u64>::new(), None);
        for table in
            tables.into_iter().filter(|&table| self.records.catalog.get(table).is_some()).collect::<Vec<_>>()
        {
            let (mut plan, is_whole) = self.glance(table)?;
            if !is_whole {
                lasts_until = Some(self.now.millis + GLIMPSE_MILLIS);
            }
            let earlier = self.budgets.plans.get(&table).filter(|_| !is_whole);
            for (name, &bytes) in earlier.into_iter().flat_map(|earlier| &earlier.snapshots) {
                let seen = plan.snapshots.entry(name.clone()).or_default();
                *seen = bytes.max(*seen);
            }
            plan.snapshots.into_iter().for_each(|(name, bytes)| *held.entry(name).or_default() += bytes);
        }
        Ok(Glimpse { held, applied: self.records.progress.applied.clone(), lasts_until })
    }

    pub(super) fn snapshots(&mut self) -> Result<Vec<SnapshotStatus>> {
        let holds = |seen: &Glimpse| match seen.lasts_until {
            None => seen.applied == self.records.progress.applied,
            Some(until) => self.now.millis < until,
        };
        let glimpse = self.glimpse.take().filter(holds).map_or_else(|| self.look_at_pins(), Ok)?;
        let held = &self.glimpse.insert(glimpse).held;
        let status = |pin: &Pin| SnapshotStatus {
            name: pin.name.clone(),
            taken_by: pin.by.clone(),
            held_since: pin.wall_millis,
            held_bytes: held.get(&pin.name).copied().unwrap_or(0),
        };
        Ok(self.records.pins.values().map(status).collect())
    }
}
