//! A table that is over its budget even after a pass refuses this member's puts, and nothing else.

use super::{Replica, api::*};
use crate::event::{Op, Write};
use crate::{Error, Name, Result, TableId, Versioning};
use std::collections::{BTreeMap, BTreeSet};

/// Writes set off passes, and after each there is a millisecond's rest for this many rows that it read.
const ROWS_FOR_A_REST: u64 = 100;

#[derive(Default)]
pub struct Budgets {
    /// What the last pass found in each versioned table.
    pub plans: BTreeMap<TableId, Plan>,
    over: BTreeSet<TableId>,
    /// A write has asked for a pass.
    asked: bool,
    rested_at: u64,
}

impl Budgets {
    pub fn wake_in(&self, now: Now) -> Option<u64> {
        self.asked.then(|| self.rested_at.saturating_sub(now.millis))
    }

    pub fn take_due(&mut self, now: Now) -> bool {
        self.wake_in(now) == Some(0) && std::mem::take(&mut self.asked)
    }
}

impl Replica {
    fn exceeds(&self, id: TableId) -> bool {
        self.table(id).is_ok_and(|table| !table.fits(table.bytes))
    }

    /// To be called when something may have freed versions, or changed a budget.
    pub(super) fn review_budgets(&mut self) {
        self.sweep.wanted |= self.versioned.keys().any(|&id| self.exceeds(id));
    }

    pub(super) fn charge(&mut self, id: TableId, bytes: u64, is_put: bool) {
        self.records.catalog.edit(id).into_iter().for_each(|table| table.bytes += bytes);
        self.sweep.bare.remove(&id);
        if !self.exceeds(id) {
            self.budgets.over.remove(&id);
        } else if !is_put || !self.budgets.over.contains(&id) {
            self.budgets.asked = true;
        }
    }

    /// To be called at the end of a pass. What was written during it is the next one's business.
    pub(super) fn judge_budgets(&mut self, scanned: u64) {
        let over = self.budgets.plans.iter().filter(|&(&id, plan)| !plan.fits && self.exceeds(id));
        self.budgets.over = over.map(|(&id, _)| id).collect();
        self.budgets.rested_at = self.now.millis + scanned / ROWS_FOR_A_REST;
    }

    fn refusal(&self, id: TableId) -> Option<Plan> {
        let plan =
            self.budgets.plans.get(&id).filter(|_| self.budgets.over.contains(&id) && self.exceeds(id))?;
        Some(Plan { retained_bytes: self.table(id).ok()?.bytes, reclaimed_bytes: 0, ..plan.clone() })
    }

    pub(super) fn over_budget(&self) -> Vec<(Name, Plan)> {
        let over = self.budgets.over.iter();
        over.filter_map(|&id| Some((self.table(id).ok()?.name.clone(), self.refusal(id)?))).collect()
    }

    /// Refuses a put over a budget, and returns the `w` of a table that has its own.
    pub(super) fn admit(&mut self, write: &Write) -> Result<Option<Quorum>> {
        let Some(Versioning { w, .. }) = self.records.catalog.versioning(write.table) else {
            return Ok(None);
        };
        let refusal = matches!(write.op, Op::Set(..)).then(|| self.refusal(write.table)).flatten();
        self.budgets.asked |= refusal.is_some();
        refusal.map_or(Ok(Some(w)), |plan| Err(Error::OverBudget(Box::new(plan))))
    }
}
