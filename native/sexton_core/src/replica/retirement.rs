//! Retirement by complement: an epoch that no member claims is dead, and leaves the frontiers.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::event::Action;
use crate::{Dot, Result};

/// With this many more epochs than members in the frontier, retirement does not wait for its tick.
const SPARE_EPOCHS: usize = 16;

impl Replica {
    pub(super) fn want_retirement(&mut self) {
        if self.is_serving() {
            self.retirement_round = Some(self.peers.round + 1);
            self.start_round();
        }
    }

    pub(super) fn retire_if_crowded(&mut self) {
        let crowded = self.records.progress.applied.len() > self.member_count() + SPARE_EPOCHS;
        if crowded && self.retirement_round.is_none() && !self.records.epochs.any_retiring() {
            self.want_retirement();
        }
    }

    pub(super) fn retire(&mut self, ticket: Ticket) -> Result<()> {
        self.state().serving()?;
        let reaped_before = self.records.epochs.reaped_count();
        self.exchange(ticket, |exchange| Goal::Retire { exchange, reaped_before, proposed: false })
    }

    pub(super) fn advance_retirement(&mut self) -> Result<()> {
        if self.retirement_round.is_some_and(|round| self.all_answered(round)) {
            self.retirement_round = None;
            self.propose_retirement()?;
        }
        Ok(())
    }

    /// Whether every member has answered `round` or a later one, and this one has caught up with them.
    pub(super) fn all_answered(&self, round: u64) -> bool {
        self.records.roster.vacancies().next().is_none()
            && self.others().all(|(origin, _)| self.has_answered(origin, round))
    }

    pub(super) fn has_answered(&self, origin: crate::Origin, round: u64) -> bool {
        self.link_to(origin)
            .is_some_and(|(_, link)| link.answered >= round && self.records.covers(&link.last_answer))
    }

    pub(super) fn propose_retirement(&mut self) -> Result<()> {
        let is_member = |origin| self.records.roster.is_member(origin);
        let claimed: Vec<_> =
            self.peers.links.values().filter(|link| is_member(link.origin)).map(|link| link.epoch).collect();
        let is_dead = |end: &Dot| end.epoch != self.epoch && !claimed.contains(&end.epoch);
        let dead = self.records.progress.applied.dots().filter(is_dead);
        let ends: Vec<Dot> = dead.filter(|&end| !self.records.epochs.is_retiring(end)).collect();
        if !ends.is_empty() && self.is_seated() { self.emit(Action::Retire { ends }) } else { Ok(()) }
    }

    pub(super) fn apply_retirement(&mut self, ends: &[Dot], by: Dot) {
        for &end in ends {
            self.records.epochs.edit().retire(end, by);
            // Taken for dead while alive. No event of the epoch may follow, so write in another.
            if end.epoch == self.epoch {
                self.reached("its own epoch was retired");
                self.new_epoch();
            }
        }
    }

    /// To be called once history has been trimmed to the floor.
    pub(super) fn reap(&mut self) {
        if !self.records.epochs.any_retiring() {
            return;
        }
        self.seal();
        let progress = &self.records.progress;
        let dead = self.records.epochs.edit().reap(
            &self.records.ledger.trimmed,
            &progress.applied,
            &progress.writes,
        );
        for &epoch in &dead {
            let progress = self.records.progress.edit();
            let view = &mut self.records.roster.edit().view;
            for frontier in [
                &mut progress.applied,
                &mut progress.writes,
                view,
                &mut self.records.losses.edit().thinned,
                &mut self.durable,
                &mut self.durable_fence,
            ] {
                frontier.forget(epoch);
            }
            self.records.ledger.edit().forget(epoch);
            self.peers.links.values_mut().for_each(|link| link.forget(epoch));
        }
        if !dead.is_empty() {
            // Frontiers that leave the epochs out must not be spoken before the record is durable.
            self.sync_due = true;
            self.notice(Notice::Retired(dead.len()));
        }
    }
}
