//! The sponsor's side of a bootstrap: seat the joiner, cut a snapshot, and serve it piece by piece.

use super::transfer::Source;
use super::{Replica, api::*};
use crate::event::Action;
use crate::frame::{Message, Sender};
use crate::roster::Roster;
use crate::storage::Space;
use crate::{Address, Epoch, Frontier, Name, Origin, Result, codec};
use std::collections::BTreeMap;

/// How long a silent joiner's snapshot is kept.
const SESSION_MILLIS: u64 = 30_000;
const MOST_SESSIONS: usize = 4;

#[derive(Default)]
pub struct Sessions {
    open: BTreeMap<Origin, Source>,
    /// Nodes that were just told that they may ask. Any other request for a seat is a stale frame.
    expected: BTreeMap<Address, Inquirer>,
}

struct Inquirer {
    epoch: Epoch,
    /// An origin that answers this round or a later one is live.
    round: u64,
    at: u64,
}

impl Sessions {
    pub fn any(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn expect(&mut self, address: Address, epoch: Epoch, round: u64, now: Now) {
        self.expected.insert(address, Inquirer { epoch, round, at: now.millis });
    }

    /// A joiner that speaks as a member has finished.
    pub fn heard_from_member(&mut self, address: &Address, origin: Origin) {
        if self.open.remove(&origin).is_some() {
            self.expected.remove(address);
        }
    }

    pub fn expire(&mut self, now: Now, roster: &Roster) {
        self.open.retain(|&origin, session| {
            roster.is_member(origin) && now.millis - session.heard_at < SESSION_MILLIS
        });
        self.expected.retain(|_, inquirer| now.millis - inquirer.at < SESSION_MILLIS / 3);
    }
}

impl Replica {
    pub(super) fn hear_seat_request(
        &mut self,
        from: Address,
        sender: Sender,
        attempt: Origin,
        name: Name,
        former: Vec<Origin>,
        writes: &Frontier,
    ) -> Result<()> {
        let roster = &self.records.roster;
        let is_new = !roster.is_member(attempt) && roster.departure(attempt).is_none();
        let expected = self.sessions.expected.get(&from).filter(|inquirer| inquirer.epoch == sender.epoch);
        let willing = is_new && self.accepting().is_ok() && self.is_seated() && self.records.covers(writes);
        let Some(round) = expected.map(|inquirer| inquirer.round).filter(|_| willing) else {
            return self.hear_fetch(from, attempt, (0, 0));
        };
        let mut replaces = former;
        replaces.extend(roster.holder(&name));
        let liveness: Option<Vec<bool>> =
            replaces.iter().map(|&old| self.is_live_elsewhere(old, &from, round)).collect();
        let Some(liveness) =
            liveness.filter(|_| self.sessions.open.len() < MOST_SESSIONS && !self.doubts.any())
        else {
            // The joiner asks again.
            self.start_round();
            return Ok(());
        };
        let dead = replaces
            .into_iter()
            .zip(liveness)
            .filter(|&(old, live)| !live && roster.departure(old).is_none());
        let replaces: Vec<Origin> = dead.map(|(old, _)| old).collect();
        let name = self.free_name(name, &from, &replaces);
        self.doubts.reconcile(&name);
        self.sessions.expected.remove(&from);
        self.peers.links.remove(&from);
        self.notice(Notice::Sponsored(name.clone()));
        self.emit(Action::Join {
            name,
            origin: attempt,
            address: from.clone(),
            replaces,
            erasing: self.erasing.events(),
        })?;
        self.checkpoint()?;
        let (snapshot, records) = (self.cells.storage.snapshot(), codec::encode(&self.records));
        self.sessions
            .open
            .insert(attempt, Source::new(snapshot, self.cells.generation, Space::GENERATIONAL, records));
        self.hear_fetch(from, attempt, (0, 0))
    }

    /// `None` while an origin that was in touch a moment ago has yet to answer.
    fn is_live_elsewhere(&self, origin: Origin, joiner: &Address, round: u64) -> Option<bool> {
        let elsewhere =
            || self.peers.links.iter().filter(|(address, link)| link.origin == origin && *address != joiner);
        if origin == self.identity.origin || elsewhere().any(|(_, link)| link.answered >= round) {
            return Some(true);
        }
        let recent =
            |link: &super::links::Link| link.open && self.now.millis - link.heard_at < SESSION_MILLIS / 10;
        (!elsewhere().any(|(_, link)| recent(link))).then_some(false)
    }

    /// A live member keeps its name. A joiner that wanted it goes by its address instead.
    fn free_name(&self, wanted: Name, address: &Address, replaces: &[Origin]) -> Name {
        let mut names =
            [wanted, address.clone()].into_iter().chain((2..).map(|copy| format!("{address}#{copy}")));
        let is_free =
            |name: &Name| self.records.roster.holder(name).is_none_or(|holder| replaces.contains(&holder));
        names.find(is_free).unwrap_or_default()
    }

    pub(super) fn hear_fetch(&mut self, from: Address, attempt: Origin, position: (u64, u64)) -> Result<()> {
        let Some(mut source) = self.sessions.open.remove(&attempt) else {
            self.send(from, &Message::Abandon { attempt });
            return Ok(());
        };
        source.heard_at = self.now.millis;
        if let Some(slice) = source.slice(position, self.config.sizes.frame_bytes, |_, _| Ok(true))? {
            self.send(from, &Message::Chunk { attempt, chunk: position.0, slice });
        }
        self.sessions.open.insert(attempt, source);
        Ok(())
    }
}
