//! What this member knows of each node that it hears from. None of it is stored.

use super::Replica;
use super::giving::Giving;
use super::shipping::Stream;
use crate::frame::{Round, Sender};
use crate::ledger::Report;
use crate::{Address, Dot, Epoch, Frontier, Name, Origin, Quorum};
use std::collections::{BTreeMap, BTreeSet};

/// Links are by address, not by origin, since a copied disk may be live in two places.
#[derive(Default)]
pub struct Peers {
    pub links: BTreeMap<Address, Link>,
    pub connected: BTreeSet<Address>,
    /// The transport is not running.
    pub blind: bool,
    /// Addresses that are due a status at the end of this turn.
    pub due: BTreeSet<Address>,
    /// Counts the requests for a status.
    pub round: u64,
    pub round_at: u64,
    /// Where this storage was last opened, if that was elsewhere.
    pub moved_from: Option<Address>,
    /// The last event of this epoch that has been sent to anyone.
    pub shipped: u64,
    /// Members that this one has caught up with since it opened.
    pub synced: BTreeSet<Origin>,
    /// How far this member was, at the last round, in each epoch of which some peer had more.
    pub lagging: BTreeMap<Epoch, u64>,
    pub lagging_at: u64,
    /// Epochs that did not move for a whole round, and are wanted from whoever has them.
    pub stuck: BTreeSet<Epoch>,
}

pub struct Link {
    pub origin: Origin,
    pub epoch: Epoch,
    pub name: Name,
    pub founder: bool,
    /// It was out of touch, and what it lacks has yet to be condensed.
    pub returning: bool,
    pub heard_at: u64,
    pub heard_wall_millis: u64,
    /// Cleared when the transport loses the node.
    pub open: bool,
    pub clock_skew: i64,

    pub applied: Frontier,
    pub durable: Frontier,
    pub fence: Frontier,
    pub stable: Frontier,
    pub condensed: Frontier,
    /// What it held when first heard from, and when it last answered.
    pub first_seen: Frontier,
    pub last_answer: Frontier,
    /// It has been seen to cover the fence, so events may be sent to it.
    pub sound: bool,
    /// When an event last crossed the link, in either direction.
    pub moved_at: u64,
    /// It counts this member among its own.
    pub seeks_us: bool,
    /// Reports that it has brought and that this member has not caught up with.
    pub waiting: BTreeMap<Origin, Report>,

    /// The latest round that it has been asked, and when; and the latest it has answered.
    pub asked: (u64, u64),
    pub answered: u64,
    pub asked_us_at: Option<u64>,
    pub answer_due: Option<Round>,
    pub ack_due: bool,
    /// It has told us something new, which may change what we want from it.
    pub stirred: bool,

    pub wants: Vec<Epoch>,
    pub wanted: Vec<Epoch>,
    pub streams: BTreeMap<Epoch, Stream>,
    /// Large runs that are arriving, with their first event.
    pub partial: BTreeMap<Epoch, (Dot, Vec<u8>)>,
    pub giving: Option<Giving>,
}

impl Link {
    pub fn new(sender: Sender, name: Name, first_seen: Frontier, now: u64) -> Self {
        Self {
            origin: sender.origin,
            epoch: sender.epoch,
            name,
            founder: false,
            returning: true,
            heard_at: 0,
            heard_wall_millis: 0,
            open: true,
            clock_skew: 0,
            applied: Frontier::default(),
            durable: Frontier::default(),
            fence: Frontier::default(),
            stable: Frontier::default(),
            condensed: Frontier::default(),
            first_seen,
            last_answer: Frontier::default(),
            sound: false,
            moved_at: now,
            seeks_us: false,
            waiting: BTreeMap::new(),
            asked: (0, 0),
            answered: 0,
            asked_us_at: None,
            answer_due: None,
            ack_due: false,
            stirred: false,
            wants: Vec::new(),
            wanted: Vec::new(),
            streams: BTreeMap::new(),
            partial: BTreeMap::new(),
            giving: None,
        }
    }

    pub fn forget(&mut self, epoch: Epoch) {
        for frontier in [&mut self.applied, &mut self.durable, &mut self.fence, &mut self.stable] {
            frontier.forget(epoch);
        }
        self.waiting.clear();
        self.streams.remove(&epoch);
        self.partial.remove(&epoch);
    }
}

impl Replica {
    pub(super) fn name(&self) -> &Name {
        self.records.roster.seat_of(self.identity.origin).map_or(&self.config.name, |seat| &seat.name)
    }

    pub(super) fn others(&self) -> impl Iterator<Item = (Origin, &crate::roster::Seat)> {
        self.records.roster.members().filter(|&(origin, _)| origin != self.identity.origin)
    }

    pub(super) fn has_others(&self) -> bool {
        self.others().next().is_some() || self.records.roster.vacancies().next().is_some()
    }

    pub(super) fn other_names(&self) -> Vec<Name> {
        self.names_where(|_| true)
    }

    /// The other members for which `test` holds, and every founder that has not turned up.
    pub(super) fn names_where(&self, test: impl Fn(Origin) -> bool) -> Vec<Name> {
        let seated = self.others().filter(|&(origin, _)| test(origin)).map(|(_, seat)| &seat.name);
        let mut names: Vec<Name> = seated.chain(self.records.roster.vacancies()).cloned().collect();
        names.sort();
        names
    }

    pub(super) fn member_names(&self) -> Vec<Name> {
        self.other_names().into_iter().chain([self.name().clone()]).collect()
    }

    pub(super) fn needed(&self, quorum: Quorum) -> usize {
        match quorum {
            Quorum::Count(count) => count,
            Quorum::Majority => self.member_count() / 2 + 1,
            Quorum::All => self.member_count(),
        }
    }

    pub(super) fn member_count(&self) -> usize {
        1 + self.others().count() + self.records.roster.vacancies().count()
    }

    /// The link on which a member was last heard.
    pub(super) fn link_to(&self, origin: Origin) -> Option<(&Address, &Link)> {
        self.peers
            .links
            .iter()
            .filter(|(_, link)| link.origin == origin)
            .max_by_key(|(_, link)| link.heard_at)
    }

    pub(super) fn is_live(&self, link: &Link) -> bool {
        let patience = self.config.round_millis.map_or(u64::MAX, |round| round.saturating_mul(2).max(3000));
        link.open && self.now.millis - link.heard_at <= patience
    }

    pub(super) fn in_touch(&self, origin: Origin) -> bool {
        self.link_to(origin).is_some_and(|(_, link)| self.is_live(link))
    }

    /// Where a member is likeliest to be.
    pub(super) fn address_of(&self, origin: Origin) -> Option<&Address> {
        let linked = self.link_to(origin).map(|(address, _)| address);
        let reported = || self.records.ledger.counted.get(&origin).map(|report| &report.address);
        linked.or_else(reported).or_else(|| self.records.roster.seat_of(origin).map(|seat| &seat.address))
    }

    /// The link for a sender, if that sender's status opened it.
    pub(super) fn link_of(&mut self, from: &Address, sender: Sender) -> Option<&mut Link> {
        let was_away = !self.is_live(self.peers.links.get(from)?);
        let link = self.peers.links.get_mut(from).filter(|link| link.epoch == sender.epoch)?;
        link.returning |= was_away;
        (link.heard_at, link.heard_wall_millis, link.open) = (self.now.millis, self.now.wall_millis, true);
        Some(link)
    }

    pub(super) fn connected(&mut self, nodes: Option<Vec<Address>>) {
        self.peers.blind = nodes.is_none();
        let before = std::mem::replace(&mut self.peers.connected, nodes.into_iter().flatten().collect());
        for lost in before.difference(&self.peers.connected) {
            if let Some(link) = self.peers.links.get_mut(lost) {
                link.open = false;
                link.streams.clear();
            }
        }
        if before.is_empty() || !self.peers.connected.is_subset(&before) {
            self.start_round();
            self.bootstrap.hurry();
        }
    }
}
