//! Leaving, and being removed or refused.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::event::{Action, Departure};
use crate::frame::{Message, Refusal, Sender};
use crate::records::Phase;
use crate::{Address, Error, Frontier, Name, Origin, Result};

impl Replica {
    pub(super) fn leave(&mut self, ticket: Ticket, name: Name) -> Result<Option<Reply>> {
        self.accepting()?;
        match self.records.roster.holder(&name) {
            Some(origin) if origin == self.identity.origin => {
                if self.others().next().is_none() {
                    return Err(if self.has_others() {
                        Error::Unreachable(self.other_names())
                    } else {
                        Error::LastMember
                    });
                }
                self.doubts.resigning = true;
                return self.exchange(ticket, Goal::Resign).map(|()| None);
            }
            Some(origin) => self.remove(origin, Departure::Removed)?,
            None if self.records.roster.is_vacant(&name) => self.emit(Action::Unfound { name })?,
            None => return Err(Error::NotAMember),
        }
        Ok(Some(Reply::Done))
    }

    fn remove(&mut self, origin: Origin, why: Departure) -> Result<()> {
        let address = self.address_of(origin).cloned();
        self.emit(Action::Leave { origin, why })?;
        if let Some(address) = address {
            self.send(address, &Message::Refused { origin, why: Refusal::Departed(why) });
        }
        Ok(())
    }

    pub(super) fn hear_resignation(
        &mut self,
        from: Address,
        sender: Sender,
        applied: &Frontier,
    ) -> Result<()> {
        // A member that is leaving too must not be left with the other's events.
        if self.accepting().is_err() || !self.is_seated() || sender.group != self.identity.group {
            return Ok(());
        }
        if let Some(why) = self.records.roster.departure(sender.origin) {
            self.send(from, &Message::Refused { origin: sender.origin, why: Refusal::Departed(why) });
        } else if self.records.roster.is_member(sender.origin) && self.records.covers(applied) {
            self.remove(sender.origin, Departure::Left)?;
        }
        Ok(())
    }

    pub(super) fn membership_changed(&mut self, founding: bool) {
        let roster = &self.records.roster;
        self.records.ledger.edit().counted.retain(|&origin, _| roster.is_member(origin));
        self.lags.retain(|&origin, _| roster.is_member(origin));
        let gone = self.peers.links.extract_if(.., |_, link| roster.departure(link.origin).is_some());
        gone.for_each(|(_, link)| self.doubts.reconcile(&link.name));
        self.clustered |= self.has_others();
        self.erasing.stir(self.now);
        self.sync_due = true;
        if founding { self.start_round() } else { self.want_retirement() }
    }

    /// A replaced origin goes on until a peer's refusal makes it bootstrap.
    pub(super) fn heed_own_departure(&mut self) {
        match self.records.roster.departure(self.identity.origin) {
            Some(Departure::Removed) => self.depart(Departure::Removed),
            Some(Departure::Left) if self.is_resigning() => self.depart(Departure::Left),
            _ => {}
        }
    }

    fn depart(&mut self, why: Departure) {
        self.stop_serving(Phase::Departed(why));
        self.notice(Notice::Departed(why));
    }

    pub(super) fn stop_serving(&mut self, phase: Phase) {
        self.seal();
        self.enter(phase);
        self.abandon_sweep(&crate::Stall::Unservable.into());
        self.peers.links.clear();
        self.peers.due.clear();
        self.inbox = Default::default();
        self.condensing = None;
        self.erasing = super::erasure::Erasing::of(&self.records, self.now);
        self.unstage();
        self.sessions = Default::default();
        self.doubts = Default::default();
        self.lags.clear();
        self.retirement_round = None;
    }

    pub(super) fn hear_refusal(&mut self, from: Address, sender: Sender, origin: Origin, why: Refusal) {
        if origin != self.identity.origin {
            return;
        }
        let roster = &self.records.roster;
        let same_group = sender.group == self.identity.group;
        let from_member = same_group && (roster.is_member(sender.origin) || roster.is_vacant(&from));
        match why {
            Refusal::ClusterOff => self.answer_joins(&from, Some(Err(Error::ClusterOff))),
            Refusal::OtherGroup => {
                let named = self.config.seeds.contains(&from) || self.config.founders.contains(&from);
                if self.is_unattached() && (named || self.config.seed_from_connected) {
                    self.doubt(from);
                }
            }
            _ if !same_group || roster.departure(sender.origin).is_some() => {}
            Refusal::Departed(Departure::Removed) => {
                let deliberate =
                    matches!(&self.identity.phase, Phase::Joining(quest) if quest.merge != Merge::Unasked);
                if from_member
                    && !deliberate
                    && matches!(self.identity.phase, Phase::Member | Phase::Joining(_))
                {
                    self.depart(Departure::Removed);
                }
            }
            Refusal::Departed(Departure::Left) if self.is_resigning() => self.depart(Departure::Left),
            Refusal::Departed(_) | Refusal::NoPlace => self.doubt(from),
        }
    }
}
