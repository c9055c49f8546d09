//! Whether this member must bootstrap: its doubts or a caller's join, the inquiry and the verdict.

use super::waits::Goal;
use super::{Replica, api::*};
use crate::event::Departure;
use crate::frame::{Message, Question, Refusal, Sender};
use crate::records::Phase;
use crate::{Address, Error, Frontier, Name, Result};
use std::collections::BTreeMap;

/// A doubt or a divergence lapses after this long, unless its cause comes up again.
const LAPSE_MILLIS: u64 = 5_000;
const JOIN_MILLIS: u64 = 5_000;
const ESTRANGED_MILLIS: u64 = 10_000;

/// Each map holds the time at which its entry was last renewed.
#[derive(Default)]
pub struct Doubts {
    /// Nodes that this member has reason to bootstrap from, and has asked.
    raised: BTreeMap<Address, u64>,
    /// Nodes that may be about to bootstrap from this one, and so must not be its sponsor.
    promised: BTreeMap<Address, u64>,
    /// Members whose history cannot be taken in here, and those that say so of ours.
    refused: BTreeMap<Name, u64>,
    told: BTreeMap<Name, u64>,
    pub resigning: bool,
}

impl Doubts {
    pub fn any(&self) -> bool {
        !self.raised.is_empty()
    }

    pub fn refuse(&mut self, name: Name, now: Now) {
        self.refused.insert(name, now.millis);
    }

    pub fn refuses(&self, name: &Name) -> bool {
        self.refused.contains_key(name)
    }

    pub fn told_diverged(&mut self, name: Name, now: Now) {
        self.told.insert(name, now.millis);
    }

    pub fn diverged_from(&self) -> Option<&Name> {
        self.refused.keys().chain(self.told.keys()).next()
    }

    fn is_diverged(&self, name: &Name) -> bool {
        self.refuses(name) || self.told.contains_key(name)
    }

    pub fn reconcile(&mut self, name: &Name) {
        self.refused.remove(name);
        self.told.remove(name);
    }

    pub fn expire(&mut self, now: Now) {
        for entries in [&mut self.raised, &mut self.promised, &mut self.refused, &mut self.told] {
            entries.retain(|_, at| now.millis - *at < LAPSE_MILLIS);
        }
    }
}

impl Replica {
    /// Whether this storage has never been in a group with another.
    pub(super) fn is_unattached(&self) -> bool {
        self.records.roster.has_met_nobody() && !self.identity.restored
    }

    /// This storage seems to have no place in the group. It goes on serving until `address` says
    /// that its snapshot covers everything below our floor.
    pub(super) fn doubt(&mut self, address: Address) {
        let just_asked =
            self.doubts.raised.get(&address).is_some_and(|&at| self.now.millis - at < super::POLL_MILLIS);
        if self.is_serving() && self.config.cluster != Some(false) && !just_asked {
            self.doubts.raised.insert(address.clone(), self.now.millis);
            self.inquire(address, Merge::Unasked);
        }
    }

    /// A join can hang on events of a departed member, which are taken from members only. Where no
    /// member is left to bring them, one side must bootstrap: first one that has no member in touch,
    /// and failing that the one whose join is not known.
    pub(super) fn doubt_if_estranged(&mut self) {
        let roster = &self.records.roster;
        let Some(seat) = roster.seat_of(self.identity.origin) else { return };
        let is_stranded = || !self.others().any(|(origin, _)| self.in_touch(origin));
        let estranged = self.peers.links.iter().find(|(_, link)| {
            let still = self.now.millis - link.moved_at;
            still >= ESTRANGED_MILLIS
                && self.is_live(link)
                && match roster.is_member(link.origin) || roster.is_vacant(&link.name) {
                    true => {
                        still >= 3 * ESTRANGED_MILLIS
                            && !self.records.epochs.holds(&link.applied, seat.taken.dot)
                    }
                    false => link.seeks_us && is_stranded(),
                }
        });
        if let Some((address, _)) = estranged {
            self.doubt(address.clone());
            self.reached("estranged from its group");
        }
    }

    pub(super) fn join(&mut self, ticket: Ticket, address: Address, merge: Merge) -> Result<Option<Reply>> {
        if self.config.cluster == Some(false) {
            return Err(Error::ClusterOff);
        }
        if address == self.config.address {
            return self.state().serving().map(|()| Some(Reply::Joined(Joined::default())));
        }
        Ok(self.wait(ticket, Goal::Join { address, merge, asked_at: None, begun: false }, JOIN_MILLIS))
    }

    /// The writes that a sponsor's snapshot must cover.
    pub(super) fn writes_to_cover(&self, merge: Merge) -> Frontier {
        match merge {
            Merge::Unasked => self.records.writes_within(&self.records.ledger.floor),
            Merge::Refuse => self.records.writes_within(&self.records.progress.applied),
            Merge::Keep | Merge::Discard => Frontier::default(),
        }
    }

    pub(super) fn inquire(&mut self, address: Address, merge: Merge) {
        let (name, writes) = (self.name().clone(), self.writes_to_cover(merge));
        self.send(address, &Message::Inquire { name, writes, merge });
    }

    pub(super) fn hear_inquiry(
        &mut self,
        from: Address,
        sender: Sender,
        name: Name,
        writes: &Frontier,
        merge: Merge,
    ) {
        let deliberate = merge != Merge::Unasked;
        let (roster, same_group) = (&self.records.roster, sender.group == self.identity.group);
        let removed = same_group && roster.departure(sender.origin) == Some(Departure::Removed);
        if self.config.cluster == Some(false) {
            return self.send(from, &Message::Refused { origin: sender.origin, why: Refusal::ClusterOff });
        } else if !self.is_seated() || self.is_resigning() {
            return;
        } else if removed && !deliberate {
            let why = Refusal::Departed(Departure::Removed);
            return self.send(from, &Message::Refused { origin: sender.origin, why });
        }
        let asked =
            Question { epoch: sender.epoch, merge, events: writes.count_beyond(&Frontier::default()) };
        let covered = self.records.covers(writes);
        let member = same_group
            && sender.origin != self.identity.origin
            && roster.is_member(sender.origin)
            && !self.doubts.is_diverged(&name);
        if covered {
            self.sessions.expect(from.clone(), sender.epoch, self.peers.round + 1, self.now);
            // Two nodes that would each bootstrap from the other must not both go.
            if self.config.address < from {
                self.doubts.promised.insert(from.clone(), self.now.millis);
            }
        } else if !deliberate {
            self.doubts.told_diverged(name, self.now);
        }
        self.send(from, &Message::Verdict { name: self.name().clone(), asked, covered, member });
    }

    pub(super) fn hear_verdict(
        &mut self,
        from: Address,
        sender: Sender,
        name: Name,
        Question { epoch, merge, events }: Question,
        covered: bool,
        member: bool,
    ) {
        let is_fellow = member
            && self.is_seated()
            && self.records.roster.is_member(sender.origin)
            && !self.doubts.any()
            && !self.doubts.is_diverged(&name);
        // Writes made since the question may not be covered, so it is asked again.
        let is_outdated = self.writes_to_cover(merge).count_beyond(&Frontier::default()) != events;
        if epoch != self.epoch || (covered && is_outdated && !is_fellow) {
            return;
        }
        if self.asked_to_join(&from) == Some(merge) {
            let is_under_way = match &self.identity.phase {
                Phase::Joining(quest) => quest.group == Some(sender.group) && self.bootstrap.has_sponsor(),
                phase => matches!(phase, Phase::Settling),
            };
            if is_fellow || !(covered || is_under_way) {
                let outcome =
                    if is_fellow { Ok(Reply::Joined(Joined::default())) } else { Err(Error::HasData) };
                return self.answer_joins(&from, Some(outcome));
            }
            self.answer_joins(&from, None);
            if !is_under_way {
                self.begin_bootstrap(Some(from.clone()), sender.group, merge);
            }
        } else if merge == Merge::Unasked && self.doubts.raised.remove(&from).is_some() {
            if !covered {
                self.reached("history that the group lacks");
                self.doubts.refuse(name, self.now);
            } else if !self.doubts.promised.contains_key(&from) {
                self.begin_bootstrap(Some(from.clone()), sender.group, Merge::Unasked);
            }
        }
        if covered && matches!(&self.identity.phase, Phase::Joining(quest) if quest.merge == merge) {
            self.choose_sponsor(from, sender.group);
        }
    }
}
