//! Sync rounds: members tell each other where they stand, and what they have heard from the rest.

use super::Replica;
use super::links::Link;
use crate::frame::{Message, Position, Refusal, Round, Sender, Status};
use crate::ledger::Report;
use crate::{Address, Epoch, Frontier, Name, Rule};
use std::collections::BTreeSet;

/// How long a moved disk looks for its old self.
const MOVED_MILLIS: u64 = 60_000;
/// How long a silent node that is no member is remembered.
const STRANGER_MILLIS: u64 = 30_000;
/// The least time without progress after which an epoch counts as stuck.
const STUCK_MILLIS: u64 = 200;
/// How long a request for a status, with its answer, may stand in for one the other way.
const IDLE_MILLIS: u64 = 1_000;

impl Replica {
    /// A request and its answer tell each side the same. So of two members with nothing new, one asks less.
    pub(super) fn sync_tick(&mut self) {
        let due = std::mem::take(&mut self.peers.due);
        self.start_round();
        let (now, applied) = (self.now.millis, &self.records.progress.applied);
        for (address, link) in &self.peers.links {
            let is_idle = link.fence == *applied && link.applied == *applied && link.answered >= link.asked.0;
            let has_asked = link.asked_us_at.is_some_and(|at| now < at + IDLE_MILLIS);
            if is_idle && has_asked && *address < self.config.address && now < link.asked.1 + 2 * IDLE_MILLIS
            {
                self.peers.due.remove(address);
            }
        }
        self.peers.due.extend(due);
    }

    pub(super) fn start_round(&mut self) {
        if !self.is_serving() || !self.clustered {
            return;
        }
        let (now, roster) = (self.now.millis, &self.records.roster);
        self.peers
            .links
            .retain(|_, link| roster.is_member(link.origin) || now - link.heard_at < STRANGER_MILLIS);
        self.peers.round_at = now;
        self.note_stuck_epochs();
        self.doubt_if_estranged();
        let contacts = self.contacts();
        self.peers.due.extend(contacts);
    }

    /// Everywhere that a member, or a group for an unattached node, may be found.
    pub(super) fn contacts(&self) -> BTreeSet<Address> {
        let mut contacts: BTreeSet<&Address> = self.records.roster.vacancies().collect();
        let mut missing = !contacts.is_empty();
        for (origin, seat) in self.others() {
            contacts.extend(self.address_of(origin));
            if !self.in_touch(origin) {
                contacts.extend([&seat.name, &seat.address]);
                missing = true;
            }
        }
        if missing || self.is_unattached() {
            contacts.extend(self.config.seeds.iter().chain(&self.config.founders));
        }
        if missing || (self.is_unattached() && self.config.seed_from_connected) {
            contacts.extend(&self.peers.connected);
        }
        contacts.extend(
            self.peers.moved_from.iter().filter(|_| self.now.millis - self.opened.millis < MOVED_MILLIS),
        );
        contacts.into_iter().filter(|&address| *address != self.config.address).cloned().collect()
    }

    fn note_stuck_epochs(&mut self) {
        if self.now.millis < self.peers.lagging_at + STUCK_MILLIS {
            return;
        }
        let applied = &self.records.progress.applied;
        let offered = self.peers.links.values().flat_map(|link| link.durable.dots());
        let lagging =
            offered.filter(|&dot| !self.records.holds(dot)).map(|dot| (dot.epoch, applied.get(dot.epoch)));
        let lagging: std::collections::BTreeMap<_, _> = lagging.collect();
        let unmoved = lagging.iter().filter(|&(epoch, number)| self.peers.lagging.get(epoch) == Some(number));
        self.peers.stuck = unmoved.map(|(&epoch, _)| epoch).collect();
        (self.peers.lagging, self.peers.lagging_at) = (lagging, self.now.millis);
    }

    pub(super) fn hear_status(&mut self, from: Address, sender: Sender, status: Status) {
        if !self.is_serving() || !self.admits(&from, sender, &status) {
            return;
        }
        if self.peers.links.get(&from).is_none_or(|link| link.epoch != sender.epoch) {
            let link =
                Link::new(sender, status.name.clone(), status.position.durable.clone(), self.now.millis);
            self.peers.links.insert(from.clone(), link);
            self.peers.due.insert(from.clone());
        }
        self.sessions.heard_from_member(&from, sender.origin);
        if status.diverged {
            self.doubts.told_diverged(status.name, self.now);
        }
        self.sync_due |= status.urgent;
        let (epochs, epoch, now) = (&self.records.epochs, self.epoch, self.now);
        let (fence, stable) = (epochs.normalise(&status.fence), epochs.normalise(&status.stable));
        let seeks_us = status.seeks.as_ref() == Some(self.name());
        let Some(link) = self.link_of(&from, sender) else { return };
        (link.seeks_us, link.founder, link.condensed) = (seeks_us, status.founder, status.condensed);
        let is_back = link.returning;
        link.fence.join(&fence.unwrap_or_default());
        link.stable.join(&stable.unwrap_or_default());
        link.answer_due = status.asks.or(link.answer_due);
        link.asked_us_at = status.asks.map(|_| now.millis).or(link.asked_us_at);
        if let Some((_, round)) =
            status.answers.filter(|&(asker, round)| asker == epoch && round > link.answered)
        {
            link.answered = round;
            link.last_answer.clone_from(&status.position.durable);
        }
        if let Some(own) = status.reports.first() {
            link.clock_skew = own.wall_millis.wrapping_sub(now.wall_millis) as i64;
        }
        if is_back {
            self.erasing.stir(now);
        }
        self.hear_ack(&from, sender, status.position);
        self.rewind_stalled_streams(&from);
        for report in status.reports {
            self.hear_report(&from, report);
        }
    }

    /// Decides who has turned up, and deals with everyone but a member or a possible one.
    fn admits(&mut self, from: &Address, sender: Sender, status: &Status) -> bool {
        let roster = &self.records.roster;
        let refusal = if sender.group != self.identity.group {
            Some(Refusal::OtherGroup)
        } else {
            roster.departure(sender.origin).map(Refusal::Departed)
        };
        if let Some(why) = refusal {
            // A wiped member founds a group of its own, until the one that seeks it turns up.
            if why == Refusal::OtherGroup
                && self.is_unattached()
                && status.seeks.as_ref() == Some(self.name())
            {
                self.doubt(from.clone());
            }
            self.send(from.clone(), &Message::Refused { origin: sender.origin, why });
            return false;
        }
        let seat_taken =
            status.founder && !roster.is_member(sender.origin) && !roster.is_vacant(&status.name);
        // Only a copied disk can hold more of an epoch than its group agreed on.
        let has_no_place = seat_taken || self.records.epochs.is_overrun_by(&status.position.durable);
        if has_no_place {
            self.send(from.clone(), &Message::Refused { origin: sender.origin, why: Refusal::NoPlace });
        }
        // A fence is what every member held. However stale the frame, only a restored disk lacks some.
        if !self.records.covers(&status.fence) {
            self.reached("behind a fence");
            self.doubt(from.clone());
            return false;
        }
        if sender.origin == self.identity.origin {
            self.meet_twin(from, status);
            return false;
        }
        !has_no_place
    }

    /// Another copy of this disk is live. One of the two must take a new origin.
    fn meet_twin(&mut self, from: &Address, status: &Status) {
        self.reached("met a copy of its own disk");
        let applied = self.records.epochs.normalise(&status.position.applied);
        let twin_is_sound = applied.is_some_and(|applied| applied.covers(&self.records.ledger.fence));
        if twin_is_sound && (self.displacement(), &self.config.address) > (status.displacement, from) {
            self.doubt(from.clone());
        } else if status.asks.is_some() {
            self.send_status(from.clone(), false, status.asks);
        }
    }

    fn displacement(&self) -> u8 {
        u8::from(*self.name() != self.config.name) * 2 + u8::from(self.peers.moved_from.is_some())
    }

    pub(super) fn hear_ack(&mut self, from: &Address, sender: Sender, position: Position) {
        let epochs = &self.records.epochs;
        let (applied, durable) = (epochs.normalise(&position.applied), epochs.normalise(&position.durable));
        let sound = applied.as_ref().is_some_and(|applied| applied.covers(&self.records.ledger.fence));
        let Some(link) = self.link_of(from, sender) else { return };
        link.applied.join(&applied.unwrap_or_default());
        link.durable.join(&durable.unwrap_or_default());
        link.sound |= sound;
        link.stirred = true;
        link.wants = position.wants;
        for (first, received) in position.partial {
            if let Some(stream) = link.streams.get_mut(&first.epoch) {
                stream.hear_partial(first, received);
            }
        }
    }

    fn hear_report(&mut self, from: &Address, mut report: Report) {
        if report.origin == self.identity.origin {
            // Reported from elsewhere: that is this disk's past, or a live copy of it.
            if report.address != self.config.address && self.peers.due.insert(report.address) {
                self.reached("heard of itself elsewhere");
            }
            return;
        }
        // A clock may be put back, so its own latest word counts, and hearsay only in want of that.
        if (*from == report.address || !self.in_touch(report.origin))
            && let Some(counted) = self.records.ledger.touch_up().counted.get_mut(&report.origin)
        {
            counted.wall_millis = report.wall_millis;
        }
        let epochs = &self.records.epochs;
        let (Some(frontier), Some(fence)) =
            (epochs.normalise(&report.frontier), epochs.normalise(&report.fence))
        else {
            return;
        };
        (report.frontier, report.fence) = (frontier, fence);
        // Under constant writes the newest report is always ahead, so the oldest one waits.
        if let Some(report) = self.weigh(report, from)
            && let Some(link) = self.peers.links.get_mut(from)
        {
            link.waiting.entry(report.origin).or_insert(report);
        }
    }

    /// Sends the statuses and acknowledgements that this turn has made due.
    pub(super) fn answer_peers(&mut self) {
        for address in std::mem::take(&mut self.peers.due) {
            let answers = self.peers.links.get_mut(&address).and_then(|link| link.answer_due.take());
            self.send_status(address, true, answers);
        }
        let stirred = self.peers.links.iter().filter(|(_, link)| link.stirred || link.ack_due);
        for address in stirred.map(|(address, _)| address.clone()).collect::<Vec<_>>() {
            let wants = self.wants_from(&address);
            let Some(link) = self.peers.links.get_mut(&address) else { continue };
            link.stirred = false;
            if let Some(round) = link.answer_due.take() {
                self.send_status(address, false, Some(round));
            } else if link.ack_due || wants.iter().any(|epoch| !link.wanted.contains(epoch)) {
                let position = self.position_for(&address);
                self.send(address, &Message::Ack(position));
            }
        }
    }

    fn send_status(&mut self, to: Address, asking: bool, answers: Option<Round>) {
        self.peers.round += u64::from(asking);
        if let Some(link) = self.peers.links.get_mut(&to).filter(|_| asking) {
            link.asked = (self.peers.round, self.now.millis);
        }
        let own = Report {
            origin: self.identity.origin,
            address: self.config.address.clone(),
            frontier: self.durable.clone(),
            fence: self.durable_fence.clone(),
            wall_millis: self.now.wall_millis,
        };
        let status = Status {
            name: self.name().clone(),
            founder: self.records.roster.seat_of(self.identity.origin).is_some_and(|seat| seat.founder),
            seeks: self.sought_at(&to),
            diverged: self.peers.links.get(&to).is_some_and(|link| self.doubts.refuses(&link.name)),
            displacement: self.displacement(),
            position: self.position_for(&to),
            fence: self.records.ledger.fence.clone(),
            stable: self.stable().unwrap_or_default(),
            condensed: self.records.condensed.events.clone(),
            reports: std::iter::once(own).chain(self.records.ledger.counted.values().cloned()).collect(),
            asks: asking.then_some((self.epoch, self.peers.round)),
            urgent: asking && self.is_urgent(),
            answers,
        };
        self.send(to, &Message::Status(Box::new(status)));
    }

    fn sought_at(&self, address: &Address) -> Option<Name> {
        self.others()
            .find(|&(origin, _)| self.address_of(origin) == Some(address))
            .map(|(_, seat)| seat.name.clone())
    }

    fn position_for(&mut self, address: &Address) -> Position {
        let (wants, mut partial) = (self.wants_from(address), Vec::new());
        if let Some(link) = self.peers.links.get_mut(address) {
            link.ack_due = false;
            link.wanted.clone_from(&wants);
            partial.extend(link.partial.values().map(|(first, bytes)| (*first, bytes.len() as u64)));
        }
        Position {
            applied: self.records.progress.applied.clone(),
            durable: self.durable.clone(),
            wants,
            partial,
        }
    }

    fn offered_by<'a>(&self, link: &'a Link) -> &'a Frontier {
        if self.keeps(Rule::DurableOnly) { &link.durable } else { &link.applied }
    }

    /// Each writer pushes its own epoch. Any other that is missing is asked of one peer that has it.
    fn wants_from(&self, address: &Address) -> Vec<Epoch> {
        let Some(link) = self.peers.links.get(address) else { return Vec::new() };
        let is_member = |link: &Link| self.records.roster.is_member(link.origin);
        let sources = || self.peers.links.iter().filter(|(_, link)| is_member(link) && self.is_live(link));
        let is_best_source = |epoch: Epoch| {
            let has_more =
                |link: &Link| self.offered_by(link).get(epoch) > self.records.progress.applied.get(epoch);
            sources().all(|(_, link)| link.epoch != epoch)
                && sources().find(|(_, link)| has_more(link)).is_none_or(|(best, _)| best == address)
        };
        let missing =
            self.offered_by(link).dots().filter(|&dot| dot.epoch != link.epoch && !self.records.holds(dot));
        let epochs = missing.map(|dot| dot.epoch);
        epochs
            .filter(|&epoch| !is_member(link) || self.peers.stuck.contains(&epoch) || is_best_source(epoch))
            .collect()
    }
}
