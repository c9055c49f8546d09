//! The sweep: a pass over each kind of garbage, in short batches with writes in between.

use super::garbage::DEAR_ROW;
use super::stability::stall_of;
use super::survey::Survey;
use super::{Replica, api::*};
use crate::hlc::Hlc;
use crate::storage::Space;
use crate::{Dot, Error, Frontier, Result, Stall, TableId};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Sweep {
    pass: Option<Pass>,
    /// Callers that asked during a pass, and get a whole one of their own.
    queued: Vec<Ticket>,
    /// A budget or an erasure needs a pass that has not begun yet.
    pub wanted: bool,
    begun: u64,
    /// The licence of the last pass, if another under it would find no tombstone.
    spent: Option<Frontier>,
    /// Where the members stood for the last pass over old versions.
    surveyed: Vec<Frontier>,
    /// Tables known to have no old version. A scan would only wade through the deleted ones.
    pub bare: BTreeSet<TableId>,
}

impl Sweep {
    pub fn callers(&self) -> impl Iterator<Item = Ticket> {
        self.pass.iter().flat_map(|pass| &pass.callers).chain(&self.queued).copied()
    }

    /// A number that `has_finished` passes once a whole pass has been made from now on.
    pub fn want(&mut self) -> u64 {
        self.wanted = true;
        self.begun + 1
    }

    pub fn has_finished(&self, pass: u64) -> bool {
        self.begun - u64::from(self.pass.is_some()) >= pass
    }
}

/// In this order, since each may be all that keeps the next. The first two need no licence.
enum Stage {
    /// The rows that a range marker hides.
    Hidden(Dot),
    Versions(Box<Survey>),
    Expired,
    Tombstones,
    Marker(Dot),
}

struct Pass {
    licence: std::result::Result<(Frontier, Hlc), Stall>,
    /// Taken from the end.
    stages: Vec<Stage>,
    work: Work,
    callers: Vec<Ticket>,
}

/// What the stages of a pass share.
#[derive(Default)]
pub struct Work {
    /// Where the present stage goes on, if it has begun.
    pub cursor: Option<Vec<u8>>,
    /// The rows that this turn may still look at.
    pub allowance: usize,
    pub swept: Swept,
    /// A tombstone was kept because an operation for its key is pending.
    pub held_back: bool,
    pub dropped_markers: bool,
}

impl Work {
    /// Counts a row or, with the allowance spent, notes that the next batch starts with it.
    pub fn takes(&mut self, key: &[u8]) -> bool {
        if self.allowance == 0 {
            self.cursor = Some(key.to_vec());
            return false;
        }
        self.allowance -= 1;
        self.swept.scanned += 1;
        true
    }
}

impl Replica {
    pub(super) fn reclaim(&mut self, ticket: Ticket) -> Result<()> {
        self.checkpoint_and_weigh()?;
        if let Err(stall) = stall_of(self.licence())? {
            let held_by = self.holders();
            self.notice(Notice::Stalled { stall: Some(stall.clone()), held_by, lasting: false });
            if !self.is_serving() {
                return Err(stall.into());
            }
        }
        self.sweep.queued.push(ticket);
        Ok(())
    }

    pub(super) fn reclaim_tick(&mut self) -> Result<()> {
        let licence = stall_of(self.licence())?;
        self.name_holders(licence.as_ref().err());
        if self.is_serving() && self.sweep.pass.is_none() {
            self.begin_pass(licence);
        }
        Ok(())
    }

    /// A pass that nobody waits for leaves out the stages that would find nothing new.
    fn begin_pass(&mut self, licence: std::result::Result<(Frontier, Hlc), Stall>) {
        let callers = std::mem::take(&mut self.sweep.queued);
        let (wanted, standing) = (std::mem::take(&mut self.sweep.wanted), self.standing());
        let markers = &self.records.markers;
        let uncleared = markers.iter().filter(|(_, marker)| !marker.cleared);
        let mut stages: Vec<Stage> = uncleared.map(|(&dot, _)| Stage::Hidden(dot)).collect();
        if wanted || !callers.is_empty() || standing != self.sweep.surveyed {
            let surveys = self.records.catalog.versioned().map(|table| Survey::dropping(table.id));
            stages.extend(surveys.map(|survey| Stage::Versions(Box::new(survey))));
            self.sweep.surveyed = standing;
        }
        if let Ok((stable, _)) = &licence {
            stages
                .extend(self.records.catalog.tables().any(|table| table.expiring).then_some(Stage::Expired));
            self.sweep.spent.take_if(|_| !callers.is_empty());
            stages.extend((self.cells.tombstones > 0).then_some(Stage::Tombstones));
            stages.extend(markers.keys().copied().map(Stage::Marker));
            if !stages.is_empty() {
                self.raise_floor(stable);
            }
        }
        stages.reverse();
        self.sweep.begun += 1;
        self.sweep.pass = Some(Pass { licence, stages, work: Work::default(), callers });
    }

    pub(super) fn abandon_sweep(&mut self, why: &Error) {
        let sweep = std::mem::take(&mut self.sweep);
        let callers = sweep.callers().chain(self.plans.drain(..).map(|(ticket, _)| ticket));
        self.effects.extend(callers.map(|ticket| Effect::Reply(ticket, Err(why.clone()))));
    }

    /// Does one batch, and says whether there is more to do.
    pub(super) fn advance_sweep(&mut self) -> Result<bool> {
        self.sweep.wanted |= self.sweep.pass.is_none() && self.budgets.take_due(self.now);
        if self.sweep.pass.is_none() && (self.sweep.wanted || !self.sweep.queued.is_empty()) {
            let licence = stall_of(self.licence())?;
            self.begin_pass(licence);
        }
        let Some(mut pass) = self.sweep.pass.take() else { return Ok(false) };
        let outcome = self.sweep_batch(&mut pass);
        if outcome.is_err() || !pass.stages.is_empty() {
            self.sweep.pass = Some(pass);
            return outcome.map(|()| true);
        }
        let Pass { licence, work: Work { swept, dropped_markers, .. }, callers, .. } = pass;
        if dropped_markers {
            self.cells.shades = self.records.markers.values().collect();
            self.view_changed = true;
        }
        self.judge_budgets(swept.scanned);
        self.glimpse = None;
        if swept.scanned > 0 || (licence.is_ok() && !callers.is_empty()) {
            self.notice(Notice::Swept(swept));
        }
        let reply = licence.map(|_| Reply::Swept(swept)).map_err(Error::from);
        self.effects.extend(callers.into_iter().map(|ticket| Effect::Reply(ticket, reply.clone())));
        Ok(self.sweep.wanted || !self.sweep.queued.is_empty())
    }

    /// A few writes wait for a short batch. Many get a whole one, so that the sweep keeps up with them.
    fn sweep_share(&self) -> usize {
        let (most, batch) = (self.config.sizes.sweep_rows, &self.cells.batch);
        let written = batch.changes(Space::Cells).len() + batch.changes(Space::Tombstones).len();
        if written == 0 { most } else { (written * DEAR_ROW * 2).clamp(most.div_ceil(8), most) }
    }

    fn sweep_batch(&mut self, Pass { licence, stages, work, .. }: &mut Pass) -> Result<()> {
        work.allowance = self.sweep_share();
        while work.allowance > 0
            && let Some(stage) = stages.last_mut()
        {
            match (stage, &*licence) {
                (Stage::Hidden(marker), _) => self.clear_hidden(*marker, work)?,
                (Stage::Versions(survey), _) => {
                    if self.standing() != self.sweep.surveyed {
                        self.sweep.surveyed.clear();
                    }
                    self.drop_versions(survey, work)?;
                    self.sweep.spent.take_if(|_| work.swept.versions > 0);
                }
                (Stage::Expired, Ok(licence)) => self.drop_expired(licence, work)?,
                (Stage::Tombstones, Ok((stable, _))) if self.sweep.spent.as_ref() == Some(stable) => {}
                (Stage::Tombstones, Ok(licence)) => {
                    self.drop_tombstones(licence, work)?;
                    self.sweep.spent = (work.cursor.is_none() && !work.held_back).then(|| licence.0.clone());
                }
                (Stage::Marker(marker), Ok(licence)) => self.drop_marker(*marker, licence, work)?,
                (_, Err(_)) => {}
            }
            if work.cursor.is_none() {
                stages.pop();
            }
        }
        Ok(())
    }
}
