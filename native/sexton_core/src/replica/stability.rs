//! The licence to reclaim: which reports count, the fence, the stable frontier and its time.

use super::{Replica, api::*};
use crate::hlc::Hlc;
use crate::ledger::Report;
use crate::{Address, Error, Frontier, Origin, Result, Stall};

impl Replica {
    /// Counts a report, drops it, or hands it back to wait until this member has caught up with it.
    pub(super) fn weigh(&mut self, report: Report, from: &Address) -> Option<Report> {
        if !self.has_same_view(&report) {
            return None;
        }
        if self.keeps(Rule::CaughtUp) && !self.records.covers(&report.frontier) {
            return Some(report);
        }
        let ledger = &self.records.ledger;
        let has_moved = *from == report.address
            && ledger.counted.get(&report.origin).is_some_and(|known| known.address != *from);
        if self.records.roster.is_member(report.origin) && (has_moved || ledger.would_move(&report)) {
            self.records.ledger.edit().count(report);
            self.changed();
        }
        None
    }

    fn has_same_view(&self, report: &Report) -> bool {
        !self.keeps(Rule::SameView) || report.frontier.covers(&self.records.roster.view)
    }

    /// A member's report, if it counts.
    pub(super) fn confirmation(&self, origin: Origin) -> Option<&Report> {
        self.records.ledger.counted.get(&origin).filter(|report| self.has_same_view(report))
    }

    /// The meet of `own` and one part of every other member's report, if all of those count.
    fn meet_of_reports(&self, own: &Frontier, part: fn(&Report) -> &Frontier) -> Option<Frontier> {
        if self.records.roster.vacancies().next().is_some() {
            return None;
        }
        let mut meet = own.clone();
        for (origin, _) in self.others() {
            meet.meet(part(self.confirmation(origin)?));
        }
        Some(meet)
    }

    pub(super) fn weigh_reports(&mut self) {
        if !self.is_seated() || !self.has_others() {
            return;
        }
        let waiting = self.peers.links.iter().filter(|(_, link)| !link.waiting.is_empty());
        for address in waiting.map(|(address, _)| address.clone()).collect::<Vec<_>>() {
            let reports = self.peers.links.get_mut(&address).map(|link| std::mem::take(&mut link.waiting));
            let reports = reports.into_iter().flat_map(|reports| reports.into_values());
            let still = reports
                .filter_map(|report| self.weigh(report, &address))
                .map(|report| (report.origin, report));
            let still = still.collect();
            self.peers.links.entry(address).and_modify(|link| link.waiting = still);
        }
        if let Some(fence) = self.meet_of_reports(&self.durable, |report| &report.frontier)
            && !self.records.ledger.fence.covers(&fence)
        {
            self.records.ledger.edit().fence.join(&fence);
            self.sync_due |= self.is_urgent();
            self.changed();
        }
    }

    pub(super) fn is_seated(&self) -> bool {
        self.is_serving() && self.records.roster.is_member(self.identity.origin)
    }

    pub(super) fn stable(&self) -> std::result::Result<Frontier, Stall> {
        self.soundness()?;
        if !self.clustered {
            return Ok(self.durable.clone());
        }
        if self.peers.blind {
            return Err(Stall::MembershipUnavailable);
        }
        if !self.has_others() {
            return Err(Stall::NoMembers);
        }
        let part: fn(&Report) -> &Frontier =
            if self.keeps(Rule::Fence) { |report| &report.fence } else { |report| &report.frontier };
        let stable = self.meet_of_reports(&self.records.ledger.fence, part);
        let mut stable = stable.ok_or_else(|| {
            Stall::Unconfirmed(self.names_where(|origin| self.confirmation(origin).is_none()))
        })?;
        stable.join(&self.records.ledger.floor);
        Ok(stable)
    }

    fn soundness(&self) -> std::result::Result<(), Stall> {
        match self.doubts.diverged_from() {
            Some(name) if self.is_serving() => Err(Stall::Diverged(name.clone())),
            _ if self.is_seated() => Ok(()),
            _ => Err(Stall::Unservable),
        }
    }

    /// The stable frontier and the stability point.
    pub(super) fn licence(&mut self) -> Result<(Frontier, Hlc)> {
        self.soundness()?;
        if !self.records.progress.ever_written {
            return Err(Stall::Idle.into());
        }
        let stable = self.stable()?;
        self.seal();
        let unstable = self.history.firsts_beyond(&self.cells, &self.records.progress.applied, &stable)?;
        let condensed = self.records.condensed.oldest.filter(|_| self.has_condensed_beyond(&stable));
        let point = unstable.iter().map(|run| run.header.hlc).chain(condensed).min();
        Ok((stable, point.unwrap_or_else(|| self.reader.clock.now(self.now.wall_millis))))
    }

    /// To be called before, or in the same batch as, anything that `stable` licenses.
    pub(super) fn raise_floor(&mut self, stable: &Frontier) {
        if !self.records.ledger.floor.covers(stable) {
            let ledger = self.records.ledger.edit();
            ledger.floor.join(stable);
            ledger.fence.join(stable);
        }
    }

    pub(super) fn checkpoint_and_weigh(&mut self) -> Result<()> {
        self.checkpoint()?;
        self.weigh_reports();
        Ok(())
    }

    pub(super) fn compact(&mut self) -> Result<u64> {
        self.checkpoint_and_weigh()?;
        let (stable, _) = self.licence()?;
        Ok(self.trim(&stable))
    }

    pub(super) fn compaction_tick(&mut self) -> Result<()> {
        self.checkpoint_and_weigh()?;
        self.retire_if_crowded();
        if let Ok(stable) = self.stable() {
            self.trim(&stable);
        }
        self.consider_condensing()
    }

    /// Drops stable events from history, and reaps the epochs whose retirement is among them.
    pub(super) fn trim(&mut self, stable: &Frontier) -> u64 {
        let trimmed = stable.count_beyond(&self.records.ledger.trimmed);
        if trimmed > 0 {
            self.raise_floor(stable);
            self.history.trim(&mut self.cells, &self.records.ledger.trimmed, stable);
            self.trim_condensed(stable);
            self.records.ledger.edit().trimmed.join(stable);
            self.notice(Notice::Trimmed(trimmed));
            self.reap();
            self.changed();
        }
        trimmed
    }
}

/// Separates a stall, which is an answer, from a fault.
pub(super) fn stall_of<T>(result: Result<T>) -> Result<std::result::Result<T, Stall>> {
    match result {
        Err(Error::Stalled(stall)) => Ok(Err(stall)),
        other => other.map(Ok),
    }
}
